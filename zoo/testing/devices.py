"""What backends and attention kernels have to do: match arithmetic in float64, within each type's tolerance."""

from collections.abc import Callable
from itertools import product
from unittest import SkipTest

import numpy as np
import torch
from torch import Tensor

from zoo.config.entries import AttentionConfig, BackendConfig
from zoo.config.execution import Execution
from zoo.data import Example
from zoo.nn import AttentionKernel, AttentionOptions, Backend, Packed
from zoo.testing.bench import TOLERANCES, Bench, changes, require, require_close
from zoo.testing.parts import PlainBackend

# Tokens, inputs and outputs. Backends often have other code for a few rows.
_PRODUCTS = [(1, 64, 96), (5, 96, 64), (70, 64, 64), (300, 40, 24)]
_LENGTHS, _HEADS, _HEAD_SIZE = (140, 1, 9, 7, 133), 4, 16


def products_match(bench: Bench, config: BackendConfig) -> None:
    backend = _built(config)
    for (dtype, tolerance), (tokens, inputs, outputs) in product(TOLERANCES.items(), _PRODUCTS):
        shapes = (tokens, inputs), (outputs, inputs), (outputs,), (tokens, outputs)
        x, weight, bias, grad = (backend.to_device(torch.randn(shape).to(dtype)) for shape in shapes)
        products = backend.products(dtype)
        found = {
            "forward": products.forward(x, weight, bias),
            "forward without a bias": products.forward(x, weight, None),
            "input_grad": products.input_grad(grad, weight),
            "weight_grad": products.weight_grad(grad, x),
        }
        x, weight, bias, grad = (backend.to_host(tensor).double() for tensor in (x, weight, bias, grad))
        expected = dict(zip(found, (x @ weight.T + bias, x @ weight.T, grad @ weight, grad.T @ x), strict=True))
        require_close(found, expected, f"A product of {tokens} rows in {dtype} is wrong.", tolerance)


def attention_matches(bench: Bench, config: BackendConfig | AttentionConfig) -> None:
    backend, kernel = _kernel(config)
    for (dtype, tolerance), causal, plain in product(TOLERANCES.items(), (True, False), (True, False)):
        # Either the usual case, or shared key heads, a window and a few queries, as in a last block.
        options, key_heads = AttentionOptions(causal, 0.3, 0, None if plain else 5), _HEADS if plain else 2
        tokens = _tokens() if plain else _tokens().wanting([range(n // 2, n, 2) for n in _LENGTHS]).final
        q, grad = (tokens.narrow(each) for each in torch.randn(2, sum(_LENGTHS), _HEADS, _HEAD_SIZE).to(dtype))
        inputs = q, *torch.randn(2, sum(_LENGTHS), key_heads, _HEAD_SIZE).to(dtype), grad
        found = _both_passes(kernel, tokens.to(backend.device), options, *map(backend.to_device, inputs))
        expected = _both_passes(_by_definition, tokens, options, *(tensor.double() for tensor in inputs))
        what = f"causal={causal}" + ("" if plain else ", shared key heads, reach=5 and only some queries")
        require_close(found, expected, f"Attention in {dtype} with {what} is wrong.", tolerance)


def dropout_follows_the_seed(bench: Bench, config: BackendConfig | AttentionConfig) -> None:
    backend, kernel = _kernel(config)
    q, k = map(backend.to_device, torch.randn(2, sum(_LENGTHS), _HEADS, _HEAD_SIZE))

    def attend(seed: int) -> Tensor:
        """With values of one, each output is the sum of the probabilities that were kept."""
        torch.default_generator.manual_seed(seed)
        backend.seed(seed)
        return kernel(q, k, torch.ones_like(k), _tokens().to(backend.device), AttentionOptions(True, 0.1, 0.5))

    first, again, other = map(attend, (1, 1, 2))
    require(first.equal(again), "One seed gives different masks. Draw from torch, or from what Backend.seed seeds.")
    require(not first.equal(other), "options.dropout has no effect, or the masks ignore the seed.")
    require(abs(first.mean() - 1) < 0.1, "Dropout changes the mean. Divide what is kept by 1 - options.dropout.")


def trains_like_the_reference(bench: Bench, config: BackendConfig) -> None:
    _built(config)
    model = bench.host("next_token")
    expected = changes(bench.job(model), 2)
    for execution in (Execution(), Execution(name="phased")):
        found = changes(bench.job(model, backend=config, execution=execution), 2)
        require_close(found, expected, f"Under execution={execution.name} it trains differently.", 1e-3)


def _built(config: BackendConfig) -> Backend:
    if problem := config.missing():
        raise SkipTest(problem)
    return config.build()


def _kernel(config: BackendConfig | AttentionConfig) -> tuple[Backend, AttentionKernel]:
    backend = _built(config) if isinstance(config, BackendConfig) else PlainBackend()
    return backend, backend.attention() if isinstance(config, BackendConfig) else config.build(backend)


def _tokens() -> Packed:
    return Packed.of([Example(np.zeros(length, np.int32)) for length in _LENGTHS])


def _both_passes(
    kernel: Callable[..., Tensor], tokens: Packed, options: AttentionOptions, *tensors: Tensor
) -> dict[str, Tensor]:
    *inputs, grad = tensors
    output = kernel(*(tensor.requires_grad_() for tensor in inputs), tokens, options)
    grads = torch.autograd.grad(output, inputs, grad)
    return {"output": output.detach()} | {f"gradient of {name}": each for name, each in zip("qkv", grads, strict=True)}


def _by_definition(q: Tensor, k: Tensor, v: Tensor, tokens: Packed, options: AttentionOptions) -> Tensor:
    """Over all tokens at once, with none of the kernels' rectangles and masks."""
    rows = torch.arange(len(_LENGTHS)).repeat_interleave(torch.tensor(_LENGTHS))
    distance = tokens.narrow(tokens.positions)[:, None] - tokens.positions
    seen = (tokens.narrow(rows)[:, None] == rows) & (distance.abs() <= (options.reach or max(_LENGTHS)))
    k, v = (each.repeat_interleave(_HEADS // each.shape[1], 1) for each in (k, v))
    scores = torch.einsum("qnd,knd->nqk", q, k) * options.scale
    scores = scores.where(seen & (distance >= 0) if options.causal else seen, -torch.inf)
    return torch.einsum("nqk,knd->qnd", scores.softmax(-1), v)


KERNEL_CHECKS = [attention_matches, dropout_follows_the_seed]
BACKEND_CHECKS = [products_match, *KERNEL_CHECKS, trains_like_the_reference]
