"""Hydra, with the registry's entries as the options of its groups."""

import os
import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from tempfile import TemporaryDirectory
from typing import Any

import hydra
from hydra._internal.utils import get_args_parser
from hydra.core.hydra_config import HydraConfig
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from zoo.config.environment import with_expressions
from zoo.config.expansion import bounded_expansion
from zoo.config.recipes import escaped, split_options
from zoo.config.run import RunConfig
from zoo.config.store import install
from zoo.config.validate import validate
from zoo.errors import ZooError, suggest
from zoo.registry import Registry

_MODULE, _PRIMARY = "zoo_conf", "zoo"


def compose(overrides: Sequence[str], registry: Registry, settings: Mapping[str, Any] | None = None) -> RunConfig:
    """The validated config that these command-line overrides describe.

    `settings` are nested as in a recipe file and go on top. Their text is taken as it is, never parsed.
    """
    options, values = split_options(escaped(settings or {}))
    if recipe := values.pop("recipe", None):
        options["recipe"] = recipe
    overrides = [*overrides, *(f"{group}={option}" for group, option in options.items())]
    with _short_errors(registry), bounded_expansion(), hydra.initialize_config_module(_MODULE, version_base="1.3"):
        config = hydra.compose(_PRIMARY, install(overrides, registry, sweep=False))
        OmegaConf.set_struct(config, False)
        config.merge_with(values)
        return _validated(config, registry)


def launch(command: str, arguments: Sequence[str], registry: Registry, job: Callable[[RunConfig], None]) -> None:
    """Run Hydra's command line: `job` is called once, or once for each point of a sweep."""
    parser = get_args_parser()
    parser.prog = f"zoo {command}"
    options = parser.parse_intermixed_args(arguments)
    flags = [argument for argument in arguments if argument not in options.overrides]

    failures: list[str] = []

    def run(config: DictConfig) -> None:
        try:
            job(_validated(config, registry, f"/{HydraConfig.get().job.num}" if options.multirun else ""))
        except BrokenPipeError:
            raise
        except (ZooError, OSError, OmegaConfBaseException) as error:
            # Kept from Hydra, which would add a report of its own. The rest of a sweep goes on.
            number = f"Run {HydraConfig.get().job.num}: " if options.multirun else ""
            failures.append(number + " ".join(str(error).split("\n    ")[:2]))

    with _short_errors(registry), bounded_expansion(), TemporaryDirectory() as scratch:
        # Hydra writes nothing that lasts and leaves logging alone, whichever primary config is in use.
        quiet = [f"hydra.run.dir='{scratch}'", f"hydra.sweep.dir='{scratch}'", "hydra.output_subdir=null"]
        quiet += ["hydra/job_logging=none", "hydra/hydra_logging=none", f"hydra.job.name={command}"]
        if options.shell_completion:
            install([], registry, sweep=False)
            argv = list(arguments)
        else:
            argv = [*quiet, *install(options.overrides, registry, sweep=options.multirun), *flags]
            if options.cfg and not (options.config_dir or options.config_path or options.multirun):
                compose(options.overrides, registry)  # Hydra would print a mistaken config without a word.
        # Hydra takes its input from the process: the arguments, the line to complete, and whether to raise errors.
        sys.argv[1:], os.environ["HYDRA_FULL_ERROR"] = argv, "1"
        if line := os.environ.get("COMP_LINE"):
            os.environ["COMP_LINE"] = re.sub(r"^(\S+)\s+\w+ ", r"\1 ", line)
        hydra.main(f"pkg://{_MODULE}", _PRIMARY, version_base="1.3")(run)()
    if failures:
        raise ZooError("\n".join(failures))


def _validated(config: DictConfig, registry: Registry, subfolder: str = "") -> RunConfig:
    values: Any = OmegaConf.to_container(config, resolve=True)
    unresolved: Any = OmegaConf.to_container(config)
    if subfolder:
        values["out"], unresolved["out"] = (f"{each['out']}{subfolder}" for each in (values, unresolved))
    return with_expressions(validate(values, registry), unresolved)


@contextmanager
def _short_errors(registry: Registry) -> Iterator[None]:
    try:
        yield
    except MissingConfigException as error:
        group, _, option = (error.missing_cfg_file or "").partition("/")
        if not error.options:
            raise ZooError(str(error).partition("\n")[0]) from None
        raise ZooError(
            f"Unknown {group} {option!r}. {suggest(option, error.options)}{registry.failure_hint()}"
        ) from None
    except (HydraException, OmegaConfBaseException) as error:
        if ambiguous := re.match(r"Ambiguous value for argument '\+*(.*)'", str(error)):
            raise ZooError(f"{ambiguous[1]} has several values. Add --multirun, or write a list as [a,b].") from None
        cause = f": {error.__cause__}" if isinstance(error.__cause__, OmegaConfBaseException) else ""
        raise ZooError(" ".join(f"{error}{cause}".split())) from None
