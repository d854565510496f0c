"""Attention heads and feed-forward layers, divided among the ranks of a group (Shoeybi et al. 2019).

Each rank computes its share from the same input, and the outputs are summed. Other layers are computed by every rank.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from zoo.adapt.layers import LinearAdapter
from zoo.checkpoint.mx8 import BLOCK
from zoo.errors import ZooError
from zoo.execution.ranks import Group
from zoo.execution.weights import Split
from zoo.nn import Attention, FeedForward, Linear


@dataclass
class Division:
    splits: dict[nn.Parameter, Split] = field(default_factory=dict)
    # Parameters that stay whole inside a divided layer. Each rank gets a part of their gradient.
    partial: set[nn.Parameter] = field(default_factory=set)


def divide(
    model: nn.Module, group: Group, seed: Callable[[int], None], compressed: Collection[nn.Parameter]
) -> Division:
    """Change the model's layers to compute one rank's share. Their parameters are the caller's to split."""
    division = Division()
    for module in model.modules() if group.size > 1 else ():
        if isinstance(module, Attention):
            _require(module.head_counts, "attention heads (of queries, keys and values)", group)
            sections = [count * module.head_size for count in module.head_counts]
            first = (
                {module.qkv: sections}
                if not module.split
                else {layer: [rows] for layer, rows in zip((module.q, module.k, module.v), sections, strict=True)}
            )
            last = module.out
            queries, keys, values = (count // group.size for count in module.head_counts)
            module.head_counts = queries, keys, values
        elif isinstance(module, FeedForward):
            inner, last = module.down.weight.shape[1], module.down
            _require([inner], "feed-forward size", group)
            first = {module.up: [inner] * (1 + module.gated)}
        else:
            continue
        _split(module, first, last, last.weight in compressed, group, division)
        _Region(group, seed).surround(module)
    return division


def _require(counts: Sequence[int], what: str, group: Group) -> None:
    if any(count % group.size for count in counts):
        found = ", ".join(map(str, counts))
        raise ZooError(f"execution.tensor_parallel={group.size} does not divide the {what}: {found}. Choose a divisor.")


def _split(
    module: nn.Module, first: dict[Linear, list[int]], last: Linear, in_blocks: bool, group: Group, division: Division
) -> None:
    def split(axis: int, sections: list[int]) -> Split:
        return Split(group, axis, torch.cat([group.own(part) for part in torch.arange(sum(sections)).split(sections)]))

    for layer, sections in first.items():
        division.splits |= dict.fromkeys(layer.parameters(recurse=False), split(0, sections))
    width = last.weight.shape[1]
    own = group.share(width)
    if in_blocks and len(own) % BLOCK:
        # A cut through a block would change its scale. The matrix stays whole, and the others' inputs count as zeros.
        padding = own.start, width - own.stop
        last.register_forward_pre_hook(lambda _, inputs: functional.pad(inputs[0], padding), prepend=True)
    else:
        division.splits[last.weight] = split(1, [width])
    for layer in (*first, last):
        if isinstance(adapter := getattr(layer, "lora", None), LinearAdapter) and layer.weight in division.splits:
            setattr(adapter, "columns" if layer is last else "rows", division.splits[layer.weight].indices)
    division.partial |= {parameter for parameter in module.parameters() if parameter not in division.splits}
    if group.rank:
        last.bias = None  # The sum is to hold it once.


@dataclass
class _Region:
    """Inside, each rank draws dropout masks of its own. Outside, all draw the same."""

    group: Group
    seed: Callable[[int], None]
    _after: int = 0

    def surround(self, module: nn.Module) -> None:
        module.register_forward_pre_hook(self._enter)
        module.register_forward_hook(self._leave)

    def _enter(self, module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        if module.training:
            inside, self._after = torch.randint(1 << 62, (2,)).tolist()
            self.seed(inside + self.group.rank)
        return SumGradient.apply(inputs[0], self.group), *inputs[1:]

    def _leave(self, module: nn.Module, inputs: object, output: Tensor) -> Tensor:
        if module.training:
            self.seed(self._after)
        return Sum.apply(output, self.group)


def _summed(tensor: Tensor, group: Group) -> Tensor:
    return group.sum_(tensor.to(torch.float32, copy=True, memory_format=torch.contiguous_format)).to(tensor.dtype)


class Sum(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Group) -> Tensor:
        return _summed(x, group)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return grad, None


class SumGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, group: Group) -> Tensor:
        ctx.group = group
        return x.view_as(x)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return _summed(grad, ctx.group), None
