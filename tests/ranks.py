"""Runs a function on several ranks. They are forked, since importing torch would take longer than any test here."""

import multiprocessing.connection
import os
import tempfile
from pathlib import Path

import pytest
import torch

import zoo.execution.distributed
import zoo.execution.pipeline  # noqa: F401 - imported once, before the forks.


def on_ranks(count, function):
    if torch.cuda.is_available():
        pytest.skip("autograd cannot be forked where there is a GPU")
    with tempfile.TemporaryDirectory() as folder:

        def be(rank):
            os.environ.update(RANK=str(rank), WORLD_SIZE=str(count), ZOO_RENDEZVOUS=Path(folder, "meeting").as_uri())
            function()
            torch.distributed.barrier()

        context = multiprocessing.get_context("fork")
        ranks = [context.Process(target=be, args=(rank,), daemon=True) for rank in range(count)]
        for rank in ranks:
            rank.start()
        try:
            waiting = {rank.sentinel: rank for rank in ranks}
            while waiting:
                ended = multiprocessing.connection.wait(waiting, 120)
                assert ended, "the ranks hang"
                for rank in map(waiting.pop, ended):
                    rank.join()
                    assert rank.exitcode == 0
        finally:
            for rank in ranks:
                rank.kill()
