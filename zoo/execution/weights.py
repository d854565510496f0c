"""A trained parameter's master copy, gradient and optimizer state."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn

from zoo.nn import squared_norm


class Weight:
    """`parameter` is what the layers compute with. In fp32 it shares the master's memory.

    `sizes` are the rows of the stored tensors that it fuses. The optimizer sees each of those on its own.
    """

    def __init__(self, parameter: nn.Parameter, master: Tensor, sizes: list[int], hidden: bool) -> None:
        self.hidden = hidden
        self.parameter, self.master, self.sizes = parameter, master, sizes
        self.grad: Tensor | None = None
        self.states: list[dict[str, Tensor]] = []

    @property
    def decays(self) -> bool:
        """Judged by shape, since names and classes miss a plugin's own norms."""
        return self.master.ndim > 1

    def collect(self, parameter: Tensor) -> None:
        """Take the gradient that autograd has left. The first is kept as it comes; sums are formed in fp32."""
        grad, parameter.grad = parameter.grad, None
        assert grad is not None
        if self.grad is None:
            self.grad = grad
        elif self.grad.is_sparse and not grad.is_sparse:
            self.grad = grad.float().add_(self.grad)
        else:
            self.grad = self.grad.float().add_(grad)

    def squared_grad_norm(self) -> Tensor:
        assert self.grad is not None
        if self.grad.is_sparse:
            self.grad = self.grad.coalesce()
        return squared_norm(self.grad.values() if self.grad.is_sparse else self.grad)

    def take_grad(self) -> Tensor:
        """The step's gradient, dense and in fp32."""
        grad, self.grad = self.grad, None
        assert grad is not None
        if grad.is_sparse:
            return torch.zeros_like(self.master).index_copy_(0, grad.indices()[0], grad.values())
        return grad.float().contiguous()

    def refresh(self) -> None:
        if self.parameter.dtype != self.master.dtype:
            self.parameter.copy_(self.master)


def groups(weights: Sequence[Weight], size: int) -> Iterator[list[Weight]]:
    """Runs of about `size` values that either all decay or all do not."""
    for kind in ((True, True), (True, False), (False, False)):
        group, total = [], 0
        for weight in (weight for weight in weights if (weight.decays, weight.hidden) == kind):
            group.append(weight)
            total += weight.master.numel()
            if total >= size:
                yield group
                group, total = [], 0
        if group:
            yield group
