"""`execution=default`: the whole model stays on the device, and each micro-batch runs through all of it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from zoo.checkpoint import LazyTensor
from zoo.execution.fill import initial_values
from zoo.execution.runtime import Runtime
from zoo.execution.weights import Weight, groups
from zoo.nn import Batch, Embedding, Model, Optimizer, Outcome, Task, Update
from zoo.seeds import derive_seed


class DefaultExecutor:
    def __init__(
        self, model: Model, task: Task, runtime: Runtime, loaded: Mapping[str, LazyTensor], seed: int, *, trains: bool
    ) -> None:
        self._model, self._task, self._backend, self._seed = model, task, runtime.backend, seed
        lowered = runtime.equip(model)
        parameters = dict(model.named_parameters())
        self.weights: dict[str, Weight] = {}
        for name, value in initial_values(model, loaded, seed):
            parameter, master = parameters[name], value.to(self._backend.device)
            # Swapping keeps the object, and so keeps ties.
            working = master.to(runtime.dtype) if parameter in lowered else master
            torch.utils.swap_tensors(parameter, nn.Parameter(working, trains and parameter.requires_grad))
            if trains:
                self.weights[name] = Weight(parameter, master)
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(self.weights[name].collect)
        for module in model.modules():
            if isinstance(module, Embedding):
                module.sparse = True

    def backward(self, batches: Sequence[Batch], step: int) -> tuple[dict[str, float], float]:
        """Accumulate one step's gradients. Returns each loss term's mean over the step, and the gradient's norm."""
        self._model.train()
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update(batch.counts)
        means = {term: torch.zeros((), device=self._backend.device) for term in counts}
        for index, batch in enumerate(batches):
            if any(batch.counts.values()):
                losses = self._forward(batch, (step, index)).losses
                shares = {term: loss / counts[term] for term, loss in losses.items() if counts[term]}
                torch.stack(list(shares.values())).sum().backward()
                for term, share in shares.items():
                    means[term] += share.detach()
        squares = [part for weight in self._with_grads() for part in weight.squared_norms()]
        norm = float(torch.stack(squares).sum().sqrt()) if squares else 0.0
        return {term: float(mean) for term, mean in means.items()}, norm

    @torch.no_grad()
    def update(self, optimizer: Optimizer, step: int, *, lr: float, weight_decay: float, grad_divisor: float) -> None:
        """Apply and release the gradients. Each group is widened, updated and rounded while it is in the cache."""
        divisor = torch.tensor(grad_divisor, device=self._backend.device)
        for group in groups(self._with_grads(), self._backend.update_size):
            states = []
            for weight in group:
                weight.state = optimizer.initial_state(weight.master) if weight.state is None else weight.state
                states.append(weight.state)
            masters, grads = [weight.master for weight in group], [weight.take_grad() for weight in group]
            optimizer.apply(Update(masters, grads, divisor, states, step, lr, weight_decay if group[0].decays else 0.0))
            for weight in group:
                weight.refresh()

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> Outcome:
        self._model.eval()
        return self._forward(batch, None)

    def tensors(self) -> dict[str, LazyTensor]:
        """The master weights, by parameter name."""

        def lazy(master: Tensor) -> LazyTensor:
            return LazyTensor(tuple(master.shape), np.dtype(np.float32), lambda: master.cpu().numpy())

        return {name: lazy(weight.master) for name, weight in self.weights.items()}

    def _with_grads(self) -> list[Weight]:
        return [weight for weight in self.weights.values() if weight.grad is not None]

    def _forward(self, batch: Batch, stream: tuple[int, int] | None) -> Outcome:
        """`stream` is (step, micro-batch). With the stage it fixes every dropout mask."""
        batch = batch.to(self._backend.device)
        x, last = batch.tokens.ids, len(self._model.stages)
        for stage in range(last):
            self._reseed(stream, stage)
            x = self._model.run_stage(stage, x, batch.tokens)
        self._reseed(stream, last)
        return self._task.forward(self._model.readout, x, batch)

    def _reseed(self, stream: tuple[int, int] | None, stage: int) -> None:
        if stream is not None:
            self._backend.seed(derive_seed(self._seed, "dropout", *stream, stage))
