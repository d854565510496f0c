import json
import os
import shlex
from pathlib import Path

import pytest
import yaml

from support import REGISTRY, command, config, read_rows, reference
from zoo import ZooError
from zoo.commands import generate

WITHOUT_TORCH = "import sys; sys.modules['torch'] = None; from zoo.cli import main; raise SystemExit(main())"


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--help"], "Fine-tune or pretrain"),
        (["list"], "zoo-registry:gpt2"),
        (["train", "--help"], "gpt2-tiny"),
        (["eval", "--help"], "Usage: zoo eval"),
        (["train", "recipe=gpt2-mnli", "--cfg", "job"], "text_pair: premise"),
    ],
)
def test_looking_around_needs_no_torch_and_writes_nothing(arguments, expected):
    done = command(*arguments, code=WITHOUT_TORCH)
    assert (done.returncode, done.stderr) == (0, "")
    assert expected in done.stdout
    assert not list(Path().iterdir())


def test_list_as_json():
    rows = json.loads(command("list", "heads", "--json").stdout)
    assert {"classify", "lm"} <= {row["name"] for row in rows}
    assert all(row["provider"] and row["description"] for row in rows)


@pytest.mark.parametrize(
    "arguments", [["trian"], ["train", "optimizer.lrr=1"], ["train", "optimizer.lrr=1", "--cfg", "job"]]
)
def test_a_mistake_is_one_line_and_a_failure(arguments):
    done = command(*arguments, code=WITHOUT_TORCH)
    assert done.returncode == 1
    [line] = done.stderr.splitlines()
    assert "Did you mean" in line


def test_completion_offers_the_registry():
    done = command("-sc", "query=bash", env=os.environ | {"COMP_LINE": "zoo train head=cl"})
    assert done.stdout.split() == ["head=classify"]


def test_a_sweep_gives_each_run_a_folder():
    Path("conf/recipe").mkdir(parents=True)
    Path("conf/recipe/short.yaml").write_text("# @package _global_\ntrain:\n  max_steps: 2\n  batch_size: 2\n")
    settings = ["model=gpt2-tiny", "head=lm", "data=synthetic", "recipe=short", "optimizer.lr=0.1,0.2", "out=my runs"]
    done = command("train", "--multirun", *settings, "--config-dir", "conf", env=os.environ | {"HF_HUB_OFFLINE": "1"})
    assert done.returncode == 0, done.stderr
    assert "train 2/2" in done.stderr
    assert "\x1b" not in done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["conf", "my runs"]
    for number, lr in enumerate([0.1, 0.2]):
        assert yaml.safe_load(Path(f"my runs/{number}/config.yaml").read_text())["optimizer"]["lr"] == lr
        assert read_rows(f"my runs/{number}/metrics.jsonl")[0]["lr"] == lr


@pytest.mark.parametrize("path", ["run/epoch=3,a (1).ckpt", "007", "[a]: b"])
def test_a_path_arrives_as_it_was_typed(path):
    assert config(f"checkpoint={path}").checkpoint == path


def test_a_prompt_arrives_as_it_was_typed(monkeypatch, capsys):
    reference("gpt2", "lm")
    monkeypatch.setattr("zoo.run.python.TrainedModel.stream", lambda self, prompt: [prompt])
    monkeypatch.setattr("zoo_plugins.backends.cpu.backend.CpuBackend.claim_process", lambda self: None)
    monkeypatch.setattr("sys.argv", ["zoo"])
    generate.main(["checkpoint=reference", "backend=cpu", "--prompt", "Héllo, ${x}: [a]?"], REGISTRY)
    assert capsys.readouterr().out == "Héllo, ${x}: [a]?\n"


def test_an_unreadable_argument_is_shown_with_quotes_that_work():
    with pytest.raises(ZooError, match="Quote text like this") as error:
        config("special_tokens.pad_token=<pad> [x]")
    suggested = shlex.split(str(error.value).partition("like this: ")[2])
    assert config(*suggested).special_tokens == {"pad_token": "<pad> [x]"}


def test_a_label_stays_text():
    assert config("head=classify", "head.labels=[007,b]").head.labels == ["007", "b"]
    assert config("data.label=007").data.label == "007"
