"""Adds the tiny model, adapter and unfinished runs that every later release must open.

    python tools/fixtures.py NAME

Run it once for each new format version. Nothing in the runs is random, so another torch or numpy gives the same rows.
"""

import json
import os
import shutil
import signal
import sys
from collections.abc import Iterable
from contextlib import chdir, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import zoo
from zoo.run.journal import Journal
from zoo.run.output import Row, line_of

_ROWS = [
    {"text": text, "label": label}
    for label, texts in {"good": ["fine", "fine film", "not dull"], "bad": ["dull film", "not fine"]}.items()
    for text in texts
]
_VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "fine", "film", "not", "dull"]
_SIZES = {"vocab_size": 9, "hidden_size": 4, "num_layers": 1, "num_heads": 2, "ffn_size": 6, "max_positions": 8}
_COMMON = ["backend=cpu", "precision=fp32", "data.train=rows.jsonl", "train.shuffle=false", "train.batch_size=2"]
_COMMON += ["train.max_steps=6", "optimizer.lr=0.03", "optimizer.eps=1e-4", "model.dropout=0"]
_RUNS = {"full": ["data.eval=rows.jsonl", "train.best_metric=loss", "train.eval_every=2"], "lora": ["lora.r=2"]}
_STOP = 3


def main(name: str) -> None:
    tests = Path(__file__).absolute().parents[1] / "tests"
    models, runs = (tests / area / "released" / name for area in ("checkpoint", "run"))
    for folder in (models, runs):
        folder.mkdir(parents=True)
        (folder / ".gitattributes").write_text("* -text\n")
    with TemporaryDirectory() as scratch, chdir(scratch):
        os.environ["ZOO_CACHE_DIR"] = scratch
        _write(Path("rows.jsonl"), _ROWS)
        shutil.copy("rows.jsonl", runs)
        Path("vocab.txt").write_text("\n".join(_VOCABULARY))
        sizes = [f"model.{key}={value}" for key, value in {**_SIZES, "init_std": 0.5}.items()]
        zoo.train("model=bert-tiny", "head=classify", "tokenizer=vocab.txt", *sizes, *_COMMON, "out=first")
        Path("first/model").rename("model")
        for run, settings in _RUNS.items():
            arguments = "checkpoint=model", *_COMMON, *settings, f"out={run}"
            _stop_early(arguments)
            shutil.copytree(run, runs / run, ignore=shutil.ignore_patterns(".lock", "tensorboard"))
            zoo.train(*arguments)
            shutil.copy(f"{run}/metrics.jsonl", runs / f"{run}-expected.jsonl")

        adapter = Path("lora/adapter/adapter_config.json")
        adapter.write_text(json.dumps(json.loads(adapter.read_text()) | {"base_model_name_or_path": "model"}, indent=2))
        adapter.with_name("base_location.json").unlink()
        for source, expected in (("model", "expected.jsonl"), ("lora/adapter", "adapter-expected.jsonl")):
            shutil.copytree(source, models / Path(source).name)
            found = zoo.load(source, precision="fp32").predict(_ROWS)
            _write(models / expected, ({**row, "scores": it["scores"]} for row, it in zip(_ROWS, found, strict=True)))


def _stop_early(arguments: Iterable[str]) -> None:
    add = Journal.add

    def add_and_stop(journal: Journal, row: Row) -> None:
        add(journal, row)
        if row["step"] == _STOP:
            signal.raise_signal(signal.SIGINT)

    with patch.object(Journal, "add", add_and_stop), suppress(KeyboardInterrupt):
        zoo.train(*arguments)


def _write(path: Path, rows: Iterable[Row]) -> None:
    path.write_text("".join(map(line_of, rows)))


if __name__ == "__main__":
    main(sys.argv[1])
