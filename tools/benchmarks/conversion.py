"""Times `zoo convert` as a whole process for each format, and prints Markdown tables of medians."""

import argparse
import json
import os
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

from .process import python

_LOCATE = """
import sys
from zoo.checkpoint.sources import locate
from zoo.registry import Registry
folder = locate(sys.argv[1], Registry.discover(), weights=True)
print(folder)
"""
_COPY = """
import os, shutil, sys
os.fsync(os.open(shutil.copyfile(sys.argv[1], sys.argv[2]), os.O_RDONLY))
"""
_ADAPTER = """
import sys, peft, transformers
model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1])
settings = peft.LoraConfig(r=16, target_modules="all-linear", fan_in_fan_out=True, init_lora_weights=False)
peft.get_peft_model(model, settings).save_pretrained(sys.argv[2])
"""
# Row -> the options of `zoo convert`.
_FORMATS = {
    "hf": [],
    "torch": ["--to", "torch"],
    "npz": ["--to", "npz"],
    "cerebras": ["--to", "cerebras"],
    "gguf": ["--to", "gguf"],
    "gguf-q8_0": ["--to", "gguf", "--dtype", "q8_0"],
    "mx8-e4m3": ["--dtype", "mx8-e4m3"],
    "peft": ["--to", "peft"],
    "popart": ["--to", "popart"],
    "onnx": ["--to", "onnx"],
}
_CONVERT = ["-m", "zoo", "convert"]


def _python(*arguments: object) -> str:
    return python(*arguments).output


class Bench:
    def __init__(self, scratch: Path, repeats: int) -> None:
        self._scratch, self._repeats, self._count = scratch, repeats, 0

    def path(self) -> Path:
        self._count += 1
        return self._scratch / str(self._count)

    def run(self, program: Sequence[str], source: Path, *options: str) -> tuple[float, float, Path]:
        """Seconds, megabytes at the peak, and the output."""
        runs = []
        for _ in range(self._repeats):
            output = self.path()
            os.sync()
            done = python(*program, source, output, *options)
            runs.append((done.seconds, done.memory / 1e6))
        seconds, memory = map(median, zip(*runs, strict=True))
        return seconds, memory, output


def _row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def _table(*columns: str) -> None:
    print()
    _row(*columns)
    _row(*["---"] * len(columns))


def _layers(bench: Bench) -> None:
    source = Path(_python("-c", _LOCATE, "gpt2-medium"))
    _table("Layers of gpt2-medium, fp32 to bf16", "Seconds", "Peak memory, MB")
    for count in (2, 20):
        config, cut = bench.path(), bench.path()
        config.write_text(json.dumps(json.loads((source / "config.json").read_text()) | {"n_layer": count}))
        _python(*_CONVERT, source, cut, "--config", config, *(f"--drop=transformer.h.{n}.*" for n in range(count, 24)))
        seconds, memory, _ = bench.run(_CONVERT, cut, "--dtype", "bf16")
        _row(count, f"{seconds:.2f}", f"{memory:,.0f}")


def _formats(bench: Bench, names: Sequence[str]) -> None:
    _table("Format", "Model", "Write, s", "Write, MB", "Read, s", "Read, MB")
    sources = {}
    for name in names:
        model = "bert-base-uncased" if name == "popart" else "gpt2"
        if model not in sources:
            sources[model] = bench.path()
            _python(*_CONVERT, model, sources[model])
            seconds, memory, _ = bench.run(["-c", _COPY], sources[model] / "model.safetensors")
            _row("file copy, synced", model, f"{seconds:.2f}", f"{memory:,.0f}", "", "")
        source = sources[model]
        if name == "peft":
            source = bench.path()
            _python("-c", _ADAPTER, sources[model], source)
        written = bench.run(_CONVERT, source, *_FORMATS[name])
        runs = [written] if name == "onnx" else [written, bench.run(_CONVERT, written[2])]
        cells = [cell for seconds, memory, _ in runs for cell in (f"{seconds:.2f}", f"{memory:,.0f}")]
        _row(name, model, *[*cells, "", ""][:4])


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m tools.benchmarks.conversion", description=__doc__)
    jobs = ["layers", *_FORMATS]
    parser.add_argument("--jobs", nargs="+", choices=jobs, default=jobs)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with TemporaryDirectory() as scratch:
        bench = Bench(Path(scratch), options.repeats)
        if "layers" in options.jobs:
            _layers(bench)
        if formats := [name for name in options.jobs if name in _FORMATS]:
            _formats(bench, formats)


if __name__ == "__main__":
    main()
