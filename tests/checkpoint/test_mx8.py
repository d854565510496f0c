from math import floor, log2
from pathlib import Path

import ml_dtypes
import numpy as np
import pytest
import transformers

import zoo
from support import REGISTRY, edit_json, reference
from zoo.checkpoint import Checkpoint, LazyTensor, mx8
from zoo.checkpoint.sources import open_checkpoint
from zoo.config.format import Format

ELEMENTS = {"mx8-e4m3": (ml_dtypes.float8_e4m3fn, 8), "mx8-e3m4": (ml_dtypes.float8_e3m4, 3)}


def by_the_book(row, format):
    element, largest_exponent = ELEMENTS[format]
    largest = float(ml_dtypes.finfo(element).max)
    codes, scales, values = [], [], []
    for start in range(0, len(row), 32):
        block = row[start : start + 32].astype(np.float64)
        exponent = max(floor(log2(abs(block).max())) - largest_exponent, -127) if block.any() else -127
        elements = (block / 2.0**exponent).clip(-largest, largest).astype(np.float32).astype(element)
        codes += list(elements.view(np.uint8))
        scales.append(exponent + 127)
        values += list(elements.astype(np.float64) * 2.0**exponent)
    return codes, scales, values


@pytest.mark.parametrize("format", ELEMENTS)
@pytest.mark.parametrize("width", [1, 31, 32, 77])
def test_blocks_are_as_ml_dtypes_rounds_them(format, width):
    random = np.random.default_rng(width)
    matrix = (random.normal(size=(60, width)) * 2.0 ** random.integers(-140, 125, (60, 1))).astype(np.float32)
    matrix[0] = 0
    # Ties, their neighbours on both sides, and values that saturate.
    matrix[1:20] = random.integers(-511, 512, (19, width)) / 2.0 ** random.integers(0, 12, (19, width))
    matrix[20:39] = np.nextafter(matrix[1:20], random.choice([-1e9, 1e9], (19, width)).astype(np.float32))
    expected = [np.array(part) for part in zip(*(by_the_book(row, format) for row in matrix), strict=True)]
    for axis, turn in ((-1, np.asarray), (0, np.transpose)):
        codes, scales = mx8.encode(turn(matrix), format, axis)
        for actual, wanted in zip((codes, scales, mx8.decode(codes, scales, format, axis)), expected, strict=True):
            np.testing.assert_array_equal(turn(actual), wanted)


def test_the_stored_form_is_small_opens_in_zoo_and_not_in_transformers():
    reference("gpt2", "lm")
    source = open_checkpoint("reference", REGISTRY)
    name = "transformer.h.0.mlp.c_proj.weight"
    stored = mx8.compress(source, {name: ("mx8-e3m4", 0)})
    assert sum(stored.tensors[f"{name}.{part}"].nbytes for part in ("codes", "scales")) * 8 == 8.25 * 128 * 32
    REGISTRY.get(Format, "hf", "format").write(stored, Path("small"))

    back = open_checkpoint("small", REGISTRY)
    expected = [by_the_book(column, "mx8-e3m4")[2] for column in source.tensors[name].read().T]
    np.testing.assert_array_equal(back.tensors[name].read().T, expected)
    assert back.config == source.config
    assert zoo.load("small").generate("a", max_new_tokens=2)
    with pytest.raises(OSError, match="no file named"):
        transformers.AutoModelForCausalLM.from_pretrained("small")
    edit_json("small/config.json", quantization_config={"quant_method": "zoo-mx8", "tensors": {name: {"axis": 1}}})
    with pytest.raises(zoo.ZooError, match="do not fit"):
        open_checkpoint("small", REGISTRY)


def test_values_that_are_not_finite_are_refused():
    source = Checkpoint({}, {"w": LazyTensor.of(np.array([[1, np.inf]], np.float32))}, {})
    with pytest.raises(zoo.ZooError, match="w has values that are not finite"):
        mx8.compress(source, {"w": ("mx8-e4m3", -1)}).tensors["w.codes"].read()
