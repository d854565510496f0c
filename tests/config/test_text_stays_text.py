"""What reaches `out` and the terminal."""

import html
import logging
from pathlib import Path

import pytest

import support
from zoo.cli import main

LABELS = ["<script>alert(1)</script>", "\x1b[31m[bold]red[/]", "{{ 7 * 7 }} ${oc.env:HF_TOKEN}"]


@pytest.fixture
def trained(monkeypatch):
    monkeypatch.setenv("HF_TOKEN", "private-token")
    monkeypatch.setenv("FOLDER", "private-folder")
    Path("private-folder").mkdir()
    rows = [{"text": text, "label": LABELS[index % 3]} for index, text in enumerate(support.TEXTS)]
    support.write_rows(rows, "private-folder/rows.jsonl")
    data = "data.train=${oc.env:FOLDER}/rows.jsonl", "data.eval=${data.train}"
    return support.run_train("model=bert-tiny", "head=classify", *data, "train.save_every=1", "train.max_steps=2")


def test_the_environment_stays_out_of_a_run_that_can_still_be_repeated(trained):
    assert [path for path in Path("out").rglob("*") if path.is_file() and b"private-" in path.read_bytes()] == []
    again = support.config("recipe=out/config.yaml")
    assert (again.data.eval, sorted(again.head.labels)) == ("private-folder/rows.jsonl", sorted(LABELS))


def test_labels_are_text_in_the_report_and_on_the_terminal(trained, capsys, monkeypatch):
    page = Path("out/report.html").read_text(encoding="utf-8")
    assert ("<script" in page, "\x1b" in page) == (False, False)
    assert html.escape(LABELS[0]) in page
    assert LABELS[2] in page

    # The command takes over the process's arguments and logging.
    monkeypatch.setattr("sys.argv", ["zoo"])
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("zoo"), name, getattr(logging.getLogger("zoo"), name))
    assert main(["eval", "data.eval=\x1b[2J/none.csv"]) == 1
    assert "\x1b" not in capsys.readouterr().err
    Path("\x1b[2J.yaml").touch()
    assert main(["eval", "recipe=\x1b[2J.yaml"]) == 1
    assert "\\u001b[2J.yaml" in capsys.readouterr().err
