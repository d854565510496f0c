"""Adapters, compression and masks give the same gradients and updates however a run is executed."""

import pytest
import torch
from adapting import randomised, settings
from ranks import on_ranks

import support

PACKED = (
    "compression=[{format:mx8-e3m4,param_filter:['*k_proj*','*embed*']},{format:mx8-e4m3,param_filter:['*[on]_proj*']}]"
)
RUNS = {
    "lora": (
        "lora=[{r:2,target_names:[q_proj,v_proj,o_proj,up_proj,down_proj,lm_head]}]",
        "special_tokens={sep_token:so}",
    ),
    "masks": ("selective_grad.param_filter='*'", "optimizer=lamb", "optimizer.eps=1e-5"),
}
DISK = "execution=phased store=disk"


def two_steps(*overrides):
    job, found = randomised(*overrides), {}
    for step in (1, 2):
        gradient = job.executor.backward(support.batches(job), step)
        job.executor.update(job.optimizer, step, lr=1e-3, weight_decay=0.1, grad_divisor=1)
        found[f"step {step}"] = torch.tensor([*gradient.terms.values(), gradient.norm])
    snapshot = job.executor.snapshot
    snapshot.export(lambda: found.update({name: torch.tensor(t.read()) for name, t in snapshot.state().items()}))
    return found


def assert_same(run, modes, ranks, *more):
    # Two ranks cut o_proj's 32 columns inside a block, and down_proj's 64 between two.
    keys = *RUNS[run], PACKED, "execution.micro_batch_size=2", *more
    common = settings("llama", "sft", *keys, intermediate_size=64, tie_word_embeddings=True)
    expected = two_steps(*common)

    def run_all():
        for mode in modes:
            found = two_steps(
                *common, *(key if key.startswith("execution=") else f"execution.{key}" for key in mode.split())
            )
            torch.testing.assert_close(
                found,
                {name: expected[name] for name in found},
                atol=1e-4,
                rtol=1e-3,
                msg=lambda text, mode=mode: f"{mode}: {text}",
            )

    on_ranks(ranks, run_all) if ranks > 1 else run_all()


@pytest.mark.parametrize("run", RUNS)
def test_one_rank(run):
    assert_same(run, [f"{DISK} vocab_steps=3", "recompute=true"], 1)


@pytest.mark.parametrize("run", RUNS)
def test_two_ranks(run):
    modes = "data_parallel=2 shard=true shard_threshold=99", f"{DISK} tensor_parallel=2", "execution=pipeline"
    assert_same(run, modes, 2)


@pytest.mark.parametrize("mode", ["execution.vocab_steps=1", "execution.vocab_steps=3"])
def test_a_frozen_table_with_a_large_offset_survives_16_bits(mode):
    common = settings("gpt2", "lm", "lora.r=2", mode)
    model = support.reference("gpt2", "lm")
    offset = 40 * torch.randn(32, generator=torch.Generator().manual_seed(0))
    model.transformer.wte.weight.data += offset
    model.transformer.wpe.weight.data -= offset
    model.save_pretrained("reference")
    job = support.job(*common, "precision=bf16")
    expected = support.reference_loss(model, "lm", support.batches(job)).item()
    assert support.gradients(job)[0] == pytest.approx(expected, rel=2e-3)
