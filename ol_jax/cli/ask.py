"""`ol-jax ask`"""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Option

from ol_jax.cli import options
from ol_jax.cli.console import note, print_table
from ol_jax.errors import InputError

if TYPE_CHECKING:
    from ol_jax.online.case import Case

UNFINISHED = 3
HELP = """\
Type the value, or:
  missing       the result came back empty
  unavailable   it cannot be had; nothing is charged
  NAME=VALUE    a value of any feature
  :buy NAME     order this in place of what is asked for
  :stop         predict from what is known
  :later        leave the case as it stands"""


def ask(
    run: options.Run,
    budget: options.Budget = None,
    mean_cost: options.MeanCost = None,
    confidence: options.Confidence = None,
    width: options.Width = None,
    stop: options.Stop = None,
    costs: options.NewCosts = None,
    error_costs: options.ErrorCosts = None,
    min_recall: options.MinRecall = None,
    known: Annotated[
        list[str] | None, Option(help="A value that costs nothing.", metavar="NAME=VALUE")
    ] = None,
    id_: Annotated[str | None, Option("--id", help="The sample's id, for --mean-cost.", metavar="ID")] = None,
    panel: Annotated[bool, Option("--panel", help="Order slow tests together.")] = False,
    unusual: options.Unusual = False,
    case_file: Annotated[
        Path | None, Option("--case", help="Keep the case here, or go on with the one here.", metavar="FILE")
    ] = None,
) -> None:
    """Work through one live sample: be asked for each feature, and get the prediction."""
    import numpy as np

    from ol_jax.cli.inputs import priced_model, recall_floors
    from ol_jax.inference.operating import Constraints, operating_point
    from ol_jax.online.case import Case
    from ol_jax.storage.folder import RunFolder

    folder = RunFolder(run)
    model = priced_model(folder, costs, error_costs, stop)
    constraints = Constraints(budget, confidence, mean_cost, recall_floors(model, min_recall), width)

    def past() -> np.ndarray:
        return folder.rows("train").past

    if case_file and case_file.exists():
        case = Case.from_json(case_file.read_bytes(), model, past=past, source=str(case_file))
        if constraints != Constraints():
            note(f"{case_file} goes on under the limits that it began with.")
    else:
        point = operating_point(model, constraints, lambda: folder.rows("validation"))
        min_gain_per_cost = point.threshold.for_rows(np.array([id_]), mix=id_ is not None)[0]
        case = Case(point.model, budget, confidence, min_gain_per_cost, id_, past=past)
    for assignment in known or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--known {assignment} has no value. Write NAME=VALUE.")
        _observe(case, name.strip(), value)
    note(HELP)
    if not _converse(case, panel, case_file):
        note(
            f"The case is in {case_file}. Run this again to go on."
            if case_file
            else "The case is not finished."
        )
        _print_result(case, unusual)
        raise typer.Exit(UNFINISHED)
    _print_result(case, unusual)


def _converse(case: "Case", panel: bool, file: Path | None) -> bool:
    """Whether the case came to its end."""
    while True:
        is_new = not case.awaited
        awaited = case.panel() if panel and is_new else [*filter(None, [case.next()])]
        if file:
            case.save(file)
        if not awaited:
            return True
        if is_new:
            _show_choice(case)
        print(f"{_question(case, awaited[0])} ", end="", file=sys.stderr, flush=True)
        line = sys.stdin.readline()
        if not sys.stdin.isatty():
            note(line.strip())
        if not line or line.strip() in (":later", ":stop"):
            return line.strip() == ":stop"
        try:
            _answer(case, awaited[0], line.strip())
        except InputError as error:
            if not sys.stdin.isatty():  # The next line would be taken for this feature.
                raise
            note(f"error: {error}")


def _answer(case: "Case", asked: str, text: str) -> None:
    name, equals, value = text.partition("=")
    if text.startswith(":buy "):
        case.order(text.removeprefix(":buy ").strip())
    elif text.startswith(":") or not text:
        raise InputError(f"{text!r} is not an answer. {HELP}")
    elif equals and text not in _categories(case, asked):
        _observe(case, name.strip(), value)
    else:
        _observe(case, asked, text)


def _observe(case: "Case", name: str, text: str) -> None:
    """In a table, an unseen category is a fact. Typed, it is more likely a slip."""
    import warnings

    from ol_jax.errors import InputWarning

    with warnings.catch_warnings(action="error", category=InputWarning):
        try:
            case.observe(name, text.strip())
        except InputWarning:
            raise InputError(f"{text.strip()!r} is not a known value of {name!r}.") from None


def _categories(case: "Case", name: str) -> tuple[str, ...]:
    schema = case.model.schema
    return schema.features[schema.names.index(name)].categories or ()


def _question(case: "Case", name: str) -> str:
    from ol_jax.data.names import listing

    categories = _categories(case, name)
    return f"{name} ({listing(categories)})?" if categories else f"{name}?"


def _show_choice(case: "Case") -> None:
    if case.model.schema.scale:
        note(
            "\nSo far: {:.6g} ({:.6g} to {:.6g}), for {:g}.".format(
                case.prediction, *case.interval, case.cost
            )
        )
    else:
        note(f"\nSo far: {case.prediction} at {case.certainty:.0%}, for {case.cost:g}.")
    rows = [
        (
            ("> " if set(option.features) & set(case.awaited) else "  ") + " + ".join(option.features),
            f"{option.price:g}",
            f"{option.value:.4f}",
        )
        for option in case.options(max(4, len(case.awaited)))
    ]
    print_table([("  to buy", "price", "value"), *rows], sys.stderr, names_first=True)
    if len(case.awaited) > 1:
        note(f"Order together: {', '.join(case.awaited)}.")


def _print_result(case: "Case", unusual: bool) -> None:
    if case.model.schema.scale:
        print(f"prediction: {case.prediction:.8g}", f"certainty: {case.certainty:.4g}", sep="\n")
        print("interval: {:.8g} to {:.8g}".format(*case.interval))
    else:
        print(f"prediction: {case.prediction}", f"certainty: {case.certainty:.3f}", sep="\n")
    print(f"cost: {case.cost:g}")
    print(f"acquired: {', '.join(case.acquired)}")
    if unusual:
        print(f"unusual: {'yes' if case.unusual else 'no'}")
