"""What a release stored. The folders are never rewritten: tools/fixtures.py adds one for a new format version."""

import shutil
from pathlib import Path

import pytest
from stopping import after_step

import zoo
from support import read_rows, run_train

TESTS = Path(__file__).parents[1]


@pytest.fixture(autouse=True, params=sorted(folder.name for folder in TESTS.glob("run/released/*")))
def release(request):
    for area in ("checkpoint", "run"):
        shutil.copytree(TESTS / area / "released" / request.param, ".", dirs_exist_ok=True)


@pytest.mark.parametrize("run", ["full", "lora"])
def test_an_unfinished_run_still_resumes(run):
    with after_step(1, pytest.fail):
        result = run_train(f"recipe={run}/config.yaml", f"out={run}")
    for actual, expected in zip(read_rows(f"{run}/metrics.jsonl"), read_rows(f"{run}-expected.jsonl"), strict=True):
        assert actual.get("eval", actual) == pytest.approx(expected.get("eval", expected), rel=1e-4)
    assert result.steps == expected["step"]


def test_an_adapter_still_gives_the_same_predictions():
    rows = read_rows("adapter-expected.jsonl")
    for actual, expected in zip(zoo.load("adapter", precision="fp32").predict(rows), rows, strict=True):
        assert actual["scores"] == pytest.approx(expected["scores"], abs=1e-5)
