"""`zoo convert`."""

import argparse
import logging
import re
import shutil
from collections.abc import Sequence
from dataclasses import asdict, replace
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from zoo.checkpoint import Architecture, Checkpoint, Reading
from zoo.checkpoint.atomic import atomically
from zoo.checkpoint.sources import NATIVE_FORMAT
from zoo.config.format import Format
from zoo.config.validate import parse
from zoo.errors import ZooError, listed, one_line
from zoo.registry import Registry
from zoo_tools.checkpoints.complete import check_complete
from zoo_tools.checkpoints.destination import check_apart, claim
from zoo_tools.checkpoints.dtypes import SPELLINGS, with_dtype
from zoo_tools.checkpoints.verify import verify

log = logging.getLogger("zoo.convert")


def main(arguments: Sequence[str], registry: Registry) -> None:
    options = _parser().parse_args(arguments)
    destination, dtype = Path(options.destination).expanduser().resolve(), SPELLINGS.get(options.dtype, options.dtype)
    writer = _writer(options, dtype, registry)
    if options.verify and not writer.readable:
        raise ZooError(f"zoo does not read {writer.name}, so it cannot verify it. Leave --verify out.")
    kept = claim(destination, options.overwrite, registry.records(Format))

    reading = Reading(registry, options.config, options.base)
    source = writer.select(reading.open(options.source))
    check_apart(destination, [*reading.opened, *([options.config] if options.config else [])])
    architecture = reading.recognize(source.config)
    checkpoint = _understood(_without(source, options.drop, architecture), architecture)
    encodings = sorted({tensor.encoding for tensor in checkpoint.tensors.values() if tensor.encoding})
    if encodings and not dtype:
        log.info(f"The {listed(encodings)} tensors are written as float32, with the same values.")
    if dtype and not hasattr(writer, "dtype"):
        checkpoint = with_dtype(checkpoint, dtype)
    if not checkpoint.config:
        log.warning("The source has no config.json, so only its tensors are converted. --config supplies one.")

    destination.parent.mkdir(parents=True, exist_ok=True)
    with atomically(destination) as staged:
        writer.write(checkpoint, staged)
        if options.verify:
            verify(checkpoint, writer, staged, Reading(registry, base=options.base))
        for path in kept:
            shutil.copy2(path, staged / path.name, follow_symlinks=False)
    for note in checkpoint.left_behind:
        log.info(one_line(f"Left behind: {note}."))
    print(f"Wrote {options.destination} ({writer.name}{', verified' if options.verify else ''}).")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="zoo convert", description="Change a checkpoint's format, type or shards.")
    add = parser.add_argument
    add("source", metavar="SRC", help="a file, a folder or a hub id, in any readable format")
    add("destination", metavar="DST", help="a folder, or a file that ends in its format's suffix")
    add("--to", metavar="FORMAT", help=f"one of `zoo list formats`; by default DST's suffix says, or {NATIVE_FORMAT}")
    add("--dtype", help="fp32, fp16, bf16, mx8-e4m3 or mx8-e3m4; for gguf fp32, fp16, bf16 or q8_0")
    add("--config", type=Path, metavar="FILE", help="the source's settings, if they do not lie beside it")
    add("--base", metavar="CHECKPOINT", help="the model to merge an adapter into, in place of the one that it names")
    add("--shard-size", metavar="SIZE", help="the most in one file, such as 2GB or 500MiB")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="an option of the format to write")
    add("--drop", action="append", default=[], metavar="GLOB", help="tensors to leave out")
    add("--verify", action="store_true", help="read the output back and compare it with the source")
    add("--overwrite", action="store_true", help="replace a checkpoint that is already at DST")
    return parser


def _writer(options: argparse.Namespace, dtype: str | None, registry: Registry) -> Format:
    suffix = Path(options.destination).suffix
    # Where formats share a suffix, one that is only ever written is the likelier.
    implied = sorted((f for f in registry.records(Format) if suffix in f.suffixes), key=lambda f: f.readable)
    writer = registry.get(Format, options.to or (implied[0].name if implied else NATIVE_FORMAT), "format")
    settings: dict[str, Any] = dict(item.partition("=")[::2] for item in options.set)
    if options.shard_size:
        if not hasattr(writer, "shard_size"):
            raise ZooError(f"{writer.name} is not written in shards. Leave --shard-size out.")
        settings["shard_size"] = _bytes(options.shard_size)
    if dtype and hasattr(writer, "dtype"):
        settings["dtype"] = dtype
    return parse(type(writer), asdict(writer) | settings, writer.name) if settings else writer


def _bytes(size: str) -> int:
    found = re.fullmatch(r"(\d+\.?\d*) *(?:([KMGT])(I)?)?B?", size.upper())
    if not found:
        raise ZooError(f"--shard-size {size} is not a size. Write it like 2GB or 500MiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** " KMGT".index(found[2] or " "))


def _without(checkpoint: Checkpoint, globs: Sequence[str], architecture: Architecture | None) -> Checkpoint:
    names = architecture.keys.canonical_names(checkpoint.tensors) if architecture else {}
    found = {glob: [n for n in checkpoint.tensors if fnmatchcase(names.get(n, n), glob)] for glob in globs}
    if idle := [glob for glob in globs if not found[glob]]:
        raise ZooError(f"--drop {idle[0]} matches no tensor. `zoo inspect` lists their names.")
    dropped = dict.fromkeys(name for matches in found.values() for name in matches)
    tensors = {name: tensor for name, tensor in checkpoint.tensors.items() if name not in dropped}
    notes = [f"as --drop says: {listed(dropped)}"] if dropped else []
    return replace(checkpoint, tensors=tensors, left_behind=[*checkpoint.left_behind, *notes])


def _understood(checkpoint: Checkpoint, architecture: Architecture | None) -> Checkpoint:
    """Under canonical names, if an installed family implements the model. Any other's tensors stay as they are."""
    if architecture is None:
        return checkpoint
    keys = architecture.keys
    tensors = keys.canonical(checkpoint.tensors)
    check_complete(tensors, architecture)
    buffers = [name for name in checkpoint.tensors if f".{name}".endswith(tuple(keys.buffers))]
    notes = [f"buffers that the model rebuilds: {listed(buffers, limit=2)}"] if buffers else []
    return replace(
        checkpoint, tensors=tensors, architecture=architecture, left_behind=[*checkpoint.left_behind, *notes]
    )
