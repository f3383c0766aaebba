"""Tiny problems whose best policy is known."""

from dataclasses import replace
from decimal import Decimal
from functools import partial

import jax
import numpy as np
import pandas as pd

from ol_jax.data.dataset import Dataset
from ol_jax.data.prices import Price, PriceList
from ol_jax.data.scale import fit_scale
from ol_jax.data.schema import Feature, Rows, Schema, TableOptions
from ol_jax.methods.registry import METHODS as BUILT_IN
from ol_jax.training import fitting, runs
from ol_jax.training.config import Config
from ol_jax.training.driver import train
from ol_jax.training.fits import Fit
from ol_jax.training.programs import Group
from ol_jax.training.resolve import resolve, shape_of


def price_list(costs, **terms):
    """Features x0, x1, ... at `costs`. Each of `terms` maps a feature's number to that field of its price."""

    def price(number, cost):
        own = {name: values[number] for name, values in terms.items() if number in values}
        if "discounted" in own:
            own["discounted"] = Decimal(str(own["discounted"]))
        return Price(f"x{number}", Decimal(str(cost)), **own)

    return PriceList(tuple(price(number, cost) for number, cost in enumerate(costs)))


def dataset(cells, labels, prices=None):
    cells, labels = np.asarray(cells, np.float32), np.asarray(labels, np.int32)
    features = tuple(Feature(f"x{number}") for number in range(cells.shape[1]))
    schema = Schema(features, tuple(map(str, range(labels.max() + 1))), TableOptions(target="y"))
    rows = Rows(cells, labels, np.arange(1, len(cells) + 1).astype(str))
    train, validation = int(0.7 * len(rows)), int(0.85 * len(rows))
    parts = slice(train), slice(train, validation), slice(validation, None)
    return Dataset(schema, prices or PriceList.flat(schema.names), *map(rows.take, parts))


def signs(rng, *shape):
    return rng.choice([-1.0, 1.0], shape)


def hint(rng, truth, reliability):
    """Agrees with `truth` with probability `reliability`."""
    return truth * np.where(rng.random(len(truth)) < reliability, 1, -1)


def signpost(rows=2000, features=6):
    """x0 tells a little, and says whether x1 or x2 tells all."""
    rng = np.random.default_rng(0)
    cells, truth = signs(rng, rows, features), signs(rng, rows)
    cells[:, 0] = hint(rng, truth, 0.85)
    cells[np.arange(rows), np.where(cells[:, 0] > 0, 1, 2)] = truth
    return dataset(cells, truth > 0)


def bargain(rows=2000, features=6):
    """x0 and x1 both tell all, at 10 and at 1."""
    rng = np.random.default_rng(0)
    cells = signs(rng, rows, features)
    cells[:, 1] = cells[:, 0]
    return dataset(cells, cells[:, 0] > 0, price_list([10] + [1] * (features - 1)))


def parity(rows=3000, features=8, bits=3):
    """The first `bits` tell all together, and nothing apart. The last two are weak decoys."""
    rng = np.random.default_rng(0)
    cells = signs(rng, rows, features)
    truth = cells[:, :bits].prod(1)
    cells[:, -1], cells[:, -2] = hint(rng, truth, 0.65), hint(rng, truth, 0.65)
    return dataset(cells, truth > 0)


def dear_test(rows=3000, features=8):
    """x0 tells all at 20. The others tell a little at 1 each, which is more for the money."""
    rng = np.random.default_rng(0)
    truth = signs(rng, rows)
    cells = np.stack([truth] + [hint(rng, truth, 0.66) for _ in range(features - 1)], axis=1)
    return dataset(cells, truth > 0, price_list([20] + [1] * (features - 1)))


def discount(rows=3000, features=8):
    """x0 to x4 vote on the class: 10 for the first, then 1 each. x5, at 10, beats any one of them."""
    rng = np.random.default_rng(0)
    cells = signs(rng, rows, features)
    truth = np.sign(cells[:, :5].sum(1))
    cells[:, 5] = hint(rng, truth, 0.8)
    voters = range(5)
    prices = price_list(
        [10] * features, group=dict.fromkeys(voters, "A"), discounted=dict.fromkeys(voters, 1)
    )
    return dataset(cells, truth > 0, prices)


def clinic(rows=1500):
    """Every kind of price, a rare class and gaps. x0 is free, x1 required, x4 and x5 a bundle."""
    rng = np.random.default_rng(0)
    labels = rng.choice(3, rows, p=[0.6, 0.3, 0.1])
    cells = (
        rng.normal(size=(rows, 8))
        + np.array([[0] * 8, [0.3, 0.3, 1.5, 0, 1, 1, 0, 2], [0, 0.5, 0, 2, 1, -1, 0, -2]])[labels]
    )
    cells[rng.random(cells.shape) < 0.05] = np.nan
    prices = price_list(
        [0, 0.1, 2.2, 3.3, 4, 4, 1, 9.41],
        required={1: True},
        group={2: "blood", 3: "blood"},
        discounted={2: 1.1, 3: 0},
        bundle={4: "scan", 5: "scan"},
    )
    return dataset(cells, labels, prices)


QUICK = {
    "p_widths": (32, 16),
    "q_widths": (16, 16),
    "rounds": 30,
    "envs": 64,
    "updates": 15,
    "batch": 64,
    "masked": 64,
    "learning_rate": 5e-3,
    "target_rate": 0.05,
    "reward": "loss",
    "sparsity": 1e-3,
    "weight_decay": 0.05,
    "folds": 2,
    "checks": 3,
    "precision": "float32",
}


def method_with(settings):
    return next(method for method in BUILT_IN.values() if method.settings is type(settings))


def fit(data, settings):
    train([one := Fit(data, method_with(settings), settings)])
    return one.model


def begun(run, data, settings):
    """A run folder that is ready to be trained into."""
    run.path.mkdir(parents=True, exist_ok=True)
    runs.start(run, Config(), data, method_with(settings), settings)
    return run


def rounds(data, settings, *code):
    """The first stage of one learner, begun."""
    member = Fit(data, method_with(settings), settings, *code).members[0]
    (group := Group([member], 0, member.stages[0].steps, jax.devices())).start()
    return group


def learner(data, settings, *code):
    """The paper's pure learner, and its first state."""
    group = rounds(data, settings, *code)
    return group.stage.constants[0], group.state.learning


def quick(data, **overrides):
    """`tuned`, cut down to seconds."""
    return resolve("tuned", shape_of(data), QUICK | overrides)


def quick_paper(data, **overrides):
    small = {
        "p_widths": (32, 16),
        "q_widths": (32, 8),
        "samples": 50,
        "rounds": 60,
        "envs": 50,
        "updates": 30,
    }
    return resolve(
        "paper",
        shape_of(data),
        small | {"batch": 128, "learning_rate": 5e-3, "target_rate": 0.02} | overrides,
    )


QUICK_AUTO = {"network_width": 32, "first_rounds": 8, "later_rounds": 8, "trees": 30, "components": 4}
QUICK_AUTO |= {"policy_rounds": 0}
QUICK_PUBLISHED = {
    "gdfs": {"stages": 2},
    "dime": {"stages": 2},
    "sefa": {"samples": 8, "predict_samples": 8},
    "aaco": {"sets": 16, "max_rows": 300},
}


def published(method, data, **settings):
    small = {"width": 32, "epochs": 3, "learning_rate": 0.01}
    return fitting.fit(data, method, overrides=small | QUICK_PUBLISHED[method] | settings)


class _Methods(dict):
    """A flowchart stops with money left, so tests of every method pass it over. It is found by name."""

    def __missing__(self, name):
        small = {"flowchart": {"teacher": "mixture", "budget": 12}}[name]
        return lambda data, **settings: fitting.fit(data, name, overrides=small | settings)


METHODS = _Methods(
    {
        "auto": lambda data, **settings: fitting.fit(data, overrides=QUICK_AUTO | settings),
        "mixture": lambda data, **settings: fitting.fit(data, "mixture", overrides=settings),
        "opportunistic": lambda data, **settings: fit(data, quick(data, **settings)),
        "paper": lambda data, **settings: fit(data, quick_paper(data, rounds=20, **settings)),
        **{method: partial(published, method) for method in QUICK_PUBLISHED},
    }
)
"""A quick fit by each."""


def assert_same(trace, other, rows=slice(None), rounding=0):
    np.testing.assert_allclose(trace.probs, other.probs[rows], rtol=0, atol=rounding)
    for name in ("cost", "prediction"):
        np.testing.assert_array_equal(getattr(trace, name), getattr(other, name)[rows])
    np.testing.assert_array_equal(trace.purchases, other.purchases[rows, : trace.purchases.shape[1]])


def accuracy(trace, rows):
    return np.mean(trace.prediction == rows.labels)


def patients(rows=400, seed=0):
    """A frame with text labels, categories and gaps. 'lab' tells most, and 'shoe' nothing."""
    rng = np.random.default_rng(seed)
    ill = rng.random(rows) < 0.4
    frame = pd.DataFrame(
        {
            "age": rng.normal(50 + 8 * ill, 10).round(),
            "cough": np.where(rng.random(rows) < 0.3 + 0.4 * ill, "dry", "none"),
            "lab": np.where(rng.random(rows) < 0.05, np.nan, rng.normal(4 * ill).round(2)),
            "shoe": rng.integers(36, 46, rows),
        }
    )
    return frame, pd.Series(np.where(ill, "ill", "well"), name="outcome")


PATIENT_COSTS = {"age": 0, "cough": 1, "lab": 12.5, "shoe": 2}


def skewed(rows=2000, noise=0.2):
    """A number with a long tail. x0 tells most, x1 the rest, and the others nothing."""
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(rows, 5))
    values = np.exp(0.6 * (cells[:, 0] + cells[:, 1] / 2 + noise * rng.normal(size=rows))).astype(np.float32)
    data, scale = dataset(cells, np.zeros(rows)), fit_scale(values[: int(0.7 * rows)], "y")
    parts = (
        replace(part, labels=scale.labels(own := values[part.ids.astype(int) - 1]), values=own)
        for part in (data.train, data.validation, data.test)
    )
    schema = Schema(data.schema.features, scale.names, TableOptions(target="y", task="regression"), scale)
    return Dataset(schema, data.prices, *parts)
