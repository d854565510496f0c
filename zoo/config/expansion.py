"""A limit on how far interpolations expand.

OmegaConf resolves a reference anew wherever it is used, so a chain of `${a}${a}` doubles at every link. It has no
limit of its own, and Hydra resolves some values while it is still composing, so the count is kept inside OmegaConf.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from omegaconf import Container, OmegaConf
from omegaconf.errors import InterpolationResolutionError

_USES, _CHARACTERS = 1_000, 1_000_000
# Every `${key}` passes through the first, and every `${resolver:...}` through the second.
_METHODS = ("_resolve_node_interpolation", "_evaluate_custom_resolver")


@contextmanager
def bounded_expansion() -> Iterator[None]:
    originals = {name: getattr(Container, name) for name in _METHODS}
    for name, method in originals.items():
        setattr(Container, name, _counted(method))
    try:
        yield
    finally:
        for name, method in originals.items():
            setattr(Container, name, method)


def _counted(resolve: Callable[..., Any]) -> Callable[..., Any]:
    def counted(parent: Container, *arguments: Any, **options: Any) -> Any:
        value = resolve(parent, *arguments, **options)
        # Kept with the config, so that each run of a sweep has a count of its own.
        spent = OmegaConf.get_cache(parent._get_root())[__name__]  # type: ignore[arg-type]
        spent.update(uses=spent.get("uses", 0) + 1, characters=spent.get("characters", 0) + len(str(value)))
        if spent["uses"] > _USES or spent["characters"] > _CHARACTERS:
            raise InterpolationResolutionError(
                f"The config's interpolations expand to over {_USES:,} references or {_CHARACTERS:,} characters. "
                "Write the values out."
            )
        return value

    return counted
