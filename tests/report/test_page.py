"""The page, as a browser shows it."""

import json
from dataclasses import replace

import numpy as np
import pytest

from ol_jax.cli import main
from ol_jax.cli.train import _report
from ol_jax.evaluation.baselines import Baseline
from ol_jax.evaluation.comparison import Comparison, Traces
from ol_jax.evaluation.study import LEARNED, Detail, Study, run_study
from ol_jax.inference.trace import Trace
from ol_jax.limits import Limits
from ol_jax.report import cases
from ol_jax.report.page import write_page, write_report
from tests import probes
from tests.probes import fit

FIGURES = ("tiles", "curve", "policies", "spending", "timing", "calibration", "confusion", "case-steps")


def cells(page, figure):
    """The text of a table's body."""
    return page.locator(f"#{figure} tbody tr").evaluate_all(
        "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    )


def tiles(page):
    titles, values = (page.locator(f"#tiles {part}").all_text_contents() for part in ("dt", "dt + dd"))
    return dict(zip(titles, values, strict=True))


def spelled(score):
    return f"{100 * score.value:.1f}% {100 * score.low:.1f}\N{EN DASH}{100 * score.high:.1f}"


def ol_jax(*arguments):
    with pytest.raises(SystemExit) as stopped:
        main([*map(str, arguments)])
    return stopped.value.code


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 700})
    return page.evaluate("document.documentElement.scrollWidth") <= 360


def test_the_keyboard_drives_every_figure_and_the_numbers_are_the_evaluations(marked_up, visit, tmp_path):
    model, data = marked_up
    study = run_study(model, data, data.test, [0.1, 3, 8, 30], [5])
    write_page(study, tmp_path / "page.html", "clinic", cases=True)
    page, evaluation, seen = visit(tmp_path / "page.html"), study.evaluation, []
    for key in ("Tab", "Tab", "Home"):
        page.keyboard.press(key)
    points = (curve.points for curve in evaluation.by_budget)
    for own, rival, _, trace in zip(*points, study.traces[LEARNED].by_budget, strict=True):
        assert float(page.text_content("#limit")) == own.limit
        assert tiles(page) == {
            "AUROC": f"{100 * own.auroc.value:.1f}%",
            "Mean spend": f"{own.mean_cost:.2f}",
            "Balanced accuracy": f"{100 * own.balanced_accuracy.value:.1f}%",
            "Calibration error": f"{own.calibration_error:.3f}",
        }
        learned, at_random, fixed, cheapest = cells(page, "policies")
        assert [learned[1], at_random[1]] == [spelled(each.auroc) for each in (own, rival)]
        assert at_random[3].startswith("ahead") == (rival.learned_lead.low > 0)
        assert (fixed[0], cheapest[0]) == ("Fixed order", "Cheapest first")
        assert cells(page, "metrics")[1][1:] == [f"{value:.3f}" for value in rival.metrics.values()]
        for truth, (name, *counts, recall) in enumerate(cells(page, "confusion")):
            given = np.bincount(trace.prediction[data.test.labels == truth], minlength=3)
            assert [int(count.replace("·", "0")) for count in counts] == given.tolist()
            assert recall == spelled(own.recall[name])
        *parts, total = (float(row[-1]) for row in cells(page, "spending"))
        assert sum(parts) == pytest.approx(total, abs=0.04)
        assert [int(row[-1]) for row in cells(page, "bins")] == [each.rows for each in own.reliability]
        seen.append([page.inner_html(f"#{figure}") for figure in FIGURES])
        page.keyboard.press("ArrowRight")
    assert all(len(set(looks)) == len(seen) for looks in zip(*seen, strict=True))

    page.click("#curve", position={"x": 1, "y": 100})
    assert page.text_content("#limit") == "0.1"

    page.get_by_role("radio", name="Mean cost").check()
    assert tiles(page)["Mean spend"] == f"{evaluation.by_mean_cost[0].points[0].mean_cost:.2f}"
    row = data.test.ids.tolist().index(page.text_content("#case-title bdi"))
    paid = sum(float(step[2]) for step in cells(page, "case-steps") if step[2])
    assert paid == pytest.approx(study.traces[LEARNED].by_mean_cost[0].cost[row])


def test_train_writes_a_page_on_which_markup_stays_text(run, marked_up, visit, monkeypatch):
    monkeypatch.setattr("ol_jax.report.plots.plot_evaluation", lambda *arguments: None)
    model, data = marked_up
    _report(run, data, Limits())
    page = visit(run.report_file)
    page.locator("#slider").press("End")
    text = page.locator("#case-list input").evaluate_all(
        "cases => cases.map(each => (each.click(), document.querySelector('main').innerText)).join()"
    )
    assert all(name in text for name in (*model.schema.names, *model.schema.classes, "<i>scan", "<u>"))
    assert any(category in text for category in model.schema.features[6].categories)
    assert "real test rows" in text
    assert page.text_content("h1") == run.path.name
    assert page.title().startswith(run.path.name)
    assert page.locator("script").count() == 2
    markup = "img:not(#flowchart), b, i, u, body style, [onclick], [onload], [onerror]"
    assert page.locator(markup).count() == 0
    assert "default-src 'none'" in page.get_attribute("meta[http-equiv]", "content")
    assert fits_a_phone(page)

    light = page.evaluate("getComputedStyle(document.body).backgroundColor")
    page.emulate_media(color_scheme="dark")
    assert page.evaluate("getComputedStyle(document.body).backgroundColor") != light


@pytest.mark.parametrize(
    ("balance", "classes", "headline"),
    [("none", 2, "Accuracy"), ("none", 3, "AUROC"), ("weights", 3, "Balanced accuracy")],
)
def test_the_headline_suits_the_task(model, clinic, visit, tmp_path, balance, classes, headline):
    """The clinic's third class is rare."""
    clinic = replace(clinic, test=clinic.test.take(np.flatnonzero(clinic.test.labels < classes)))
    trained = replace(model, settings=replace(model.settings, balance=balance))
    write_report(trained, clinic, tmp_path / "page.html")
    page = visit(tmp_path / "page.html")
    title, value = next(iter(tiles(page).items()))
    assert title == headline
    assert cells(page, "policies")[0][1].startswith(value)


def test_baselines_rewrite_the_runs_page_only_for_its_own_prices_and_limits(
    run, visit, tmp_path, monkeypatch
):
    def quick(comparison):
        return Traces([comparison.model.run(comparison.rows.cells, budget=1)] * len(comparison.budgets), [])

    monkeypatch.setattr(
        "ol_jax.research.baselines.registry.DEFAULT_BASELINES", {"cegb": Baseline("CEGB", quick)}
    )
    monkeypatch.setattr("ol_jax.report.plots.plot_evaluation", lambda *arguments: None)
    classes = run.manifest.schema.classes
    costs = {truth: {other: 50 for other in classes if other != truth} for truth in classes}
    (tmp_path / "errors.json").write_text(json.dumps(costs))
    command = ("evaluate", run.path, "--baselines", "--budget=8")
    priced = f"--error-costs={tmp_path}/errors.json"

    assert ol_jax(*command, "--report", tmp_path / "errors.json") == 2
    assert ol_jax("evaluate", run.path, "--cases") == 2
    assert ol_jax(*command, priced, "--report", tmp_path / "priced.html") == 0
    assert ol_jax(*command, priced) == 0
    assert ol_jax(*command) == 0
    assert not run.report_file.exists()
    page = visit(tmp_path / "priced.html")
    assert "Mean cost of errors" in tiles(page)
    assert page.is_visible("#chosen")
    assert not page.is_visible("#cases-section")

    assert ol_jax("evaluate", run.path, "--baselines") == 0
    assert "CEGB" in [row[0] for row in cells(visit(run.report_file), "policies")]


def test_a_long_case_is_cut_short_and_still_adds_up(model, clinic, visit, tmp_path, monkeypatch):
    monkeypatch.setattr(cases, "MAX_STEPS", 2)
    study = run_study(model, clinic, clinic.test.take([0]), [30])
    write_page(study, tmp_path / "page.html", "one row", cases=True)
    steps = [step for step in cells(visit(tmp_path / "page.html"), "case-steps") if step[2]]
    assert [len(steps), steps[-1][0]] == [3, "4 more"]
    assert sum(float(step[2]) for step in steps) == pytest.approx(study.traces[LEARNED].by_budget[0].cost[0])


def test_many_classes_and_no_purchases_make_a_small_page(model, clinic, visit, tmp_path):
    rng, names = np.random.default_rng(0), tuple(f"{number} {'long ' * 40}" for number in range(150))
    rows = replace(clinic.train, labels=np.arange(len(clinic.train)) % len(names))
    probs = rng.dirichlet(np.ones(len(names)), len(rows))
    nothing = np.zeros((len(rows), 0), int)
    trace = Trace(nothing, np.zeros(len(rows)), probs, probs.argmax(1), nothing)
    policies = dict.fromkeys((LEARNED, "fixed order", "cheapest first"), Traces([trace] * 16, []))
    many = replace(model, schema=replace(model.schema, classes=names))
    details = {"budget": tuple(Detail(limit, {}, (), (), (), None) for limit in range(16))}
    study = Study(Comparison(many, clinic, rows, range(16)), policies, details=details)
    write_page(study, tmp_path / "page.html", "many")
    page = visit(tmp_path / "page.html")
    assert (tmp_path / "page.html").stat().st_size < 250_000
    assert "100 of 150 classes" in page.text_content("#confusion-note")
    assert "Nothing is bought" in page.text_content("#spending")
    assert fits_a_phone(page)


def test_each_class_has_its_precision_and_pr_auc(model, clinic, visit, tmp_path):
    study = run_study(model, clinic, clinic.test, [clinic.prices.total])
    write_page(study, path := tmp_path / "page.html", "Classes")
    page, point = visit(path), study.evaluation.by_budget[0].points[0]
    expected = [[spelled(point.precision[name]), f"{point.pr_auc[name]:.3f}"] for name in point.recall]
    assert [row[3:5] for row in cells(page, "classes")] == expected
    shares = clinic.test.class_sizes(3) / len(clinic.test)
    assert [row[6] for row in cells(page, "classes")] == [f"{share:.1%}" for share in shares]
    assert page.locator("#warning").text_content() == study.evaluation.warning


def test_a_number_is_shown_with_its_errors_and_intervals(visit, tmp_path):
    data = probes.skewed()
    study = run_study(fit(data, probes.quick(data, folds=1)), data, data.test, [0, 2])
    write_page(study, path := tmp_path / "page.html", "Numbers", cases=True)
    page, point = visit(path), study.evaluation.by_budget[0].points[1]
    assert tiles(page)["R²"] == f"{100 * point.r2.value:.1f}%"
    errors = [float(cell) for cell in cells(page, "confusion")[1][1:]]
    assert errors == pytest.approx(
        [part.rmse.value for part in (point.overall, point.common, point.rare)], 1e-4
    )
    assert "with a 90% interval of" in page.locator("#case-summary").text_content()
    assert not any(word in page.locator("body").inner_text() for word in ("class", "undefined", "NaN"))
