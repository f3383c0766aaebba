"""On heart, every way of running one trained model buys the same features."""

import pandas as pd
import pytest

from ol_jax import load
from ol_jax.data.schema import Rows
from ol_jax.datasets.loading import load_dataset
from ol_jax.storage.folder import RunFolder
from ol_jax.training import runs
from tests import probes
from tests.probes import fit


def enough(state, probs):
    return (state.spent > 2000) | (probs.max() > 0.85)


@pytest.fixture(scope="module")
def heart(data_dir, tmp_path_factory):
    data, run = load_dataset("heart", data_dir=data_dir), RunFolder(tmp_path_factory.mktemp("heart"))
    runs.save(run, fit(data, probes.quick(data, rounds=10)), data, "tuned")
    return run.path, Rows.concatenate([data.validation, data.test])


@pytest.mark.parametrize(
    "limits",
    [
        {"budget": 130},
        {"confidence": 0.85},
        {"mean_cost": 40},
        {"error_costs": [[0, 500], [2000, 0]]},
        {"min_recall": 0.7},
        {"stop": enough},
    ],
    ids=lambda limits: next(iter(limits)),
)
def test_predict_a_case_acquire_and_onnx_agree(heart, driver, limits):
    path, rows = heart
    limits = dict(limits)
    model = load(path, stop=limits.pop("stop", None))
    if "min_recall" in limits:
        limits["min_recall"] = {model.classes_[1]: limits["min_recall"]}
    features = model.model_.schema.features
    values = {
        id: {feature.name: feature.spelled(cell) for feature, cell in zip(features, cells, strict=True)}
        for id, cells in zip(rows.ids.tolist(), rows.cells, strict=True)
    }
    predicted = model.trace(pd.DataFrame.from_dict(values, "index"), ids=rows.ids, **limits)
    assert len(set(map(tuple, predicted.acquired))) > 1
    assert 0 < predicted.cost.mean() < 0.99 * model.model_.prices.total

    acquired = model.acquire(values, lambda name, ids: [values[id][name] for id in ids], **limits)
    pd.testing.assert_frame_equal(acquired, predicted, atol=1e-5)
    onnx = driver(model._point(**limits))
    for id, expected in predicted.iterrows():
        case, asked = model.start(id=id, **limits), []
        while (name := case.next()) is not None:
            case.observe(name, values[id][name])
        assert [case.acquired, case.prediction, case.cost] == expected[
            ["acquired", "prediction", "cost"]
        ].tolist()
        label, _, cost = onnx["run"](
            lambda name: asked.append(name) or values[id][name],  # noqa: B023
            least_worth=onnx["least_worth"](id),
        )
        assert (asked, label, cost) == (case.acquired, str(case.prediction), pytest.approx(case.cost))
