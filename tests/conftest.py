import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=40, derandomize=True, deadline=None, database=None)
settings.load_profile("quick")
# The models are tiny, and threads only get in each other's way.
torch.set_num_threads(1)


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(autouse=True, scope="session")
def example_cache_of_wider_fixtures(tmp_path_factory):
    os.environ["ZOO_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def example_cache(tmp_path_factory, monkeypatch):
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("ZOO_CACHE_DIR", str(folder))
    return folder / "examples"


@pytest.fixture
def shared():
    if "ZOO_SHARED" not in os.environ:
        pytest.skip("ZOO_SHARED is not set")
    return Path(os.environ["ZOO_SHARED"])
