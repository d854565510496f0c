"""`execution=default`: the whole model stays on the device, and each micro-batch runs through all of it."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from zoo.checkpoint import KeyTable, LazyTensor
from zoo.execution.fill import FirstValues
from zoo.execution.runtime import Runtime
from zoo.execution.weights import Weight, groups
from zoo.nn import Batch, Embedding, Model, Optimizer, Outcome, Packed, Task, Update
from zoo.seeds import derive_seed


class DefaultExecutor:
    def __init__(
        self,
        model: Model,
        task: Task,
        runtime: Runtime,
        keys: KeyTable,
        first: FirstValues,
        *,
        seed: int,
        trains: bool,
    ) -> None:
        self._model, self._task, self._backend, self._seed = model, task, runtime.backend, seed
        lowered = runtime.equip(model)
        parameters = dict(model.named_parameters())
        self.weights: dict[str, Weight] = {}
        for name, parameter in parameters.items():
            master = first(name).to(self._backend.device)
            working = master.to(runtime.dtype) if parameter in lowered else master
            # Swapping keeps the object, and so keeps ties.
            torch.utils.swap_tensors(parameter, nn.Parameter(working, trains and parameter.requires_grad))
            if trains:
                self.weights[name] = Weight(
                    parameter,
                    master,
                    keys.find(name)[0].sizes(len(master)),
                    name.startswith("blocks.") and master.ndim > 1,
                )
            if parameter.requires_grad:
                parameter.register_post_accumulate_grad_hook(self.weights[name].collect)
        for module in model.modules():
            if isinstance(module, Embedding):
                module.sparse = True

    def backward(self, batches: Sequence[Batch], step: int) -> tuple[dict[str, float], float]:
        """Accumulate one step's gradients. Returns each loss term's mean over the step, and the gradient's norm."""
        self._set_training(True)
        counts: Counter[str] = Counter()
        for batch in batches:
            counts.update(batch.counts)
        means = {term: torch.zeros((), device=self._backend.device) for term in counts}

        def descend(losses: Mapping[str, Tensor]) -> None:
            shares = {term: loss / counts[term] for term, loss in losses.items() if counts[term]}
            torch.stack(list(shares.values())).sum().backward()
            for term, share in shares.items():
                means[term] += share.detach()

        if not self._task.couples_rows:
            for index, batch in enumerate(batches):
                if any(batch.counts.values()):
                    descend(self._forward(batch, (step, index)).losses)
        elif len(batches) == 1:
            descend(self._task.joint_losses(self._rows(batches[0], (step, 0))))
        else:
            # The loss needs every micro-batch's rows at once, so each is run twice, with the same dropout masks.
            with torch.no_grad():
                rows = [self._rows(batch, (step, index)) for index, batch in enumerate(batches)]
            descend(self._task.joint_losses(torch.cat([part.requires_grad_() for part in rows])))
            for index, batch in enumerate(batches):
                self._rows(batch, (step, index)).backward(rows[index].grad)

        squares = [weight.squared_grad_norm() for weight in self._with_grads()]
        norm = float(torch.stack(squares).sum().sqrt()) if squares else 0.0
        return {term: float(mean) for term, mean in means.items()}, norm

    @torch.no_grad()
    def update(self, optimizer: Optimizer, step: int, *, lr: float, weight_decay: float, grad_divisor: float) -> None:
        """Apply and release the gradients. Each group is widened, updated and rounded while it is in the cache."""
        divisor = torch.tensor(grad_divisor, device=self._backend.device)
        for group in groups(self._with_grads(), self._backend.update_size):
            masters: list[Tensor] = []
            grads: list[Tensor] = []
            for weight in group:
                parts = weight.master.split(weight.sizes)
                weight.states = weight.states or [optimizer.initial_state(part, weight.hidden) for part in parts]
                masters += parts
                grads += weight.take_grad().split(weight.sizes)
            states = [state for weight in group for state in weight.states]
            optimizer.apply(
                Update(
                    masters, grads, divisor, states, step, lr, weight_decay if group[0].decays else 0.0, group[0].hidden
                )
            )
            for weight in group:
                weight.refresh()

    @torch.no_grad()
    def evaluate(self, batch: Batch) -> Outcome:
        self._set_training(False)
        return self._forward(batch, None)

    @torch.inference_mode()
    def read_out(self, tokens: Packed) -> Tensor:
        """The readout's own output at the wanted tokens, with no task in between."""
        self._set_training(False)
        return self._model.readout(self._hidden(tokens.to(self._backend.device), None))

    def tensors(self) -> dict[str, LazyTensor]:
        """The master weights, by parameter name."""

        def lazy(master: Tensor) -> LazyTensor:
            return LazyTensor(tuple(master.shape), np.dtype(np.float32), lambda: master.cpu().numpy())

        return {name: lazy(weight.master) for name, weight in self.weights.items()}

    def _set_training(self, training: bool) -> None:
        if self._model.training != training:
            self._model.train(training)

    def _with_grads(self) -> list[Weight]:
        return [weight for weight in self.weights.values() if weight.grad is not None]

    def _rows(self, batch: Batch, stream: tuple[int, int]) -> Tensor:
        rows = self._forward(batch, stream).rows
        assert isinstance(rows, Tensor)
        return rows

    def _forward(self, batch: Batch, stream: tuple[int, int] | None) -> Outcome:
        batch = batch.to(self._backend.device)
        return self._task.forward(self._model.readout, self._hidden(batch.tokens, stream), batch)

    def _hidden(self, tokens: Packed, stream: tuple[int, int] | None) -> Tensor:
        """`stream` is (step, micro-batch). With the stage it fixes every dropout mask, the head's too."""
        x, head = tokens.ids, len(self._model.stages)
        for stage in range(head + 1):
            if stream is not None:
                self._backend.seed(derive_seed(self._seed, "dropout", *stream, stage))
            x = self._model.norm(x) if stage == head else self._model.run_stage(stage, x, tokens)
        return x
