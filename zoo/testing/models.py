"""What every family has to do, whatever it is made of."""

from collections.abc import Sequence
from dataclasses import replace
from unittest import SkipTest

import numpy as np
import torch
from torch import Tensor

from zoo.config.adapt import Lora
from zoo.config.entries import AttentionConfig
from zoo.config.execution import Execution
from zoo.config.model import ModelConfig
from zoo.config.precision import Precision
from zoo.data import Example
from zoo.nn import Packed
from zoo.nn.cache import Cache
from zoo.registry import BUILT_IN
from zoo.run.job import Job
from zoo.testing.bench import TOLERANCES, Bench, changes, require, require_close, weights_of


def first_values_are_set(bench: Bench, config: ModelConfig) -> None:
    for head in bench.heads(config):
        model = bench.fresh(config, head).model.to_empty(device="cpu").requires_grad_(False)
        for path, module in model.named_modules():
            own = dict(module.named_parameters(path, recurse=False))
            for parameter in own.values():
                parameter.fill_(torch.nan)
            if own:
                module.reset_parameters()
            for name, parameter in own.items():
                require(parameter.isfinite().all(), f"{type(module).__name__}.reset_parameters does not set {name}.")


def rows_are_independent(bench: Bench, config: ModelConfig) -> None:
    job, rows = bench.job(config), _rows(config)
    alone = torch.cat([_states(job, _packed([row])) for row in rows])
    _same_states(_states(job, _packed(rows)), alone, "A row's result depends on the rows that it is packed with.")


def wanted_tokens_match(bench: Bench, config: ModelConfig) -> None:
    job, rows = bench.job(config), _rows(config)
    some = _packed(rows).wanting([range(0, len(row), 3) for row in rows])
    cause = "The last block gives other states when a head wants only some tokens. See Stage.narrows."
    _same_states(_states(job, some), _states(job, _packed(rows))[torch.tensor(some.wanted)], cause)


def is_causal(bench: Bench, config: ModelConfig) -> None:
    if not config.causal:
        require("next_token" not in config.architectures, "A family that predicts the next token has to be causal.")
        raise SkipTest("an encoder")
    job, row = bench.job(config), _rows(config)[0]
    half = len(row) // 2
    other = np.concatenate([row[:half], row[half:][::-1] // 2])
    first, second = (_states(job, _packed([ids]))[:half] for ids in (row, other))
    _same_states(first, second, "A token's state depends on later tokens.")


def cached_equals_uncached(bench: Bench, config: ModelConfig) -> None:
    if "next_token" not in config.architectures:
        raise SkipTest("it does not generate")
    job, rows, count = bench.job(config), _rows(config)[:3], 3
    cache = Cache(len(rows[0]))
    _states(job, replace(_packed([row[:-count] for row in rows]).wanting_pooled("last"), cache=cache))
    whole = _packed(rows)
    expected = _states(job, whole)
    for left in reversed(range(count)):
        tokens = torch.from_numpy(whole.lasts - left)
        step = Packed(whole.ids[tokens], whole.positions[tokens], whole.segments[tokens], np.ones(len(rows), np.int64))
        cause = "One token at a time gives other states. Use batch.positions, and mix tokens only in Attention."
        _same_states(_states(job, replace(step, cache=cache)), expected[tokens], cause)


def kernels_agree(bench: Bench, config: ModelConfig) -> None:
    """The built-in kernels, and those of the same distribution."""
    expected = changes(bench.job(config))
    for entry in bench.registry.entries(AttentionConfig):
        kernel = entry.record
        if kernel.name != "default" and entry.package in (BUILT_IN, bench.plugin.package):
            found = changes(bench.job(config, attention_kernel=kernel))
            require_close(found, expected, f"attention_kernel={kernel.name} trains differently from the default.")


def bf16_is_near_fp32(bench: Bench, config: ModelConfig) -> None:
    tokens = _packed(_rows(config))
    short, full = bench.job(config, precision=Precision(name="bf16")), bench.job(config)
    cause = "precision=bf16 is far from fp32."
    _same_states(_states(short, tokens), _states(full, tokens), cause, TOLERANCES[torch.bfloat16])


def phased_equals_default(bench: Bench, config: ModelConfig) -> None:
    phased = bench.job(config, dropout=0.2, execution=Execution(name="phased", micro_batch_size=3))
    cause = "execution=phased trains differently. A stage must keep nothing between calls, and draw only from torch."
    require_close(changes(phased, 2), changes(bench.job(config, dropout=0.2), 2), cause)


def lora_merges(bench: Bench, config: ModelConfig) -> None:
    job, tokens = bench.job(config, lora=Lora(r=4, alpha=2)), _packed(_rows(config))
    cause = "The merged model differs from the adapted one. Call a Linear, and never read its weight."
    _same_states(_states(bench.reopened(job), tokens), _states(job, tokens), cause)


def saves_and_loads_exactly(bench: Bench, config: ModelConfig) -> None:
    tokens = _packed(_rows(config))
    for head in bench.heads(config):
        job = bench.job(config, head)
        loaded = bench.reopened(job)
        require_close(weights_of(loaded), weights_of(job), f"With head={head.name}, the key table loses weights.", 0)
        cause = "The loaded model computes something else. Every setting that matters has to be in stored_as."
        _same_states(_states(loaded, tokens), _states(job, tokens), cause, 0)


def _rows(config: ModelConfig) -> list[np.ndarray]:
    random = np.random.default_rng(0)
    return [random.integers(config.vocab_size, size=min(n, config.context_length)) for n in (41, 7, 36, 1, 12)]


def _packed(rows: Sequence[np.ndarray]) -> Packed:
    return Packed.of([Example(row) for row in rows])


@torch.no_grad()
def _states(job: Job, tokens: Packed) -> Tensor:
    """What a head would get."""
    job.executor.discard()  # Loads the weights.
    model, x = job.model.eval(), tokens.ids
    for index in range(len(model.stages) + 1):
        x = model.run_stage(index, x, tokens)
    return x


def _same_states(actual: Tensor, expected: Tensor, cause: str, tolerance: float = TOLERANCES[torch.float32]) -> None:
    require_close({"states": actual}, {"states": expected}, cause, tolerance)


CHECKS = [
    first_values_are_set,
    rows_are_independent,
    wanted_tokens_match,
    is_causal,
    cached_equals_uncached,
    kernels_agree,
    bf16_is_near_fp32,
    phased_equals_default,
    lora_merges,
    saves_and_loads_exactly,
]
