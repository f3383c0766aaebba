"""Every method on the synthetic sets and the shared tables, by `ol-jax compare`. Prints Markdown.

    python -m experiments.field --data-dir DATA                # AFABench's protocol, at hard budgets
    python -m experiments.field --data-dir DATA --published    # beside the figures of the methods' authors

A comparison that is in `--out` already goes on from where it stopped.
"""

import argparse
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from experiments import tables
from experiments.markdown import header, row
from ol_jax.cache import use_compilation_cache
from ol_jax.cli.console import note
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.methods.registry import METHODS
from ol_jax.research.compare.folder import compare
from ol_jax.research.compare.terms import Terms
from ol_jax.training.config import Config

SETS = {
    "cube": ("accuracy", (3, 5, 10)),
    "cube-nm": ("accuracy", (3, 5, 7, 10, 14)),
    "cube-nm-noiseless": ("accuracy", (3, 5, 7)),
    "syn1": ("auroc", (3, 4, 5)),
    "syn2": ("auroc", (3, 4, 5)),
    "syn3": ("auroc", (3, 4, 5)),
    "indicator": ("accuracy", (2, 3, 5)),
    "letter": ("accuracy", (3, 5, 8)),
    "california-quartiles": ("accuracy", (2, 3, 5)),
    "physionet": ("auroc", (5, 10, 15)),
    "bank": ("auroc", (2, 4, 7)),
    "adult": ("auroc", (2, 3, 5)),
    "spambase": ("accuracy", (3, 5, 10)),
    "diabetes": ("auroc", (5, 10, 15)),
    "thyroid": ("auroc", (2, 3, 5)),
    "heart": ("accuracy", (2, 3, 5)),
}
"""Each one's metric and budgets: AFABench's budgets, where it has the set."""


def config_of(name: str, data_dir: Path, scratch: Path) -> Config:
    data, options = tables.source(name, data_dir, scratch) if name in tables.TASKS else (name, {})
    return Config(data, data_dir, table=TableOptions(**options))


def all_methods(flags: argparse.Namespace, scratch: Path) -> None:
    summaries = {}
    for name in flags.names or SETS:
        (metric, budgets), config = SETS[name], config_of(name, flags.data_dir, scratch)
        terms, told = (
            Terms(config, budgets=budgets, max_rows=flags.max_rows),
            partial(print, name, flush=True),
        )
        summaries[name] = compare(
            terms, flags.method, flags.out / name, flags.splits, None, metric, note=told
        )
    whole = pd.concat(summaries, names=["set"]).reset_index(0)
    whole.to_csv(flags.out / "field.csv", index=False, float_format="%.4g")
    means = whole[whole["limit"].isna()]

    def by_set(predictor: str, column: str) -> pd.DataFrame:
        own = means[means["predictor"] == predictor]
        return own.pivot_table(column, "set", "method", sort=False)[flags.method]

    scores, ahead = (100 * by_set("own", "score")).round(1), by_set("own", "difference_low") > 0
    header("Set", "Metric", *flags.method)
    for name, own in scores.iterrows():
        cells = (f"**{each:.1f}**" if each == own.max() else f"{each:.1f}" for each in own)
        row(
            str(name),
            SETS[str(name)][0],
            *(cell + " ▲" * int(clear) for cell, clear in zip(cells, ahead.loc[name], strict=True)),
        )
    for predictor in ("own", "shared"):
        ranks = (100 * by_set(predictor, "score")).round(1).rank(axis=1, ascending=False).mean()
        row(f"Mean rank, {predictor} predictor", "", *map("{:.1f}".format, ranks))
    for step in ("fit", "buy"):
        row(f"Median seconds to {step}", "", *map("{:.0f}".format, by_set("own", f"{step}_seconds").median()))


@dataclass(frozen=True)
class Published:
    """Figures from Covert et al.'s notebook, Norcliffe et al.'s tables, and the true model of CUBE."""

    name: str
    figures: dict[tuple[str, float | None], float]
    """By method and number of purchases. None stands for the mean over all of them."""
    terms: dict[str, Any]
    splits: int = 1


PUBLISHED = (
    Published(
        "spambase",
        {("gdfs", 1): 82.7, ("gdfs", 3): 92.6, ("gdfs", 5): 95.8, ("gdfs", 10): 96.9},
        {"budgets": (35,)},
        3,
    ),
    Published("california-8", {("sefa", None): 67.6, ("dime", None): 66.1, ("gdfs", None): 65.3}, {}),
    Published("bank-15", {("sefa", None): 91.9}, {}),
    Published("mnist-20", {("sefa", None): 76.1}, {}),
    Published(
        "cube",
        {("aaco", 3): 59.6, ("aaco", 5): 75.4, ("aaco", 10): 85.9},
        {"budgets": (10,), "max_rows": 25_000},
    ),
)


Parts = dict[str, pd.DataFrame]
"""By the fields of `Config`. Without held-out parts, the protocol splits the `data`."""
PIXELS = [153, 154, 210, 211, 243, 269, 271, 295, 327, 348, 350, 375, 405, 409, 427, 430, 461, 514, 543, 655]


def california_8(data_dir: Path) -> Parts:
    """The eight features of scikit-learn's copy, which SEFA's authors used."""
    raw = tables.california_quartiles(data_dir)
    frame = raw[["median_income", "housing_median_age", "population", "latitude", "longitude", "y"]]
    shares = raw[["total_rooms", "total_bedrooms", "population"]].div(raw["households"], axis=0)
    return {"data": frame.join(shares.add_suffix("_a_household"))}


def bank_15(data_dir: Path) -> Parts:
    """As SEFA's authors have it: with the call's duration, and the day and the month as one feature."""
    raw = pd.read_csv(data_dir / "bank/bank-full.csv.gz").rename(columns={"term deposit": "y"})
    dates = pd.to_datetime(raw["day"].astype(str) + raw["month"] + "2008", format="%d%b%Y")
    return {"data": raw.assign(day=dates.dt.day_of_year).drop(columns="month")}


def mnist_20(data_dir: Path) -> Parts:
    """The pixels that SEFA's authors chose. Like them, it tests on MNIST's own test rows."""
    mnist = load_dataset("mnist", data_dir=data_dir)
    parts = {"data": mnist.train, "validation": mnist.validation, "test": mnist.test}
    return {
        part: pd.DataFrame(rows.cells[:, PIXELS], columns=[f"pixel_{at}" for at in PIXELS]).assign(
            y=rows.labels
        )
        for part, rows in parts.items()
    }


READERS = {"california-8": california_8, "bank-15": bank_15, "mnist-20": mnist_20}


def beside_published(flags: argparse.Namespace, scratch: Path) -> None:
    lines = []
    for each in (each for each in PUBLISHED if each.name in (flags.names or [each.name])):
        config = Config(each.name, flags.data_dir)
        if each.name in READERS:
            files: dict[str, Any] = {}
            for part, frame in READERS[each.name](flags.data_dir).items():
                frame.to_parquet(files.setdefault(part, scratch / f"{each.name}-{part}.parquet"))
            config = Config(str(files.pop("data")), table=TableOptions(target="y"), **files)
        methods, folder = (
            [*dict.fromkeys(method for method, _ in each.figures)],
            flags.out / f"published-{each.name}",
        )
        summary = compare(Terms(config, "sefa", **each.terms), methods, folder, each.splits, note=note)
        for (method, count), theirs in each.figures.items():
            at = summary["limit"].isna() if count is None else summary["limit"] == count
            (own,) = summary[
                at & (summary["method"] == method) & (summary["predictor"] == "own")
            ].itertuples()
            ours = f"{100 * own.score:.1f} ({100 * own.low:.1f}, {100 * own.high:.1f})"
            lines.append(
                (
                    method,
                    f"{each.name}, {own.metric}",
                    str(count or "mean"),
                    ours,
                    f"{theirs}",
                    f"{100 * own.score - theirs:+.1f}",
                )
            )
    header("Method", "Set", "Purchases", "Here", "Published", "Gap")
    for line in lines:
        row(*line)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", help=", ".join(SETS))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--published", action="store_true")
    parser.add_argument("--method", nargs="+", default=[name for name in METHODS if name != "flowchart"])
    parser.add_argument("--splits", type=int, default=1)
    parser.add_argument("--max-rows", type=int, default=5000, help="of each set; 0 for all")
    parser.add_argument("--out", type=Path, default=Path("runs/field"))
    flags = parser.parse_args()
    use_compilation_cache()
    with tempfile.TemporaryDirectory() as scratch:
        (beside_published if flags.published else all_methods)(flags, Path(scratch))


if __name__ == "__main__":
    main()
