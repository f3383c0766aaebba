import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from ol_jax.data.schema import NO_LABEL
from ol_jax.data.split import Part, split

HELD_OUT = [Part.VALIDATION, Part.TEST]


def test_the_seed_alone_decides_a_stratified_split():
    labels = np.repeat([0, 1, 2], [900, 80, 20])
    first, again, other = (split(labels, np.arange(1000), HELD_OUT, seed) for seed in (0, 0, 1))
    assert (first == again).all()
    assert (first != other).any()
    sizes = [np.bincount(first[labels == label]).tolist() for label in range(3)]
    assert sizes == [[630, 135, 135], [56, 12, 12], [14, 3, 3]]


@settings(max_examples=100, derandomize=True, database=None, deadline=None)
@given(st.lists(st.tuples(st.integers(NO_LABEL, 4), st.integers(0, 15)), min_size=1), st.integers(0, 9))
def test_groups_stay_whole_and_every_class_trains(rows, seed):
    labels, groups = np.array(rows).T
    parts = split(labels, groups, HELD_OUT, seed)
    labelled, used = labels != NO_LABEL, parts != Part.UNUSED
    assert used[labelled].all()
    assert set(labels[labelled]) <= set(labels[parts == Part.TRAIN])
    assert set(parts[~labelled]) <= {Part.TRAIN, Part.UNUSED}
    assert all(len(set(parts[used & (groups == group)])) == 1 for group in groups)
