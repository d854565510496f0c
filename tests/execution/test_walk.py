"""Dropout masks, and losses that span micro-batches."""

import pytest
import torch

import support
from support import assert_close, job, reference, rows_for, write_rows
from zoo.seeds import derive_seed


def test_dropout_masks_depend_on_seed_and_step_alone():
    reference("bert")

    def loss(seed, step):
        torch.rand(step + 3)
        ours = job("checkpoint=reference", f"data.train={write_rows()}", f"seed={seed}")
        return support.gradients(ours, step=step)[0]

    assert loss(0, 1) == loss(0, 1)
    assert len({loss(0, 1), loss(0, 2), loss(1, 1)}) == 3


def test_in_batch_negatives_span_micro_batches_with_dropout_on():
    reference("bert", "embed")
    rows = write_rows(rows_for("embed"))
    ours = job("checkpoint=reference", "head=embed", f"data.train={rows}", "execution.micro_batch_size=2")
    loss, _, grads = support.gradients(ours)

    def vectors(number, batch):
        x = batch.tokens.ids
        for stage in range(len(ours.model.stages) + 1):
            torch.manual_seed(derive_seed(0, "dropout", 1, number, stage))
            x = ours.model.run_stage(stage, x, batch.tokens)
        return ours.task.forward(ours.model.readout, x, batch).rows

    together = torch.cat([vectors(number, batch) for number, batch in enumerate(support.batches(ours))])
    whole = ours.task.joint_losses(together)["embed"] / len(together)
    [expected] = torch.autograd.grad(whole, ours.model.blocks[0].feed_forward.down.weight)
    assert loss == pytest.approx(whole.item())
    assert_close(grads["bert.encoder.layer.0.output.dense.weight"], expected, 1e-5)
