from decimal import Decimal

import pytest

from ol_jax.data.prices import Price, PriceList
from ol_jax.errors import InputError
from ol_jax.io.costs import read_prices

NAMES = ("age", "x ray")
CLEAN = "feature,cost\nage,0.5\nx ray,1250\n"

SAVED = {
    "clean": CLEAN,
    "other order and case": "Cost,Feature\n1250,X_Ray\n0.50,AGE\n",
    "european": "Price list\n\nfeature;cost\nage;0,50 €\nx ray;1.250,00 €\n",
    "dollars": 'feature,cost\nage,$0.50\nx ray,"$1,250"\n',
    "utf-16 with tabs": CLEAN.replace(",", "\t").encode("utf-16"),
    "blank options": "feature,cost,bundle,group,discounted,required\nage,0.5,,,,no\nx ray,1250,-,n/a,,\n",
    "no header": "age,$0.50\nx ray,$1250\n",
    "no header, other order": "0,5;age\n1250;x ray\n",
    "title but no header": "Prices,\nage,0.5\nx ray,1250\n",
    "json": '{"x ray": 1250, "age": 0.5}',
    "json with terms": '{"x ray": {"cost": 1250, "required": false}, "age": 0.5}',
    "json of rows": '[{"feature": "x ray", "cost": 1250}, {"feature": "age", "cost": 0.5}]',
    "remarks": "feature,cost,Notes,currency\nage,0.5,asked at the desk,EUR\nx ray,1250,,EUR\n",
    "other words, and units": "Test name,Price (net)\n,EUR\nage,0.5\nx ray,1250\n",
    "single quotes": "'feature','cost'\n'age','0.5'\n'x ray','1,250'\n",
}

REFUSED = {
    "no header for the options": ("age,1,b\nx ray,1,b\n", "needs a header"),
    "other header": ("test,minutes\nage,1\nx ray,2\n", "needs a header"),
    "no header, and a word": ("age,1\nx ray,free\n", "line 2, column 'cost': 'free'"),
    "unknown column": ("feature,cost,bundel\nage,1,a\nx ray,2,a\n", "'bundel'. Did you mean 'bundle'"),
    "a column of currencies": ("feature,cost,currency\nage,1,EUR\nx ray,2,USD\n", "'EUR', 'USD'"),
    "negative": (CLEAN.replace("0.5", "-1"), "line 2.*negative"),
    "blank": (CLEAN.replace("0.5", ""), "line 2, column 'cost': 'age' has no price"),
    "word": (CLEAN.replace("0.5", "free"), "line 2, column 'cost': 'free' is not a number"),
    "absent": ("feature,cost\nage,1\n", "no price for 'x ray'"),
    "twice": (CLEAN + "age,2\n", "line 4.*on line 2 too"),
    "misspelt": (CLEAN.replace("x ray", "xray"), "Did you mean 'x ray'"),
    "bare decimal commas": ("feature,cost\nage,0,5\nx ray,2,5\n", "line 2: 3 cells"),
    "unclear mark": ("feature;cost\nage;1\nx ray;1.250\n", "line 3.*unclear decimal mark"),
    "two currencies": ("feature,cost\nage,$1\nx ray,€2\n", "one currency"),
    "no discount": ("feature,cost,group\nage,1,g\nx ray,2,g\n", "group 'g' has no discount"),
    "no group": ("feature,cost,discounted\nage,1,\nx ray,2,1\n", "line 3.*no group"),
    "dearer discount": ("feature,cost,group,discounted\nage,1,g,1\nx ray,2,g,3\n", "line 3.*above its cost"),
    "group misspelt": ("feature,cost,group,discounted\nage,1,lab,0\nx ray,2,Lab,1\n", "may be one group"),
    "bundle conflict": ("feature,cost,bundle\nage,1,b\nx ray,2,b\n", "disagree on the terms"),
    "required": ("feature,cost,required\nage,1,maybe\nx ray,2,\n", "line 2.*neither yes nor no"),
    "json twice": ('{"age": 1, "x ray": 2, "age": 3}', "more than one price for 'age'"),
    "json null": ('{"age": null, "x ray": 2}', "price of 'age'"),
    "json list": ("[1, 2]", "one object"),
    "json cut": ('{"age": 1,', "line 1: this is not valid JSON"),
}

TURNEY = {
    "cost": "age:\t1.00\nx ray:7.27",
    "expense": "age:\t1.00,\t0.50\nx ray:\t7.27,\t5.17\n\n",
    "group": "A.\n\nage:\tA.\nx ray:\tA.\n",
    "delay": "age:\timmediate.\nx ray:\tdelayed.\n",
}


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_price_list_reads_as_the_clean_one(write, content):
    assert read_prices(write(content), NAMES) == PriceList.from_mapping(NAMES, {"age": 0.5, "x ray": 1250})


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_a_faulty_price_list_is_refused_with_the_cause(write, content, message):
    with pytest.raises(InputError, match=f"costs.csv.*{message}"):
        read_prices(write(content, "costs.csv"), NAMES)


@pytest.mark.parametrize("costs", [("4", "4.00"), ("4", ""), ("", "4")])
def test_a_bundle_has_one_price_on_any_or_all_of_its_rows(write, costs):
    content = "feature,cost,bundle,required\nage,{},visit,yes\nx ray,{},visit,\n".format(*costs)
    prices = read_prices(write(content), NAMES)
    assert (prices.actions, prices.total, prices.arrays().required.tolist()) == ((NAMES,), 4, [True])


@pytest.mark.parametrize("named", TURNEY)
def test_any_of_turneys_files_brings_its_siblings(write, named):
    paths = {suffix: write(content, f"tests.{suffix}") for suffix, content in TURNEY.items()}
    assert read_prices(paths[named], NAMES).entries == (
        Price("age", Decimal(1), group="A", discounted=Decimal("0.5")),
        Price("x ray", Decimal("7.27"), group="A", discounted=Decimal("5.17"), delayed=True),
    )


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"group": None}, "no group"),
        ({"expense": None}, "no discount"),
        ({"cost": None, "expense": None}, "gives no prices"),
        ({"cost": "age: 2\nx ray: 7.27"}, "Make them agree"),
        ({"cost": "age: 1\nx ray: 7,27"}, "line 2"),
        ({"delay": "xray: delayed."}, "Did you mean 'x ray'"),
    ],
)
def test_turneys_files_must_fit_together(write, changes, message):
    paths = [write(content, f"tests.{suffix}") for suffix, content in (TURNEY | changes).items() if content]
    with pytest.raises(InputError, match=message):
        read_prices(paths[0], NAMES)


def test_a_price_list_says_what_is_delayed_and_may_have_notes_but_no_other_column(write):
    with pytest.raises(InputError, match="unknown column 'lab'"):
        read_prices(write("feature,cost,delayed,lab\nage,1,,A\nx ray,2,yes,B\n"), NAMES)
    prices = read_prices(write("feature,cost,delayed,Notes\nage,1,,A\nx ray,2,yes,B\n"), NAMES)
    assert prices.entries == (Price("age", 1), Price("x ray", 2, delayed=True))
