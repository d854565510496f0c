import threading
import time
from pathlib import Path

import psutil
import pytest
from stopping import checkpoints

from support import run_train
from zoo.errors import ZooError


def test_a_killed_rank_ends_the_job_and_leaves_no_process(monkeypatch):
    monkeypatch.setenv("FOLDER", "private")
    others, ranks, over = psutil.Process().children(), [], threading.Event()

    def kill_a_rank():
        while not (over.is_set() or Path("private/checkpoints/step-00000002").exists()):
            time.sleep(0.02)
        ranks.extend(child for child in psutil.Process().children() if child not in others)
        next(rank for rank in ranks if rank.environ()["RANK"] == "1").kill()

    threading.Thread(target=kill_a_rank, daemon=True).start()
    settings = "model=gpt2-tiny head=lm data=synthetic data.max_length=8 train.batch_size=2 train.max_steps=9999"
    with pytest.raises(ZooError, match="Rank 1 was killed by SIGKILL"):
        try:
            run_train(*settings.split(), "train.save_every=2", "execution.data_parallel=2", "out=${oc.env:FOLDER}")
        finally:
            over.set()
    assert [rank.is_running() for rank in ranks] == [False, False]
    assert checkpoints("private")
    assert "private" not in Path("private/config.yaml").read_text()
