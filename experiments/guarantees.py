"""How often each guarantee fails on a known distribution, and what it costs. Prints Markdown.

    python -m experiments.guarantees [--draws 200] [--rows 4000] [--ill 0.1] [--method auto] [--set KEY=VALUE]

Each draw is a new table and a new fit. Its true error, recall and coverage are read from 20,000 further rows.
In hindsight, the best threshold of the same model is chosen on those rows themselves.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from experiments.markdown import header, row
from ol_jax import InputError, OpportunisticClassifier
from ol_jax.data.schema import Rows
from ol_jax.inference import tallies
from ol_jax.inference.held_out import HeldOut
from ol_jax.inference.operating import OperatingPoint
from ol_jax.training.resolve import parse_assignments

SHIFTS, COSTS = np.array([1.5, 1.2, 1.0, 0.8, 0.5, 0.0]), [5, 3, 2, 1, 1, 1]
NEW_ROWS, IN_HINDSIGHT = 20_000, 20


def drawn(
    rows: int, share: float, seed: int
) -> tuple[Float[np.ndarray, "rows 6"], Bool[np.ndarray, " rows"]]:
    """Six normal features, whose means are shifted for the ill."""
    rng = np.random.default_rng(seed)
    ill = rng.permutation(rows) < rng.binomial(rows, share)
    return np.float32(rng.normal(size=(rows, len(SHIFTS))) + np.outer(ill, SHIFTS)), ill


def outcome(name: str, point: OperatingPoint, new: Rows) -> Iterator[float]:
    """The measure that is bounded, the mean cost, and what else is paid for it."""
    trace = point.run(new)
    marks, is_right = point.model.marks(trace), trace.prediction == new.labels
    if name == "max_error":
        return iter((np.mean(~is_right[~marks["undecided"]]), trace.cost.mean(), marks["undecided"].mean()))
    if name == "min_recall":
        return iter(
            (is_right[new.labels == 1].mean(), trace.cost.mean(), np.mean(~is_right[new.labels == 0]))
        )
    return iter(
        (marks["set"][np.arange(len(new)), new.labels].mean(), trace.cost.mean(), marks["set"].sum(1).mean())
    )


def in_hindsight(name: str, bound: float, point: OperatingPoint, new: Rows) -> tuple[float, float]:
    """The mean cost, and what else is paid, at the threshold that just keeps the bound on the `new` rows."""
    model = replace(point.model, guarantee=None).under(replace(point.model.limits, confidence=None))
    if name == "max_error":
        counts = tallies.tally(model, HeldOut(new), np.inf, 0.0, by_confidence=True)
        level = tallies.CONFIDENCES[np.argmax(counts.wrong <= bound * counts.decided)]
        trace = model.run(new.cells, confidence=float(level))
        return trace.cost.mean(), np.mean(trace.certainty < level)
    trace = point.run(new)
    if name == "min_recall":
        cut = np.quantile(trace.probs[new.labels == 1, 1], 1 - bound)
        return trace.cost.mean(), np.mean(trace.probs[new.labels == 0, 1] >= cut)
    cut = np.quantile(trace.probs[np.arange(len(new)), new.labels], 1 - bound)
    return trace.cost.mean(), np.sum(trace.probs >= cut, 1).mean()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--draws", type=int, default=200)
    parser.add_argument("--rows", type=int, default=4000)
    parser.add_argument("--ill", type=float, default=0.1)
    parser.add_argument("--method", default="auto")
    parser.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = parser.parse_args()
    cells, ill = drawn(NEW_ROWS, flags.ill, 2**31)
    new = Rows(cells, np.int32(ill), np.arange(NEW_ROWS))
    asked = {"max_error": 0.05, "min_recall": 0.8, "coverage": 0.95}
    outcomes, hindsight = defaultdict(list), defaultdict(list)
    for seed in range(flags.draws):
        model = OpportunisticClassifier(COSTS, method=flags.method, settings=parse_assignments(flags.set))
        model.fit(*drawn(flags.rows, flags.ill, seed))
        for name, bound in asked.items():
            limits = {name: {True: bound} if name == "min_recall" else bound}
            try:
                point = model._point(**limits | ({"mean_cost": 5} if name == "coverage" else {}))
            except InputError:
                continue
            outcomes[name].append([*outcome(name, point, new)])
            if len(hindsight[name]) < IN_HINDSIGHT:
                hindsight[name].append([*outcomes[name][-1][1:], *in_hindsight(name, bound, point, new)])
    header(
        "Asked", "Refused", "Failed", "Mean", "Range", "Spent", "In hindsight", "Also paid", "In hindsight"
    )
    for name, bound in asked.items():
        got = np.array(outcomes[name])[:, 0]
        failed = "" if name == "coverage" else np.sum(got > bound if name == "max_error" else got < bound)
        spent, paid, best_spent, best_paid = np.mean(hindsight[name], 0)
        figures = (
            f"{got.mean():.3f}",
            f"{got.min():.3f} to {got.max():.3f}",
            f"{spent:.2f}",
            f"{best_spent:.2f}",
        )
        row(f"`{name}` {bound}", flags.draws - len(got), failed, *figures, f"{paid:.3f}", f"{best_paid:.3f}")


if __name__ == "__main__":
    main()
