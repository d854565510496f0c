"""A zoo model as a function of padded batches, in operations that can be traced."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from zoo.api import ZooError
from zoo.checkpoint import Architecture
from zoo.nn import Attention, AttentionOptions, Packed, RMSNorm

INPUTS = ("input_ids", "attention_mask", "token_type_ids")
# Output kind -> the names that transformers gives its results, and whether each has a row for every token.
OUTPUTS = {
    "hidden": {"last_hidden_state": True},
    "sequence": {"logits": False},
    "token": {"logits": True},
    "span": {"start_logits": True, "end_logits": True},
    "next_token": {"logits": True},
    "masked": {"logits": True},
    "next_sentence": {"logits": False},
    "pretraining": {"prediction_logits": True, "seq_relationship_logits": False},
}


class _NoLengths:
    """A trace would keep the sample's lengths for every batch."""

    def __getattr__(self, *_: object, **__: object) -> None:
        raise ZooError("The model reads its rows' lengths on the host, which a graph cannot. Choose another format.")

    __array__ = __iter__ = __len__ = __getitem__ = __getattr__


def _rms_norm(norm: Any, x: Tensor) -> Tensor:
    """The textbook form, which onnxruntime knows how to fuse."""
    unit = x / (x.pow(2).mean(-1, keepdim=True) + norm.eps).sqrt()
    return unit if norm.weight is None else unit * norm.weight


class Padded(nn.Module):
    """The padding goes through the stages like any token, and only attention and pooling leave it out.

    The weights are arguments, and the model is no child of this module, since the exporter would copy its parameters.
    """

    def __init__(self, architecture: Architecture) -> None:
        super().__init__()
        self.kind, self.pooling = architecture.output.kind, architecture.model.pooling
        with torch.device("meta"):
            model = architecture.model.build(architecture.output).eval()
        self.shapes = {name: tuple(parameter.shape) for name, parameter in model.named_parameters()}
        order = {parameter: index for index, parameter in enumerate(model.parameters())}
        self._models = [model]
        self._slots = [(m, leaf, order[p]) for m in model.modules() for leaf, p in m.named_parameters(recurse=False)]
        for module in model.modules():
            if isinstance(module, Attention):
                module.kernel = self._attend
            elif type(module) in (RMSNorm, nn.RMSNorm):
                module.forward = partial(_rms_norm, module)

    def forward(self, ids: Tensor, mask: Tensor, segments: Tensor, *weights: Tensor) -> tuple[Tensor, ...]:
        """Padding may be on either side. The weights come in the order of `shapes`."""
        [model] = self._models
        for module, leaf, index in self._slots:
            delattr(module, leaf)
            setattr(module, leaf, weights[index])
        self._real, self._positions = mask != 0, (mask.cumsum(1) - 1).clamp(min=0)
        self._masks: dict[object, Tensor] = {}
        batch = Packed(ids.flatten(), self._positions.flatten(), segments.flatten(), _NoLengths())  # type: ignore[arg-type]
        x = batch.ids
        for stage in model.stages:
            x = stage(x, batch)
        x = model.norm(x)

        readout = model.readout
        layers = list(readout.values()) if isinstance(readout, nn.ModuleDict) else [readout]
        by_token = OUTPUTS[self.kind].values()
        results = [
            self._rows(layer(x)) if each else layer(self._pooled(x))
            for layer, each in zip(layers, by_token, strict=False)
        ]
        return (results[0][..., 0], results[0][..., 1]) if self.kind == "span" else tuple(results)

    def _rows(self, x: Tensor) -> Tensor:
        return x.reshape(*self._real.shape, *x.shape[1:])

    def _pooled(self, x: Tensor) -> Tensor:
        x, real, count = self._rows(x), self._real[..., None], self._positions[:, -1:] + 1
        if self.pooling == "max":
            return x.masked_fill(~real, float("-inf")).amax(1)
        if self.pooling in ("first", "last"):
            chosen = real & (self._positions == (count - 1 if self.pooling == "last" else 0))[..., None]
            return (x * chosen.float()).sum(1)
        return (x * real.float()).sum(1) / (count.float() if self.pooling == "mean" else count.float().sqrt())

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, batch: Packed, options: AttentionOptions) -> Tensor:
        kind = options.causal, options.reach
        if kind not in self._masks:
            distance = self._positions[:, :, None] - self._positions[:, None, :]
            seen = self._real[:, None, :] & (distance >= 0) if options.causal else self._real[:, None, :]
            seen = seen if options.reach is None else seen & (distance.abs() <= options.reach)
            # Finite, so that padding which sees nothing gives no NaN.
            self._masks[kind] = ((~seen).float() * -1e30)[:, None]
        if int(q.shape[1]) != int(k.shape[1]):
            shared = torch.from_numpy(np.arange(int(k.shape[1])).repeat(int(q.shape[1]) // int(k.shape[1])))
            k, v = k.index_select(1, shared), v.index_select(1, shared)
        queries, keys, values = (self._rows(x).transpose(1, 2) for x in (q, k, v))
        weights = (queries @ keys.transpose(2, 3) * options.scale + self._masks[kind]).softmax(-1)
        return (weights @ values).transpose(1, 2).reshape(q.shape)
