import itertools
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import TypeAdapter

from ol_jax.core.prices import NO_GROUP, NO_LIMIT
from ol_jax.data.prices import Price, PriceList
from ol_jax.errors import InputError, InputWarning
from tests import probes

CLINIC = PriceList(
    (
        Price("height", Decimal("2.5"), bundle="size"),
        Price("TSH", Decimal("22.78"), group="blood", discounted=Decimal("20.68"), delayed=True),
        Price("weight", Decimal("2.5"), bundle="size"),
        Price("T3", Decimal("11.41"), group="blood", discounted=Decimal(1)),
        Price("age", Decimal(1), required=True),
    )
)


def test_arrays_have_an_action_for_each_bundle_or_lone_feature():
    assert CLINIC.actions == (("height", "weight"), ("TSH",), ("T3",), ("age",))
    arrays = CLINIC.arrays()._asdict()
    assert {field: array.tolist() for field, array in arrays.items() if array is not None} == {
        "action_of": [0, 1, 0, 2, 3],
        "full": [250, 2278, 1141, 100],
        "discounted": [250, 2068, 100, 100],
        "group": [NO_GROUP, 0, 0, NO_GROUP],
        "required": [False, False, False, True],
    }


def test_the_total_is_that_of_the_dearest_order():
    prices = CLINIC.arrays()
    full, discounted, group = prices.full.tolist(), prices.discounted.tolist(), prices.group.tolist()

    def bill(order):
        return sum(
            discounted[action] if group[action] in [group[a] for a in order[:step]] else full[action]
            for step, action in enumerate(order)
        )

    assert CLINIC.total == CLINIC.money(max(map(bill, itertools.permutations(range(4))))) == 35.59
    assert CLINIC.without_discounts().total == 37.69


@pytest.mark.parametrize(
    ("budget", "units"),
    [
        (0.29, 29),
        (np.float32(22.78), 2278),
        (22.779, 2277),
        (Decimal(3), 300),
        (1e12, NO_LIMIT),
        (np.inf, NO_LIMIT),
    ],
)
def test_a_budget_is_rounded_down_from_its_spelling(budget, units):
    assert CLINIC.units(budget) == units


@pytest.mark.parametrize("budget", [-0.01, np.nan])
def test_an_impossible_budget_is_refused(budget):
    with pytest.raises(InputError, match="from 0 up"):
        CLINIC.units(budget)


def test_money_takes_arrays():
    assert CLINIC.money(CLINIC.arrays().full).tolist() == [2.5, 22.78, 11.41, 1]


@pytest.mark.filterwarnings("ignore::ol_jax.errors.InputWarning")
@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(st.lists(st.floats(0, 1e12), min_size=3, max_size=3))
def test_no_price_is_charged_below_its_cost_and_sums_fit_an_int32(costs):
    prices = PriceList.from_mapping("abc", dict(zip("abc", costs, strict=True)))
    charged = np.asarray(prices.arrays().full, np.int64)
    assert charged.sum() < NO_LIMIT // 2
    assert (prices.money(charged) >= costs).all()


def test_rounding_is_warned_of():
    with pytest.warns(InputWarning, match="'a' are rounded up"):
        assert PriceList.from_mapping("ab", {"a": 1e-9, "b": 1000}).arrays().full.tolist() == [1, 10**9]


def test_a_price_list_survives_json():
    adapter = TypeAdapter(PriceList)
    assert adapter.validate_json(adapter.dump_json(CLINIC)) == CLINIC


def test_describe_shows_the_terms_and_folds_equal_prices():
    assert CLINIC.describe()[:3] == [
        ("feature", "cost", "bundle", "group", "discounted", "required", "delayed"),
        ("height + weight", "2.50", "size", "", "", "", ""),
        ("TSH", "22.78", "", "blood", "20.68", "", "yes"),
    ]
    pixels = PriceList.flat([f"p{number}" for number in range(784)])
    assert pixels.describe() == [("feature", "cost"), ("p0 ... p783 (each of 784)", "1")]


def test_required_features_cost_what_they_do_in_the_order_bought():
    terms = {"group": {0: "A", 1: "A"}, "discounted": {0: 9, 1: 2}, "required": {0: True, 1: True}}
    prices = probes.price_list([10, 10], **terms)
    assert (prices.required, prices.total) == (12, 19)
