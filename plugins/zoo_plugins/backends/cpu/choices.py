"""Which matrix products to use, found by timing them.

torch's fp32 default, MKL, runs at a third of oneDNN's speed on some processors and ahead of it on others, and its
bf16 is either the fastest by far or tens of times slower than fp32. The choice is stored, so that it is made once
and every later run on the machine rounds alike.
"""

import json
import os
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import partial
from hashlib import sha256
from typing import Self

import torch
from platformdirs import user_cache_path

from zoo.nn import Products
from zoo_plugins.backends.cpu.products import NATIVE_BF16, ONEDNN, Forward, by_slabs, widened, with_few_rows

# Another route must be this much faster than torch's own in fp32, so that noise does not decide.
_MARGIN = 1.1
_TOKENS, _INPUTS, _OUTPUTS, _ROUNDS = 512, 768, 1536, 5
_ISA_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "ATEN_CPU_CAPABILITY")
_ROUTES = {"torch": Products(), "onednn": ONEDNN}
_FEW_ROW_ROUTES: dict[str, Forward] = {name: route.forward for name, route in _ROUTES.items()} | {"slabs": by_slabs}
_PRODUCTS = ("forward", "input_grad", "weight_grad")


@dataclass(frozen=True)
class Choices:
    # The fp32 route for each product, and for the forward product of one row and of a few.
    routes: dict[str, str]
    one_row: str
    few_rows: str
    native_bf16: bool

    def products(self, dtype: torch.dtype) -> Products:
        fp32 = replace(Products(), **{name: getattr(_ROUTES[route], name) for name, route in self.routes.items()})
        fp32 = with_few_rows(with_few_rows(fp32, _FEW_ROW_ROUTES[self.few_rows]), _FEW_ROW_ROUTES[self.one_row], rows=1)
        if dtype == torch.float32:
            return fp32
        return NATIVE_BF16 if dtype == torch.bfloat16 and self.native_bf16 else widened(fp32)

    def prepacks(self, dtype: torch.dtype) -> bool:
        """Whether oneDNN is the one to multiply in this type."""
        return (
            self.routes["forward"] == "onednn"
            if dtype == torch.float32
            else dtype == torch.bfloat16 and self.native_bf16
        )

    @classmethod
    def for_this_machine(cls) -> Self:
        processor = sorted(torch.cpu.get_capabilities().items())
        machine = [torch.__version__, processor, torch.get_num_threads(), *map(os.environ.get, _ISA_VARIABLES)]
        path = user_cache_path("zoo") / f"products-{sha256(repr(machine).encode()).hexdigest()[:16]}.json"
        with suppress(OSError, ValueError, TypeError):
            return cls(**json.loads(path.read_bytes()))
        choices = cls.measured()
        with suppress(OSError):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(asdict(choices)))
        return choices

    @classmethod
    def measured(cls) -> Self:
        absent = () if torch.backends.mkldnn.is_available() else ("onednn",)
        # Without oneDNN's support torch falls back on bf16 loops so slow that even timing them would take seconds.
        has_bf16 = not absent and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        routes, fp32_seconds, bf16_seconds = {}, 0.0, 0.0
        for product in _PRODUCTS:
            calls = {
                name: _call(route, product, torch.float32) for name, route in _ROUTES.items() if name not in absent
            }
            seconds = _best_times(calls | ({"bf16": _call(Products(), product, torch.bfloat16)} if has_bf16 else {}))
            bf16_seconds += seconds.pop("bf16", float("inf"))
            routes[product] = _fastest(seconds)
            fp32_seconds += seconds[routes[product]]

        # As in generation: weights that together overflow the cache, met by one row and by a small batch.
        weights = torch.ones(12, _OUTPUTS, _INPUTS)

        def sweep(forward: Forward, x: torch.Tensor) -> object:
            return [forward(x, weight, None) for weight in weights]

        usable = {name: route for name, route in _FEW_ROW_ROUTES.items() if name not in absent}
        one, few = (
            _fastest(
                _best_times({name: partial(sweep, route, torch.ones(rows, _INPUTS)) for name, route in usable.items()})
            )
            for rows in (1, 8)
        )
        return cls(routes, one, few, bf16_seconds * _MARGIN < fp32_seconds)


def _call(route: Products, product: str, dtype: torch.dtype) -> Callable[[], object]:
    shapes = (_TOKENS, _INPUTS), (_OUTPUTS, _INPUTS), (_TOKENS, _OUTPUTS)
    x, weight, grad = (torch.ones(shape, dtype=dtype) for shape in shapes)
    operands = {"forward": (x, weight, None), "input_grad": (grad, weight), "weight_grad": (grad, x)}
    return partial(getattr(route, product), *operands[product])


def _best_times(calls: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """The calls take turns, so that a busy moment slows them all."""
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(_ROUNDS):
        for name, call in calls.items():
            started = time.perf_counter()
            call()
            best[name] = min(best[name], time.perf_counter() - started)
    return best


def _fastest(seconds: Mapping[str, float]) -> str:
    return min(seconds, key=lambda name: seconds[name] * (1 if name == "torch" else _MARGIN))
