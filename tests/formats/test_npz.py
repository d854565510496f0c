import numpy as np
import pytest
from safetensors.numpy import load_file

from conversions import assert_reads_as, convert, opened
from support import reference
from zoo import ZooError


def test_numpy_opens_what_is_written():
    model = reference("bert", "classify")
    convert("reference", "a.npz", "--verify")
    with np.load("a.npz") as archive:
        for name, expected in load_file("reference/model.safetensors").items():
            np.testing.assert_array_equal(archive[name], expected, strict=True)
    assert_reads_as("a.npz", model, "classify")
    with pytest.raises(ZooError, match="type bfloat16, which numpy lacks"):
        convert("reference", "b.npz", "--dtype", "bf16")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_what_numpy_writes_is_read(save):
    matrix = np.arange(12.0).reshape(3, 4)
    arrays = {"plain": matrix, "columns": np.asfortranarray(matrix), "big": matrix.astype(">f4"), "scalar": np.int8(3)}
    save("a.npz", **arrays)
    for name, tensor in opened("a.npz").tensors.items():
        np.testing.assert_array_equal(tensor.read(), arrays[name])
    save("b.npz", pickled=np.array([{}]))
    with pytest.raises(ZooError, match=r"pickled\.npy .* holds object values"):
        opened("b.npz")
