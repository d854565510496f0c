"""`zoo plan`."""

from collections.abc import Sequence
from dataclasses import replace

from zoo.config.compose import launch
from zoo.config.data import DataConfig
from zoo.config.run import RunConfig
from zoo.errors import ZooError
from zoo.registry import Registry


def main(arguments: Sequence[str], registry: Registry) -> None:
    def job(config: RunConfig) -> None:
        try:
            config.data.check("train")
        except ZooError as error:
            print(f"Planning for rows of the greatest length. Before training: {error}\n")
            synthetic = registry.get(DataConfig, "synthetic", "data source")
            config = replace(config, data=replace(synthetic, max_length=config.data.max_length))
        from zoo.run.plan import describe

        print("\n".join(describe(config, registry)))

    launch("plan", arguments, registry, job)
