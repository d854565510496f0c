"""What the tests of zoo.adapt share."""

import torch

import support


def settings(family, head, *more, base_head=None, **base):
    support.reference(family, base_head or head, **base)
    rows = support.write_rows(support.rows_for(head))
    return "checkpoint=reference", f"head={head}", f"data.train={rows}", f"data.eval={rows}", "model.dropout=0", *more


def randomised(*overrides):
    """A job in which all that trains is random."""
    job = support.job(*overrides)
    for number, weight in enumerate(job.executor.weights.values()):
        if weight.trains and weight.pieces:
            generator = torch.Generator().manual_seed(number)
            weight.write("master", torch.randn(weight.shape, generator=generator) / 5)
    return job
