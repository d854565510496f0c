"""Cutting text and ids, and storing examples."""

from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from zoo.data import Dataset, Example, cutting, pieces, windows
from zoo.errors import ZooError


class Span(NamedTuple):
    ends: tuple
    scores: np.ndarray


@dataclass(frozen=True, slots=True)
class Nested:
    span: Span
    extra: object


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=4),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2) | st.integers(), inner, max_size=3),
    max_leaves=5,
)
SPANS = st.builds(
    Span, st.tuples(st.integers()), st.sampled_from([np.eye(2, dtype=np.float32), np.arange(0), np.float64(0.1)])
)


@st.composite
def examples(draw):
    ids = np.array(draw(st.lists(st.integers(0, 2**31 - 1), max_size=5)), np.int32)
    segments = draw(st.sampled_from([None, (ids % 2).astype(np.int8)]))
    target = draw(JSON | SPANS | st.builds(Nested, SPANS, JSON))
    return Example(ids, segments, target, draw(st.integers(0, 99)), draw(st.booleans()))


@given(st.lists(examples(), max_size=4))
def test_examples_come_back_as_they_went_in(given_examples):
    dataset = Dataset.of(given_examples, {})
    assert repr(list(dataset)) == repr(given_examples)
    assert dataset.lengths.tolist() == [len(example.ids) for example in given_examples]
    assert dataset.truncated == sum(example.truncated for example in given_examples)


def test_the_fingerprint_follows_the_examples_alone():
    def fingerprint(*rows, target=0, notes=None):
        return Dataset.of([Example(np.array(row), target=target) for row in rows], notes or {}).fingerprint

    assert fingerprint([1], [2, 3]) == fingerprint([1], [2, 3], notes={"source": "elsewhere"})
    others = fingerprint([1, 2], [3]), fingerprint([2, 3], [1]), fingerprint([1], [2, 3], target=1)
    assert len({fingerprint([1], [2, 3]), *others}) == 4


def test_a_target_that_would_need_pickle_is_refused():
    with pytest.raises(ZooError, match="builtins:range"):
        Dataset.of([Example(np.arange(2), target=[range(2)])], {})


@given(runs=st.lists(st.lists(st.integers(0, 99), max_size=9), max_size=6), width=st.integers(1, 7))
def test_windows_are_slices_of_the_runs_end_to_end(runs, width):
    whole = [token for run in runs for token in run]
    cut = windows((np.array(run, np.int32) for run in runs), width)
    assert [ids.tolist() for ids in cut] == [whole[start : start + width] for start in range(0, len(whole), width)]


def test_pieces_do_not_depend_on_how_the_text_was_read(monkeypatch):
    monkeypatch.setattr(cutting, "_USUAL", 3)
    monkeypatch.setattr(cutting, "_LONGEST", 8)

    @given(st.lists(st.text("ab .\n", max_size=20), max_size=6))
    def check(chunks):
        cut = list(pieces(chunks))
        assert cut == list(pieces(["".join(chunks)]))
        assert "".join(piece for piece, _ in cut) == "".join(chunks)
        assert all(len(piece) <= 8 for piece, _ in cut)
        assert all(a[-1] in "ab" and b[0] in " \n" for (a, _), (b, follows) in pairwise(cut) if follows)

    check()
