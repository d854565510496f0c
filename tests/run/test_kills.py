import runpy
from pathlib import Path

import pytest
import torch


@pytest.mark.skipif(torch.cuda.is_available(), reason="autograd cannot be forked where there is a GPU")
def test_nothing_is_lost_to_sigkill():
    script = runpy.run_path(Path(__file__).parents[2] / "tools/kills.py")
    tallies = dict(script["run"](["lora-best", "convert-overwrite"], kills=12, seed=0))
    assert [tally["kills"] for tally in tallies.values()] == [6, 6]
