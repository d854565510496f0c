"""Which matrix products to use, found by timing them.

torch's fp32 default, MKL, runs at a third of oneDNN's speed on some processors and ahead of it on others, and its
bf16 is either the fastest by far or tens of times slower than fp32. The choice is stored, so that it is made once
and every later run on the machine rounds alike.
"""

import json
import os
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from hashlib import sha256
from typing import Self

import torch
from platformdirs import user_cache_path
from torch import Tensor

from zoo.nn import Products

# An alternative must be this much faster than torch's fp32 default, so that noise does not decide.
_MARGIN = 1.15
_TOKENS, _INPUTS, _OUTPUTS, _ROUNDS = 512, 768, 1536, 5
_ISA_VARIABLES = ("ONEDNN_MAX_CPU_ISA", "DNNL_MAX_CPU_ISA", "MKL_ENABLE_INSTRUCTIONS", "ATEN_CPU_CAPABILITY")


def _onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return torch.ops.mkldnn._linear_pointwise(x, weight, bias, "none", [], "")


ONEDNN = Products(_onednn, lambda grad, weight: _onednn(grad, weight.T), lambda grad, x: _onednn(grad.T, x.T))


def widened(products: Products) -> Products:
    """bf16 in and out, by way of fp32. bf16 hardware also sums in fp32, so the result is the same up to rounding."""

    def widen(product: Callable[..., Tensor]) -> Callable[..., Tensor]:
        return lambda *operands: product(*(x if x is None else x.float() for x in operands)).bfloat16()

    return Products(widen(products.forward), widen(products.input_grad), widen(products.weight_grad))


@dataclass(frozen=True)
class Choices:
    # The fields of `Products` for which oneDNN is the faster in fp32.
    onednn: list[str]
    native_bf16: bool

    def products(self, dtype: torch.dtype) -> Products | None:
        fp32 = replace(Products(), **{name: getattr(ONEDNN, name) for name in self.onednn})
        if dtype == torch.float32:
            return fp32 if self.onednn else None
        return None if self.native_bf16 else widened(fp32)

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
        if not torch.backends.mkldnn.is_available():
            return cls([], False)
        plain = _calls(Products(), torch.float32)
        onednn = _calls(ONEDNN, torch.float32)
        # Without oneDNN's support torch falls back on loops so slow that even timing them would take seconds.
        bf16 = _calls(Products(), torch.bfloat16) if torch.ops.mkldnn._is_mkldnn_bf16_supported() else {}
        faster, fp32_seconds, bf16_seconds = [], 0.0, 0.0
        for name in plain:
            default, other, *low = _best_times([calls[name] for calls in (plain, onednn, bf16) if calls])
            faster += [name] if other * _MARGIN < default else []
            fp32_seconds += min(default, other)
            bf16_seconds += low[0] if low else float("inf")
        return cls(faster, bf16_seconds * _MARGIN < fp32_seconds)


def _calls(products: Products, dtype: torch.dtype) -> dict[str, Callable[[], Tensor]]:
    x, weight, grad = (
        torch.ones(shape, dtype=dtype) for shape in ((_TOKENS, _INPUTS), (_OUTPUTS, _INPUTS), (_TOKENS, _OUTPUTS))
    )
    return {
        "forward": lambda: products.forward(x, weight, None),
        "input_grad": lambda: products.input_grad(grad, weight),
        "weight_grad": lambda: products.weight_grad(grad, x),
    }


def _best_times(calls: Sequence[Callable[[], Tensor]]) -> list[float]:
    """The calls take turns, so that a busy moment slows them all."""
    best = [float("inf")] * len(calls)
    for _ in range(_ROUNDS):
        for index, call in enumerate(calls):
            started = time.perf_counter()
            call()
            best[index] = min(best[index], time.perf_counter() - started)
    return best
