"""`zoo plan`, and the same estimate before training. The benchmark compares it with measured peaks."""

import re
import shutil
from pathlib import Path

import pytest
import transformers
import yaml

import support
from support import REGISTRY, config, run_train
from zoo.cli import main
from zoo.errors import ZooError
from zoo.run.footprint import footprint
from zoo.run.plan import describe
from zoo_plugins.backends.cpu.backend import CpuBackend

XL = (
    "model=gpt2-xl",
    "checkpoint=null",
    "model.pretrained=null",
    "head=lm",
    "data=synthetic",
    "data.train_rows=4",
    "data.max_length=64",
)
TINY = "model=gpt2-tiny", "head=lm", "data=synthetic", "data.train_rows=16", "data.eval_rows=1", "train.max_steps=1"


def with_room(monkeypatch, size):
    for name, value in (("free_memory", size), ("peak_memory", 0), ("overhead", 0)):
        monkeypatch.setattr(CpuBackend, name, lambda self, value=value: int(value))


def estimate(*overrides):
    ours = support.prepare(config(*overrides), REGISTRY, trains=True, planning=True)
    return footprint(ours, support.examples(ours))


def test_a_model_too_large_gets_its_count_and_a_remedy_that_fits(monkeypatch):
    with_room(monkeypatch, 4e9)
    text = "\n".join(describe(config(*XL), REGISTRY))
    with support.torch.device("meta"):
        count = transformers.GPT2LMHeadModel(
            transformers.GPT2Config(n_embd=1600, n_layer=48, n_head=25)
        ).num_parameters()
    assert f"{count:,} ({count:,} trained)" in text
    remedy = re.search(r"With (.*) it needs", text)[1]
    assert remedy == "execution=phased execution.store=disk"
    found = estimate(*XL, *remedy.split())
    assert found.peak < 4e9
    assert found.scratch == pytest.approx(16 * count, rel=0.05)


def test_the_command_plans_without_data_and_writes_nothing(capsys):
    assert main(["plan", "model=bert-tiny", "head=classify", "execution=phased", "out=out"]) == 0
    text = capsys.readouterr().out
    assert re.search(r"block0-1\n  accumulate +\*\n", text)
    assert "dx[n+1], x[n]" in text
    assert text.endswith("The run fits.\n")
    assert not list(Path().iterdir())


def test_training_halves_its_micro_batches_until_they_fit(monkeypatch):
    with_room(monkeypatch, 1e12)
    with_room(monkeypatch, estimate(*TINY, "execution.micro_batch_tokens=512").peak + 1)
    run_train(*TINY)
    run_train(*TINY, "execution.micro_batch_tokens=4096", "out=asked")
    chosen = [yaml.safe_load(Path(out, "config.yaml").read_text())["execution"] for out in ("out", "asked")]
    assert [execution["micro_batch_tokens"] for execution in chosen] == [512, 4096]


def test_too_little_disk_stops_the_run_before_it_starts(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda path, real=shutil.disk_usage: real(path)._replace(free=10**6))
    run_train(*TINY, "out=small")
    with pytest.raises(ZooError, match=r"on the disk of .* 1\.0 MB is free"):
        run_train(*TINY, "execution=phased", "execution.store=disk")
    assert not Path("out").exists()
