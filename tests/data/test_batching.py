import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from zoo.data.batching import Sampler, micro_batches


@given(size=st.integers(1, 50), batch_size=st.integers(1, 9))
def test_each_epoch_holds_each_example_once_in_any_order_of_asking(size, batch_size):
    forwards, backwards = (Sampler(size, batch_size, 3, shuffle=True) for _ in range(2))
    steps = range(1, 2 * forwards.steps_per_epoch + 1)
    drawn = np.concatenate([forwards.indices(step) for step in steps]).tolist()
    assert sorted(drawn[:size]) == sorted(drawn[size:]) == list(range(size))
    assert size < 10 or drawn[:size] != drawn[size:]
    assert np.concatenate([backwards.indices(step) for step in reversed(steps)][::-1]).tolist() == drawn


@given(lengths=st.lists(st.integers(1, 90), min_size=1, max_size=30), rows=st.none() | st.integers(1, 5))
def test_micro_batches_cover_the_step_within_their_limit(lengths, rows):
    groups = micro_batches(lengths, rows, 64)
    assert sorted(np.concatenate(groups)) == list(range(len(lengths)))
    for group in groups:
        assert 0 < len(group) <= rows if rows else sum(lengths[index] for index in group[:-1]) <= 64
