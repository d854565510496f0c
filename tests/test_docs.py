"""The manual is run as a reader would follow it: each page from top to bottom, in an empty folder.

A block after "Save this as `NAME`:" is written to that file. Any other must be Python, which is run, or `sh`, whose
every line needs a rule in `follow`. `zoo train` is cut to two small steps.
"""

import logging
import os
import re
import runpy
import shlex
import signal
import subprocess
import sys
import tomllib
from pathlib import Path
from unittest.mock import patch

import pytest
from huggingface_hub import constants
from manual import FILES, ROOT, fill_hub_cache
from ranks import on_ranks
from stopping import after_step

from installing import describe
from support import REGISTRY
from zoo.cli import main
from zoo.config.compose import compose

PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(
    r"(?:Save this\s+as\s+`(?P<file>\S+)`:\n\n)?^ *```(?P<language>\w*)\n(?P<code>.*?)^ *```", re.S | re.M
)


@pytest.fixture(scope="module")
def hub_cache(tmp_path_factory):
    fill_hub_cache(folder := tmp_path_factory.mktemp("hub"))
    return folder


@pytest.fixture
def reader(hub_cache, monkeypatch):
    """An offline hub, and a process that is left as it was found."""
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(hub_cache))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(sys, "argv", ["zoo"])
    for name in ("handlers", "propagate", "level"):
        monkeypatch.setattr(logging.getLogger("zoo"), name, getattr(logging.getLogger("zoo"), name))

    def take_example():
        """The tutorial's package has the name of the one that other tests import."""
        return {name: sys.modules.pop(name) for name in list(sys.modules) if name.startswith("zoo_example")}

    imported = take_example()
    yield
    take_example()
    sys.modules.update(imported)


def follow(line, monkeypatch):
    words = shlex.split(line, comments=True)
    match words:
        case []:
            pass
        case [setting, *rest] if re.match(r"[A-Z_]+=", setting):
            with patch.dict(os.environ, [setting.split("=", 1)]):
                follow(shlex.join(rest), monkeypatch)
        # These are only composed and validated: several hosts, a GPU, or a full-size model that has no stand-in.
        case ["torchrun", *_]:
            compose(words[words.index("zoo") + 2 :], REGISTRY)
        case ["zoo", _, *settings] if {"backend=cuda", "checkpoint=null"} & set(settings):
            compose(settings, REGISTRY)
        case ["zoo", *arguments] if line.endswith("# Ctrl-C"):
            with after_step(1, lambda: signal.raise_signal(signal.SIGINT)):
                run(arguments, status=130)
        case ["zoo", command, *settings] if command != "plan" and re.search(r"_parallel=|=pipeline", line):
            on_ranks(compose(settings, REGISTRY).execution.ranks, lambda: run(words[1:]))
        case ["zoo", *arguments]:
            run(arguments)
        case ["eval", substitution]:
            follow(substitution.removeprefix("$(").removesuffix(")"), monkeypatch)
        case ["make", target]:
            [recipe] = re.findall(rf"^{target}:.*\n((?:\t.*\n)+)", (ROOT / "Makefile").read_text(), re.M)
            for command in re.findall(r"\$\(BIN\)/(zoo .*)", recipe):
                follow(command, monkeypatch)
        case ["pip", "install", "--editable", "."]:
            project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
            monkeypatch.syspath_prepend(describe(".", project["name"], project["entry-points"]["zoo"]))
        case ["mkdir" | "touch", *_]:
            subprocess.run(words, check=True)
        # These are not run: the benchmarks, which need only exist, and entering the environment that the tests are in.
        case ["python", "-m", module, *_] if module.startswith("tools."):
            assert list(ROOT.glob(module.replace(".", "/") + "*"))
        case ["python", script, *_] if script.startswith("tools/"):
            assert (ROOT / script).is_file()
        case ["source", ".venv/bin/activate"]:
            pass
        case _:
            pytest.fail(f"No rule says how to run: {line}")


def run(arguments, status=0):
    if arguments[0] == "train":
        rows = ["data.train_rows=8", "data.eval_rows=4"] if "data=synthetic" in arguments else []
        arguments = [*arguments, "train.max_steps=2", "train.batch_size=4", *rows]
    with patch.dict(os.environ), pytest.raises(SystemExit) as ending:
        sys.exit(main(arguments))
    assert ending.value.code == status, arguments


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_the_page_can_be_followed(page, reader, monkeypatch):
    blocks = list(BLOCK.finditer(page.read_text(encoding="utf-8")))
    for name, make in FILES.items():
        if any(name in block["code"] for block in blocks):
            Path(name).parent.mkdir(exist_ok=True)
            make(Path(name))
    for block in blocks:
        if block["file"]:
            Path(block["file"]).write_text(block["code"])
        elif block["language"] == "python":
            exec(block["code"], {})
        else:
            assert block["language"] == "sh", f"No rule says what to do with:\n{block[0]}"
            for line in block["code"].replace("\\\n", "").splitlines():
                follow(line, monkeypatch)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_is_that_of_the_records():
    tool = runpy.run_path(str(ROOT / "tools/reference.py"))
    page = tool["page"](REGISTRY)
    assert page == tool["PAGE"].read_text(encoding="utf-8"), "Run `python tools/reference.py`."
    assert not re.findall(r"^\| `(\S+)`.*\|  \|$", page, re.M), "Write a comment above each of these."
