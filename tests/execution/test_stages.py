"""The properties of stages and layers that other ways of executing a model rely on."""

import pytest
import torch
import torch.distributed as dist
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard

import support
from support import assert_close, job, reference, write_rows
from zoo.nn import FeedForward
from zoo.seeds import derive_seed
from zoo_plugins.backends.cpu.products import ONEDNN, widened


@pytest.mark.parametrize(("family", "head"), [("bert", "classify"), ("gpt2", "lm")])
def test_recomputing_stage_by_stage_gives_the_same_gradients_with_dropout_on(family, head):
    reference(family, head)
    settings = "checkpoint=reference", f"data.train={write_rows()}", "model.dropout=0.5"
    whole, staged = job(*settings), job(*settings)
    expected, actual = whole.executor, staged.executor
    [batch] = support.batches(whole)
    expected.backward([batch], 7)

    def run(stage, x):
        torch.manual_seed(derive_seed(0, "dropout", 7, 0, stage))
        if stage < len(staged.model.stages):
            return staged.model.run_stage(stage, x, batch.tokens)
        return staged.task.forward(staged.model.readout, staged.model.norm(x), batch).losses[head] / batch.counts[head]

    boundaries, grad = [batch.tokens.ids], None
    with torch.no_grad():
        for stage in range(len(staged.model.stages)):
            boundaries.append(run(stage, boundaries[-1]))
    for stage, x in reversed(list(enumerate(boundaries))):
        run(stage, x.requires_grad_(stage > 0)).backward(grad)
        grad = x.grad
    for name, weight in expected.weights.items():
        assert_close(actual.weights[name].grad.to_dense(), weight.grad.to_dense(), 1e-6)


def test_dropout_masks_depend_on_seed_and_step_alone():
    reference("bert")

    def loss(seed, step):
        torch.rand(step + 3)
        return support.gradients(job("checkpoint=reference", f"data.train={write_rows()}", f"seed={seed}"), step=step)[
            0
        ]

    assert loss(0, 1) == loss(0, 1)
    assert len({loss(0, 1), loss(0, 2), loss(1, 1)}) == 3


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="needs oneDNN")
@pytest.mark.parametrize(("dtype", "products"), [(torch.float32, ONEDNN), (torch.bfloat16, widened(ONEDNN))])
def test_the_fast_linear_layer_works_under_fsdp(dtype, products):
    torch.manual_seed(0)
    plain, sharded = (FeedForward(16, 24, "gelu", std=1, out_std=1) for _ in range(2))
    for parameter in plain.parameters():
        parameter.data.normal_(0, 0.3)
    sharded.load_state_dict(plain.state_dict())
    sharded.up.products = sharded.down.products = products
    x = torch.randn(5, 16)
    plain(x).sum().backward()

    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        mesh = dist.device_mesh.init_device_mesh("cpu", (1,))
        fully_shard(sharded, mesh=mesh, mp_policy=MixedPrecisionPolicy(dtype, torch.float32))
        sharded(x).sum().backward()
        for ours, theirs in zip(sharded.parameters(), plain.parameters(), strict=True):
            assert_close(ours.grad.full_tensor(), theirs.grad, 1e-5 if dtype == torch.float32 else 0.05)
    finally:
        dist.destroy_process_group()
