"""The reference is transformers, on weights that are rounded here with ml_dtypes alone."""

from fnmatch import fnmatchcase

import ml_dtypes
import numpy as np
import pytest
import torch
from adapting import settings

import support
import zoo
from support import assert_close, run_eval, run_train
from zoo.execution.compressed import Compressed
from zoo.execution.store import Store

ELEMENTS = {"mx8-e4m3": (ml_dtypes.float8_e4m3fn, 8), "mx8-e3m4": (ml_dtypes.float8_e3m4, 3)}


def rounded(matrix, format):
    element, top = ELEMENTS[format]
    largest, blocks = float(ml_dtypes.finfo(element).max), []
    for block in matrix.double().split(32, 1):
        scale = 2 ** (block.abs().amax(1, keepdim=True).log2().floor() - top).clamp(min=-127)
        elements = (block / scale).clamp(-largest, largest).float().numpy().astype(element)
        blocks.append(torch.from_numpy(elements.astype(np.float64)) * scale)
    return torch.cat(blocks, 1).float()


def compressed_reference(family, head, filters):
    model = support.reference(family, head)
    for name, parameter in model.named_parameters():
        formats = [format for glob, format in filters.items() if fnmatchcase(name, glob) and parameter.ndim == 2]
        if formats:
            matrix = parameter.data.T if ".c_" in name else parameter.data
            matrix.copy_(rounded(matrix, formats[0]))
    records = ",".join(f"{{format:{format},param_filter:'{glob}'}}" for glob, format in filters.items())
    return model, f"compression=[{records}]"


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("format", ELEMENTS)
@pytest.mark.parametrize("width", [7, 64, 75])
def test_a_buffer_gives_the_rounded_values_bit_for_bit(format, dtype, width):
    generator = torch.Generator().manual_seed(0)
    matrix = torch.randn(300, width, generator=generator) * 2.0 ** torch.randint(
        -20, 4, (300, width), generator=generator
    )
    matrix[0] = 0
    buffer = Compressed([None] * 50 + [format] * 250, width, dtype, Store(support.config().backend.build()))
    buffer.write(matrix[:70], slice(0, 70))
    buffer.write(matrix[70:], slice(70, 400))
    assert buffer.read().equal(torch.cat([matrix[:50], rounded(matrix[50:], format)]).to(dtype))


@pytest.mark.parametrize(
    ("family", "filters"),
    [
        ("gpt2", {"*.c_proj.*": "mx8-e3m4", "*": "mx8-e4m3"}),
        ("llama", {"*k_proj*": "mx8-e4m3", "*[vn]_proj*": "mx8-e3m4"}),
    ],
)
def test_the_gradient_goes_straight_through(family, filters):
    model, compression = compressed_reference(family, "lm", filters)
    job = support.job(*settings(family, "lm", compression))
    loss, _, grads = support.gradients(job)
    expected = support.reference_loss(model, "lm", support.batches(job))
    expected.backward()
    assert loss == pytest.approx(expected.item(), rel=1e-5)
    assert_close(grads, support.reference_gradients(model))


def test_prediction_and_generation_are_compressed():
    model, compression = compressed_reference("llama", "classify", {"*": "mx8-e4m3"})
    job = support.job(*settings("llama", "classify", compression), trains=False)
    assert_close(support.logits(job), torch.cat([model(**support.inputs(e)).logits for e in support.examples(job)]))

    model, _ = compressed_reference("llama", "lm", {"*": "mx8-e4m3"})
    model.save_pretrained("rounded")
    loaded = (
        zoo.load("reference", precision="fp32", compression={"format": "mx8-e4m3", "param_filter": "*"}),
        zoo.load("rounded", precision="fp32", tokenizer="reference"),
        zoo.load("reference", precision="fp32"),
    )
    ours, expected, plain = (one.generate(support.TEXTS, max_new_tokens=12) for one in loaded)
    assert ours == expected != plain


def test_a_trained_model_evaluates_the_same_once_saved():
    compression = "compression={format:mx8-e4m3,param_filter:'*'}"
    result = run_train(*settings("gpt2", "lm", compression, "train.epochs=3", "optimizer.lr=0.01"))
    for more in (), (compression, "overwrite=true"):
        again = run_eval("checkpoint=out/model", "data.eval=rows.jsonl", *more)
        assert again.metrics == pytest.approx(result.metrics, rel=1e-6)


@pytest.mark.parametrize(("mode", "place"), [("default", "device"), ("phased", "remote")])
def test_a_value_takes_eight_and_a_quarter_bits(mode, place):
    common = settings("gpt2", "lm", f"execution={mode}", "compression={format:mx8-e3m4,param_filter:'*'}")
    job = support.job(*common, trains=False)
    expected = sum(p.numel() * (8.25 if p.ndim == 2 else 32) / 8 for p in job.model.parameters())
    job.load()
    assert getattr(job.placement, place)[0].bytes == expected
    assert all(p.untyped_storage().nbytes() == 4 for p in job.model.parameters() if p.ndim == 2)


def test_a_filter_that_matches_nothing_shows_names():
    with pytest.raises(zoo.ZooError, match=r"'\*.ln_1.\*' matches no matrix.*transformer.h.\*.attn.c_attn.weight"):
        support.job(*settings("gpt2", "lm", "compression={format:mx8-e4m3,param_filter:['*.mlp.*','*.ln_1.*']}"))
