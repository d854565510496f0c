"""A plugin-based model zoo.

Programs call `zoo.train` and `zoo.load`. Plugins import `zoo.api`, `zoo.nn`, `zoo.data` and `zoo.checkpoint`.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from zoo.errors import ZooError

if TYPE_CHECKING:
    from zoo.run.python import Result, TrainedModel, load, train

__all__ = ["Result", "TrainedModel", "ZooError", "load", "train"]


def __getattr__(name: str) -> Any:
    """The API needs torch, which importing this package must not bring in."""
    if name not in __all__:
        raise AttributeError(f"module 'zoo' has no attribute {name!r}")
    return getattr(import_module("zoo.run.python"), name)
