import pytest
import torch
from adapting import settings

import support
import zoo
from zoo.adapt.filters import outliers
from zoo.checkpoint import LazyTensor

STEPS = "train.max_steps=3", "optimizer.lr=0.01", "optimizer.weight_decay=0.5"


def expected_mask(name, weight):
    matrix = (weight.T if ".c_" in name else weight).numpy()
    mask = torch.from_numpy(abs(matrix) >= 2.25 * abs(matrix).std(0, ddof=1))
    return mask.T if ".c_" in name else mask


def test_outliers():
    weight = torch.tensor([[1, -2, 0.1], [3, 0.5, 0.1], [-0.2, 8, 0.1], [0.4, 1, 0.1]])
    assert outliers(weight).tolist() == [[0, 0, 1], [1, 0, 1], [0, 1, 1], [0, 0, 1]]
    assert outliers(weight[:1]).all()
    normal = torch.randn(1000, 100, generator=torch.Generator().manual_seed(0))
    assert outliers(normal).float().mean() == pytest.approx(0.175, abs=0.005)


@pytest.mark.parametrize(
    ("family", "glob", "word", "optimizer"),
    [
        ("gpt2", "null", ".c_", "adamw"),
        ("llama", "'*.k_proj.*'", "k_proj", "lamb"),
        ("llama", "'*embed*'", "embed", "sgd"),
    ],
)
def test_masked_entries_keep_their_bits_and_the_rest_train(family, glob, word, optimizer):
    support.run_train(*settings(family, "lm", f"selective_grad.param_filter={glob}", f"optimizer={optimizer}", *STEPS))
    before, after = support.weights("reference"), support.weights()
    for name, weight in before.items():
        changed = after[name] != weight
        if weight.ndim == 2:
            assert changed.equal(expected_mask(name, weight)) if word in name else changed.all(), name


def test_clipping_sees_the_masked_gradient():
    common = settings("gpt2", "lm")
    grads, weights = support.gradients(support.job(*common))[2], support.weights("reference")
    masks = {name: expected_mask(name, w) if ".c_" in name and w.ndim == 2 else 1 for name, w in weights.items()}
    expected = torch.cat([(grad * masks[name]).flatten() for name, grad in grads.items()]).norm().item()
    job = support.job(*common, "selective_grad.init_method=outlier")
    assert support.gradients(job)[1] == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("source", ["checkpoint=reference", "checkpoint=null model=gpt2-tiny"])
def test_the_mask_survives_a_resume(source):
    def step(job, number):
        job.executor.backward(support.batches(job), number)
        job.executor.update(job.optimizer, number, lr=0.1, weight_decay=0.5, grad_divisor=1)
        return {name: tensor.read().copy() for name, tensor in job.executor.snapshot.state().items()}

    common = settings("gpt2", "lm", "selective_grad.init_method=outlier", *source.split())
    straight, resumed = support.job(*common), support.job(*common)
    resumed.load({name: LazyTensor.of(value) for name, value in step(straight, 1).items()})
    support.assert_close(step(resumed, 2), step(straight, 2), 0)


def test_a_filter_must_match_something_that_trains():
    with pytest.raises(zoo.ZooError, match=r"matches no trained tensor.*c_attn.lora_A.weight"):
        support.job(*settings("gpt2", "lm", "lora.r=2", "selective_grad.param_filter='*.c_fc.weight'"))
