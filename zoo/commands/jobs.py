"""`zoo train`, `zoo eval` and `zoo predict`. torch is imported only once the config has passed validation."""

from collections.abc import Sequence
from pkgutil import resolve_name

from zoo.config.compose import launch
from zoo.config.data import Split
from zoo.config.run import RunConfig
from zoo.errors import printable
from zoo.registry import Registry


def train(arguments: Sequence[str], registry: Registry) -> None:
    _launch("train", "train", "zoo.run.train:train", arguments, registry)


def evaluate(arguments: Sequence[str], registry: Registry) -> None:
    _launch("eval", "eval", "zoo.run.evaluate:evaluate", arguments, registry)


def predict(arguments: Sequence[str], registry: Registry) -> None:
    _launch("predict", "input", "zoo.run.predict:predict", arguments, registry)


def _launch(command: str, split: Split, function: str, arguments: Sequence[str], registry: Registry) -> None:
    def job(config: RunConfig) -> None:
        config.data.check(split)
        result = resolve_name(function)(config, registry, owns_process=True)
        metrics = [f"{name} {value:.4f}" for name, value in result.metrics.items()]
        print(printable("  ".join([*metrics, f"written to {result.out}"])))

    launch(command, arguments, registry, job)
