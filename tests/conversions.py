"""Helpers for the tests of checkpoint formats and tools."""

import torch
import transformers

from support import HEADS, REGISTRY, assert_close
from zoo.checkpoint.sources import open_checkpoint
from zoo.config.entries import Command

IDS = torch.tensor([[5, 17, 3, 80, 9, 41, 7, 7, 60, 22, 90, 4, 33, 12, 71, 8]])


def run(command, *arguments):
    REGISTRY.get(Command, command, "command").run(list(map(str, arguments)), REGISTRY)


def convert(*arguments):
    run("convert", *arguments)


def opened(source):
    return open_checkpoint(str(source), REGISTRY)


def loaded(folder, head="lm"):
    """As transformers loads it, with no missing or unexpected key."""
    model, report = getattr(transformers, HEADS[head][0]).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    return model


def assert_reads_as(source, model, head="lm", *options):
    convert(source, "back", "--overwrite", *options)
    back = loaded("back", head)
    assert_close(back(IDS)[0], model(IDS)[0])
    return back
