"""`zoo train` and `zoo eval`. torch is imported only once the config has passed validation."""

from collections.abc import Sequence

from zoo.config.compose import launch
from zoo.config.run import RunConfig
from zoo.registry import Registry


def train(arguments: Sequence[str], registry: Registry) -> None:
    def job(config: RunConfig) -> None:
        from zoo.run.train import train

        train(config, registry, owns_process=True)

    launch("train", arguments, registry, job)


def evaluate(arguments: Sequence[str], registry: Registry) -> None:
    def job(config: RunConfig) -> None:
        from zoo.run.evaluate import evaluate

        evaluate(config, registry, owns_process=True)

    launch("eval", arguments, registry, job)
