"""Properties of lazy tensors and of the key tables' steps, each against plain numpy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.checkpoint import Key, KeyTable, LazyTensor, lazy, match_tensors

sizes = st.integers(1, 5)


@pytest.fixture(autouse=True, scope="module")
def small_pieces():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(lazy, "_PIECE", 7)
        yield


def numbered(shape, by_rows):
    array = np.arange(np.prod(shape), dtype=np.float32).reshape(shape)
    streamed = LazyTensor.by_rows(shape, array.dtype, lambda start, stop: array[start:stop])
    return array, streamed if by_rows else LazyTensor.of(array)


def assert_holds(tensor, expected):
    assert tensor.shape == expected.shape
    np.testing.assert_array_equal(tensor.read(), expected)
    np.testing.assert_array_equal(np.concatenate(list(tensor.pieces())), expected)


@given(
    st.lists(sizes, min_size=1, max_size=3), sizes, st.lists(sizes, max_size=1), st.booleans(), st.booleans(), st.data()
)
def test_a_key_stores_what_it_says_and_loads_it_back(shares, half, columns, transposed, by_rows, data):
    interleaved = data.draw(st.integers(0, len(shares)))
    names = tuple(f"part{index}" for index in range(len(shares)))
    key = Key("module", names, transposed, shares=tuple(shares), interleaved=(2 * half,) * interleaved)
    array, tensor = numbered((2 * half * sum(shares), *columns), by_rows)
    stored = key.store(tensor)
    for index, part in enumerate(np.split(array, 2 * half * np.cumsum(shares)[:-1])):
        order = [
            2 * half * head + j + side * half for head in range(shares[index]) for j in range(half) for side in (0, 1)
        ]
        part = part[order] if index < interleaved else part
        assert_holds(stored[index], part.T if transposed else part)
    assert_holds(key.load(stored), array)


@given(st.integers(1, 40), sizes, st.booleans(), st.data())
def test_any_split_joins_again(rows, columns, by_rows, data):
    array, tensor = numbered((rows, columns), by_rows)
    cuts = sorted(data.draw(st.lists(st.integers(0, rows), max_size=4)))
    assert_holds(LazyTensor.join(tensor.split(np.diff([0, *cuts, rows]).tolist())), array)
    assert_holds(tensor.transposed().map(np.negative, array.dtype), -array.T)


@given(
    st.sets(st.integers(0, 120), min_size=1, max_size=4),
    st.sampled_from(
        [("net.", "net."), ("net.", ""), ("net.", "model.net."), ("net.", "net.module."), (".weight", ".gamma")]
    ),
    st.randoms(),
)
def test_every_naming_of_a_checkpoint_loads_the_same_parameters(layers, renaming, random):
    keys = [Key("blocks.{n}.mix", ("net.layer.{n}.a", "net.layer.{n}.b"), transposed=True), Key("words", "net.table")]
    table = KeyTable("net.", keys, aliases={".gamma": ".weight"})
    names = [f"blocks.{n}.mix.weight" for n in sorted(layers)] + ["words.weight"]
    parameters = {name: numbered((4, 3), False)[0] + 100 * index for index, name in enumerate(names)}
    stored = table.store({name: LazyTensor.of(array) for name, array in parameters.items()})
    assert [name for name in stored if not table.is_transposed(name)] == ["net.table.weight"]
    foreign = {name.replace(*renaming): stored[name] for name in random.sample(list(stored), len(stored))}
    found = match_tensors(table, foreign, dict.fromkeys(names, (4, 3)), same_head=True)
    for name, array in parameters.items():
        assert_holds(found.loaded[name], array)
