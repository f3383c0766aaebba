"""`ol-jax ask`"""

import sys
import warnings
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ol_jax.cli import options
from ol_jax.cli.console import UNFINISHED, note, print_table
from ol_jax.cli.options import flag, switch
from ol_jax.errors import InputError, InputWarning

if TYPE_CHECKING:
    from ol_jax.online.case import Case

HELP = """\
Type the value, or:
  missing       the result came back empty
  unavailable   it cannot be had; nothing is charged
  NAME=VALUE    a value of any feature
  :buy NAME     order this in place of what is asked for
  :why NAME     what its likely results would do to the prediction
  :stop         predict from what is known
  :later        leave the case as it stands"""


def ask(
    run: options.Run,
    policy: options.PolicyFlags,
    limits: options.SampleLimits,
    known: Annotated[list[str] | None, flag("A value that costs nothing.", "NAME=VALUE")] = None,
    id: Annotated[str | None, flag("The sample's id, for --mean-cost.", "ID", "--id")] = None,
    panel: Annotated[bool, switch("--panel", "Order slow tests together.")] = False,
    unusual: options.Unusual = False,
    case_file: Annotated[Path | None, flag("Keep the case here, or go on with it.", "FILE", "--case")] = None,
) -> None:
    """Work through one live sample: be asked for each feature, and get the prediction."""
    import numpy as np

    from ol_jax.online.case import Case

    folder = options.open_run(run, policy.method)
    model = policy.load(folder)

    @cache
    def past() -> np.ndarray:
        return model.past(partial(folder.rows, "train"))

    if case_file and case_file.exists():
        case = Case.from_json(case_file.read_bytes(), model, past=past, source=str(case_file))
        if limits.given():
            note(f"{case_file} goes on under the limits that it began with.")
    else:
        case = Case.at(folder.point(model, limits), id, past=past)
    for assignment in known or ():
        name, equals, value = assignment.partition("=")
        if not equals:
            raise InputError(f"--known {assignment} has no value. Write NAME=VALUE.")
        _observe(case, name.strip(), value)
    note(HELP)
    finished = _converse(case, panel, case_file)
    if not finished:
        state = f"in {case_file}. Run this again to go on" if case_file else "not finished"
        note(f"The case is {state}.")
    elif case.stopped:
        note(f"\n{case.stopped}")
    _print_result(case, unusual)
    raise typer.Exit(0 if finished else UNFINISHED)


def _converse(case: "Case", panel: bool, file: Path | None) -> bool:
    """Whether the case came to its end."""
    from ol_jax.data.names import listing

    while True:
        is_new = not case.awaited
        awaited = case.panel() if panel and is_new else [*filter(None, [case.next()])]
        if file:
            case.save(file)
        if not awaited:
            return True
        if is_new:
            _show_choice(case)
        hint = f" ({listing(categories)})" if (categories := _categories(case, awaited[0])) else ""
        print(f"{awaited[0]}{hint}? ", end="", file=sys.stderr, flush=True)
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
    elif text.startswith(":why "):
        note(str(case.explain(text.removeprefix(":why ").strip())))
    elif text.startswith(":") or not text:
        raise InputError(f"{text!r} is not an answer. {HELP}")
    elif equals and text not in _categories(case, asked):
        _observe(case, name.strip(), value)
    else:
        _observe(case, asked, text)


def _observe(case: "Case", name: str, text: str) -> None:
    """In a table, an unseen category is a fact. Typed, it is more likely a slip."""
    with warnings.catch_warnings():
        warnings.filterwarnings("error", ".*categories", InputWarning)
        try:
            case.observe(name, text.strip())
        except InputWarning:
            raise InputError(f"{text.strip()!r} is not a known value of {name!r}.") from None


def _categories(case: "Case", name: str) -> tuple[str, ...]:
    schema = case.model.schema
    return schema.features[schema.names.index(name)].categories or ()


def _show_choice(case: "Case") -> None:
    if scale := case.model.schema.scale:
        value, low, high = (f"{each:.{scale.digits - 2}g}" for each in (case.prediction, *case.interval))
        note(f"\nSo far: {value} ({low} to {high}), for {case.cost:g}.")
    else:
        note(f"\nSo far: {case.prediction} at {case.certainty:.0%}, for {case.cost:g}.")
    rows = [("  to buy", "price", "value")]
    for option in case.options(max(4, len(case.awaited))):
        mark = "> " if option.name in case.ordered else "  "
        rows.append(
            (
                mark + (option.name if case.model.prices.more else " + ".join(option.features)),
                f"{option.price:g}",
                f"{option.value:.4f}",
            )
        )
    print_table(rows, sys.stderr, names_first=True)
    if len(case.awaited) > 1:
        names = case.ordered if case.model.prices.more and case.ordered else case.awaited
        note(f"Order together: {', '.join(names)}.")
    with suppress(InputError):  # A run may have no rows to explain by.
        if case.ordered:
            note(str(case.explain()))


def _print_result(case: "Case", unusual: bool) -> None:
    if scale := case.model.schema.scale:
        value, low, high = (f"{each:.{scale.digits}g}" for each in (case.prediction, *case.interval))
        print(
            f"prediction: {value}", f"certainty: {case.certainty:.4g}", f"interval: {low} to {high}", sep="\n"
        )
    else:
        print(f"prediction: {case.prediction}", f"certainty: {case.certainty:.3f}", sep="\n")
    if case.undecided is not None:
        print(f"undecided: {'yes' if case.undecided else 'no'}")
    if case.set is not None:
        print(f"set: {', '.join(case.set)}")
    print(f"cost: {case.cost:g}")
    print(f"acquired: {', '.join(case.acquired)}")
    if unusual or case.far_out:
        print(f"unusual: {'yes' if case.unusual else 'no'}")
