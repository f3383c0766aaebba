import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from ol_jax.core.ranges import forecast
from ol_jax.data.scale import fit_scale, strata
from ol_jax.data.schema import NO_LABEL, TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.errors import InputError, InputWarning

REGRESSION = TableOptions(target="y", task="regression")


def table(values):
    return "x,y\n" + "".join(f"{number % 7 / 2},{value}\n" for number, value in enumerate(values))


def knowing_nothing(values):
    scale = fit_scale(values, "y")
    return forecast(scale.ranges, np.ones(len(scale.sizes)), np.array(scale.sizes) / len(values))


@given(
    st.lists(
        st.floats(width=32, allow_nan=False, allow_infinity=False) | st.just(0.0), min_size=2, max_size=200
    )
)
def test_every_range_holds_the_training_values_that_it_counts(values):
    values = np.float32([*values, 1, 2])
    scale = fit_scale(values, "y")
    assert tuple(np.bincount(scale.labels(values))) == scale.sizes
    assert len(set(scale.names)) == len(scale.sizes)
    assert np.isfinite([*scale.crowding, *knowing_nothing(values)]).all()


def test_the_classes_shares_give_the_mean_the_spread_and_the_quantiles():
    values = stats.lognorm(0.7).rvs(20_000, random_state=0).astype(np.float32)
    expected = values.mean(), values.std(), *np.quantile(values, [0.05, 0.95])
    np.testing.assert_allclose(knowing_nothing(values), expected, rtol=0.02)


def test_an_interval_covers_a_value_that_fills_half_the_column():
    values = np.maximum(np.random.default_rng(0).normal(size=2000), 0).astype(np.float32)
    assert knowing_nothing(values).low == 0


def test_both_tails_and_a_valley_are_rare():
    rng = np.random.default_rng(0)
    scale = fit_scale((rng.normal(size=5000) + rng.choice([-3, 3], 5000)).astype(np.float32), "y")
    assert scale.is_rare[scale.labels(np.float32([-6, -3, 0, 3, 6]))].tolist() == [
        True,
        False,
        True,
        False,
        True,
    ]


def test_ranges_come_from_training_rows_and_a_gap_is_no_label(write):
    with pytest.warns(InputWarning, match="no label"):
        data = load_dataset(
            str(write(table([*np.arange(200) / 8, ""]))), REGRESSION, test=write(table([999.5]), "t.csv")
        )
    assert data.schema.scale.highest == np.nanmax(data.train.values)
    assert (data.test.values.tolist(), data.test.labels.tolist()) == ([999.5], [len(data.schema.classes) - 1])
    assert np.sum(data.train.labels == NO_LABEL) == 1
    assert abs(data.validation.values.mean() - 12.5) < 0.5


def test_a_streamed_table_can_have_a_number_to_predict(write, monkeypatch):
    monkeypatch.setattr("ol_jax.data.chunks.HELD_TEXT", 1000)
    data = load_dataset(str(write(table(np.arange(12_000) / 8))), REGRESSION)
    assert data.store.sizes[:-1].tolist() == list(data.schema.scale.sizes)
    np.testing.assert_array_equal(data.test.values, (data.test.ids.astype(int) - 1) / 8)


@pytest.mark.parametrize(
    ("values", "options", "cause"),
    [
        (["ill", "well"] * 20, REGRESSION, "holds text"),
        ([3.5] * 40, REGRESSION, "only the value 3.5"),
        ([""] * 40, REGRESSION, "no row has a value"),
        ([*range(40), "12 kg"], REGRESSION, "line 42"),
        (np.arange(40) / 8, TableOptions(target="y"), "add --task regression"),
    ],
)
def test_a_target_that_does_not_suit_the_task_is_refused(write, values, options, cause):
    with pytest.raises(InputError, match=cause):
        load_dataset(str(write(table(values))), options)


def test_a_target_that_is_nearly_always_zero_is_still_crowded_there_and_split_evenly():
    values = np.maximum(np.random.default_rng(0).normal(-1.6, size=2000), 0).astype(np.float32)
    assert fit_scale(values, "y").crowding[0] > 5
    assert not set(strata(values)[values == 0]) & set(strata(values)[values > 0])
