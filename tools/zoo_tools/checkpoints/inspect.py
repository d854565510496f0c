"""`zoo inspect`."""

import argparse
import json
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from zoo.checkpoint import Architecture, Checkpoint, LazyTensor, Reading
from zoo.checkpoint.manifest import Manifest
from zoo.config.head import HeadConfig
from zoo.errors import one_line
from zoo.registry import Registry
from zoo_tools.checkpoints.compare import named


def main(arguments: Sequence[str], registry: Registry) -> None:
    parser = argparse.ArgumentParser(prog="zoo inspect", description="Show what a checkpoint holds.")
    parser.add_argument("checkpoint", help="a file, a folder or a hub id")
    parser.add_argument("--config", type=Path, metavar="FILE", help="its settings, if they do not lie beside it")
    parser.add_argument("--json", action="store_true", help="print a JSON object")
    options = parser.parse_args(arguments)

    reading = Reading(registry, options.config)
    reader, path = reading.detect(options.checkpoint)
    report = {"format": reader.name, **_describe(reading.read(reader, path), reading)}
    if options.json:
        print(json.dumps(report, indent=2))
        return
    tensors = report.pop("tensors")
    report |= {
        "parameters": f"{report['parameters']:,}",
        "dtypes": ", ".join(f"{name} ({count:,})" for name, count in report["dtypes"].items()),
        "ties": ", ".join(f"{second} = {first}" for second, first in report["ties"].items()),
        "files": ", ".join(report["files"]),
        "left_behind": "; ".join(report["left_behind"]),
    }
    width = max((len(tensor["name"]) for tensor in tensors), default=0)
    lines = [f"{key.replace('_', ' '):<13}{value or 'none'}" for key, value in report.items()]
    lines += ["", *(f"{tensor['name']:<{width}}  {tensor['dtype']:<9} {tensor['shape']}" for tensor in tensors)]
    print(*map(one_line, lines), sep="\n")


def _describe(checkpoint: Checkpoint, reading: Reading) -> dict[str, Any]:
    architecture = reading.recognize(checkpoint.config)
    tensors = named(checkpoint, architecture)
    ties = {second: first for second, first in architecture.ties.items() if second in tensors} if architecture else {}
    owners: dict[LazyTensor, str] = {}
    for name, tensor in tensors.items():
        if name not in ties and owners.setdefault(tensor, name) != name:
            ties[name] = owners[tensor]
    dtypes: Counter[str] = Counter()
    for tensor in owners:
        dtypes[tensor.encoding or tensor.dtype.name] += tensor.size
    adapter = checkpoint.adapter
    return {
        "family": checkpoint.config.get("model_type"),
        "head": _head(checkpoint, architecture, reading.registry),
        "parameters": dtypes.total(),
        **({"base": adapter.config.get("base_model_name_or_path")} if adapter else {}),
        **({"adapter": sum(tensor.size for tensor in adapter.tensors.values())} if adapter else {}),
        "dtypes": dict(dtypes.most_common()),
        "ties": ties,
        "files": list(checkpoint.files),
        "left_behind": list(checkpoint.left_behind),
        "tensors": [
            {"name": name, "dtype": tensor.encoding or tensor.dtype.name, "shape": list(tensor.shape)}
            for tensor, name in sorted(owners.items(), key=lambda item: _in_counting_order(item[1]))
        ],
    }


def _in_counting_order(name: str) -> str:
    return re.sub(r"\d+", lambda number: number[0].zfill(9), name)


def _head(checkpoint: Checkpoint, architecture: Architecture | None, registry: Registry) -> str | None:
    if manifest := Manifest.of(checkpoint):
        return manifest.head.get("name")
    heads = [
        head for head in registry.records(HeadConfig) if architecture and head.output_kind == architecture.output.kind
    ]
    return next((head.name for head in heads if head.recognize(checkpoint) is not None), None)
