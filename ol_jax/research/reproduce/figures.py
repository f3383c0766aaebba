"""Each of the paper's figures: its data sets, its methods, its numbers as a tidy table, and its claims."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ol_jax.errors import InputError
from ol_jax.files import replacing
from ol_jax.methods.opportunistic.recipes import TABLE_1
from ol_jax.research.baselines.registry import BASELINES
from ol_jax.research.reproduce import claims
from ol_jax.research.reproduce.problems import BUDGET_SHARES, DATASETS, DIABETES, RANKING, PaperProblem
from ol_jax.research.reproduce.runs import Runs, prepare, progress
from ol_jax.research.results import write_table

# Drawing a figure from its table of numbers: a panel for each data set.

Panel = Callable[[Axes, PaperProblem, pd.DataFrame], None]

OUR_COLOURS = {"paper": "#c8102e", "tuned": "#111111"}
OTHER_COLOURS = ("#1f77b4", "#2ca02c", "#ff7f0e", "#9467bd", "#17becf", "#8c564b", "#7f7f7f")
MIN_BIN_STATES = 20


def draw(title: str, panel: Panel, problems: Sequence[PaperProblem], table: pd.DataFrame, stem: Path) -> None:
    figure = Figure(figsize=(max(6.4 * len(problems), 7.5), 6.0), layout="constrained")
    figure.suptitle(title)
    for axes, problem in zip(figure.subplots(1, len(problems), squeeze=False)[0], problems, strict=True):
        reduced = f"\nREDUCED to {100 * problem.share:g}% of the effort" if problem.is_reduced else ""
        if problem.is_reduced:
            cuts = problem.cuts
            reduced += (
                f": {problem.episodes:,} episodes of at most {cuts['horizon']} purchases,\n"
                f"{cuts['samples']} dropout samples, {problem.replayed:.0%} of the paper's replay"
            )
        axes.set_title(problem.spec.title + reduced, fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
        panel(axes, problem, table[table["data"] == problem.name])
    _save(figure, stem)


def against_cost(axes: Axes, problem: PaperProblem, table: pd.DataFrame) -> None:
    _bands(axes, table, "spent", "score")
    allowed = table.groupby("series", sort=False)["point"].max()
    for line, limit in zip(list(axes.lines), allowed, strict=True):
        end, score = np.asarray(line.get_xydata())[-1]  # A method that gains no more stops spending.
        axes.plot([end, limit], [score, score], ":", color=line.get_color(), linewidth=1)
    unit = "features bought" if problem.dataset.prices.is_flat else "cost"
    axes.set(xlabel=f"Mean {unit}", ylabel=f"{problem.metric} on test rows (%)")
    if (limits := problem.spec.limits)[-1] > 50 * limits[0]:
        axes.set_xscale("symlog", linthresh=limits[0], linscale=0.3)
        ticks = np.outer(10 ** np.arange(4), [1, 2, 5]).ravel()
        axes.set_xticks(ticks[(limits[0] <= ticks) & (ticks <= limits[-1])])
        axes.xaxis.set_major_formatter("{x:g}")


def against_episodes(axes: Axes, problem: PaperProblem, table: pd.DataFrame) -> None:
    _bands(axes, table, "episodes", "score")
    axes.set(xlabel="Episodes", ylabel=f"On validation rows, up to a cost of {problem.spec.limits[-1]} (%)")


def reliability(axes: Axes, problem: PaperProblem, table: pd.DataFrame) -> None:
    axes.plot([30, 100], [30, 100], color="grey", linewidth=1, linestyle=":")
    _bands(axes, table[table["states"] >= MIN_BIN_STATES], "certainty", "score")
    axes.set(xlabel="Certainty (%)", ylabel="Share predicted rightly (%)")


def order(axes: Axes, problem: PaperProblem, table: pd.DataFrame) -> None:
    grid = table.pivot_table("place", "sample", ["price", "feature"], sort=False, dropna=False)
    columns = list(dict.fromkeys(zip(table["price"], table["feature"], strict=True)))
    image = axes.imshow(grid[columns], cmap="RdYlBu", aspect="auto", interpolation="nearest")
    labels = [f"{feature} ({price:g})" for price, feature in columns]
    axes.set_xticks(range(len(labels)), labels, rotation=90, fontsize=7)
    axes.set(xlabel="Feature (price)", ylabel="Test sample")
    axes.figure.colorbar(image, label="Place in the order of purchases").ax.invert_yaxis()


def text_table(title: str, table: pd.DataFrame, stem: Path) -> None:
    figure = Figure(figsize=(13, 0.9 + 0.4 * len(table)), layout="constrained")
    figure.suptitle(title)
    (axes := figure.subplots()).set_axis_off()
    cells = table.astype(str).to_numpy().tolist()
    drawn = axes.table(cells, colLabels=[*table.columns], loc="center", cellLoc="center")
    drawn.auto_set_column_width(range(table.shape[1]))
    drawn.scale(1, 1.5)
    _save(figure, stem)


def _save(figure: Figure, stem: Path) -> None:
    for kind in ("png", "pdf"):
        with replacing(stem.with_suffix(f".{kind}")) as file:
            figure.savefig(file, format=kind, dpi=110)


def _bands(axes: Axes, table: pd.DataFrame, x_column: str, y_column: str) -> None:
    """The mean over seeds, in a band from the lowest seed to the highest."""
    others = iter(OTHER_COLOURS)
    for name, own in table.groupby("series", sort=False):
        points = own.groupby("point", sort=True)
        x, y = points[x_column].mean(), points[y_column]
        colour = OUR_COLOURS.get(str(name)) or next(others)
        style = {"linewidth": 2.2, "zorder": 3} if name in OUR_COLOURS else {"linewidth": 1.3}
        axes.plot(x, y.mean(), color=colour, marker="o", ms=3, label=name, **style)  # type: ignore[arg-type]
        axes.fill_between(x, y.min(), y.max(), color=colour, alpha=0.15, linewidth=0)
    seeds = table["seed"].nunique()
    title = f"Mean and range of {seeds} seeds" if seeds > 1 else "One seed"
    legend = axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.12), ncols=2, frameon=False, fontsize=8)
    legend.set_title(title)
    legend.get_title().set_fontsize(8)
    axes.grid(alpha=0.25)


# The figures.

Series = Mapping[str, str]
"""The legend's name for each method."""
Records = Iterator[dict[str, Any]]
Plan = Mapping[str, Sequence[PaperProblem]]
"""The problems of each figure."""

TABLE = "table1"
SHOWN_SAMPLES = 50


class PaperFigure(NamedTuple):
    title: str
    datasets: tuple[str, ...]
    series: Series
    claims: Callable[[Runs], Iterator[claims.Claim]]
    records: Callable[[Runs, Series], Records]
    panel: Panel

    def series_on(self, problem: PaperProblem) -> Series:
        """Reading a gap as zero, as the authors do, is shown on the set that they used."""
        hidden = () if problem.name == DIABETES[0] else ("zeros",)
        return {method: label for method, label in self.series.items() if method not in hidden}

    def table(self, runs: Runs) -> pd.DataFrame:
        about = {"data": runs.problem.name, "effort": runs.problem.share}
        return pd.DataFrame(about | record for record in self.records(runs, self.series_on(runs.problem)))


def _cost_curves(runs: Runs, series: Series) -> Records:
    for method, label in series.items():
        for seed, scores in enumerate(runs.scores(method)):
            for limit, spent, score in zip(scores.limits, scores.spent, scores.curve, strict=True):
                yield {"series": label, "seed": seed, "point": limit, "spent": spent, "score": 100 * score}


def _learning_curves(metrics: Series, runs: Runs, series: Series) -> Records:
    for variant, label in series.items():
        for seed in runs.seeds:
            for episodes, scores in sorted(progress(runs.run(variant, seed)).items()):
                for metric, title in metrics.items():
                    about = {"series": f"{label}: {title}", "seed": seed, "point": episodes}
                    yield about | {"episodes": episodes, "score": 100 * scores[metric]}


def _orders(runs: Runs, series: Series) -> Records:
    model = next(runs.paper_models())
    for (sample, action), place in np.ndenumerate(claims.purchase_places(runs.problem, model, SHOWN_SAMPLES)):
        price = model.prices.terms[action]
        yield {"sample": sample + 1, "feature": price.feature, "price": float(price.cost), "place": place}


def _reliability(runs: Runs, series: Series) -> Records:
    for seed, model in enumerate(runs.paper_models()):
        for label, bins in claims.reliability_bins(runs.problem, model).items():
            for each in bins:
                about = {"series": label, "seed": seed, "point": min(int(10 * each.certainty), 9)}
                percents = {"certainty": 100 * each.certainty, "score": 100 * each.accuracy}
                yield about | {"states": each.rows} | percents


def _against_baselines(
    title: str, datasets: tuple[str, ...], *baselines: str, with_peers: bool = True, **more: str
) -> PaperFigure:
    """Our own peers, `tuned` and CEGB, are not in the paper. On MNIST they would take most of the time."""
    series = {"paper": "paper"} | ({"tuned": "tuned"} if with_peers else {})
    for name in (*baselines, *["cegb"] * with_peers, "random"):
        label, simplified = BASELINES[name].title, BASELINES[name].simplified
        series[name] = f"{label} ({simplified})" if simplified else label
    return PaperFigure(title, datasets, series | more, partial(claims.beats, baselines), *_BY_COST)


def _by_episodes(**metrics: str) -> tuple[Callable[[Runs, Series], Records], Panel]:
    return partial(_learning_curves, metrics | {"auacc": "AUACC"}), against_episodes


_BY_COST = _cost_curves, against_cost
_PAPER = {"paper": "paper"}
_CERTAINTIES = {"paper": "MC dropout", "softmax": "Softmax"}
_SHARING = {"paper": "With sharing", "unshared": "Without sharing"}
_BUDGETS = {f"budget-{share}": f"{share}% of the full cost" for share in BUDGET_SHARES} | {"paper": "100%"}
_ZEROS = "paper, with gaps read as 0"
FIGURES = {
    "2": _against_baselines(
        "accuracy against features", ("mnist",), "radin", "greedy-miser", "rl-based", with_peers=False
    ),
    "3": _against_baselines("NDCG against cost", (RANKING,), "cstc", "cronus", "early-exit"),
    "4a": PaperFigure("order of purchases", DIABETES, _PAPER, claims.adaptive_order, _orders, order),
    "4b": _against_baselines(
        "accuracy against cost", DIABETES, "exhaustive", "rl-based", "adapt-gbrt", zeros=_ZEROS
    ),
    "5a": PaperFigure("calibration", DIABETES, _PAPER, claims.calibrated, _reliability, reliability),
    "5b": PaperFigure("the source of certainty", DIABETES, _CERTAINTIES, claims.beats_softmax, *_BY_COST),
    "6": PaperFigure("convergence", DIABETES, _SHARING, claims.sharing_helps, *_by_episodes()),
    "7": PaperFigure("training under a budget", DIABETES, _BUDGETS, claims.works_under_budgets, *_BY_COST),
    "8a": PaperFigure("learning", ("mnist",), _PAPER, claims.converges, *_by_episodes(accuracy="accuracy")),
    "8b": PaperFigure(
        "learning", DIABETES, _PAPER, claims.converges, *_by_episodes(accuracy="balanced accuracy")
    ),
}


def figure_names(wanted: Sequence[str]) -> list[str]:
    """All by default. '4' stands for 4a and 4b, and 'fig4a' or 'Figure-4a' for 4a."""
    known, chosen = [TABLE, *FIGURES], set()
    for name in wanted:
        short = re.sub(r"^fig(ure)?|[-_ .]", "", name.lower())
        found = {each for each in known if short in (each, each.rstrip("ab"), each.removeprefix("table"))}
        if not found:
            raise InputError(f"There is no figure {name!r}. Choose from {', '.join(known)}.")
        chosen |= found
    return [name for name in known if name in chosen or not wanted]


def plan_figures(names: Sequence[str], problems: Mapping[str, PaperProblem]) -> Plan:
    """Every data set is loaded here, so that a missing file shows before any time is spent."""
    datasets = {name: DATASETS if name == TABLE else FIGURES[name].datasets for name in names}
    return {name: [problems[each].loaded() for each in own] for name, own in datasets.items()}


def draw_all(plan: Plan, folder: Path, seeds: int, note: Callable[[str], None] = print) -> list[Path]:
    """Train and score whatever is missing, and draw the figures.

    Args:
        plan: the problems of each figure, as `plan_figures` gives them.
        folder: where the figures go, with the runs under `runs/`.
        seeds: how many to train.
        note: is told of each run as it starts.

    Returns:
        Each figure's PNG, which has a PDF and a CSV beside it.

    Examples:
        >>> draw_all(plan_figures(["5b"], paper_problems(quick=True)), Path("paper"), 2)  # doctest: +SKIP
    """
    runs = {each: Runs(each, folder, range(seeds)) for problems in plan.values() for each in problems}
    trained, scored = [], []
    for name in (name for name in plan if name != TABLE):
        methods = [(runs[each], method) for each in plan[name] for method in FIGURES[name].series_on(each)]
        trained += methods
        scored += methods if FIGURES[name].records is _cost_curves else []
    prepare(trained, scored, range(seeds), note)
    stems = {name: folder / (name if name == TABLE else f"figure{name}") for name in plan}
    for name, problems in plan.items():
        if name == TABLE:
            table = pd.DataFrame(map(_table_1, problems))
            text_table("Table 1: data sets and networks", table, stems[name])
        else:
            figure = FIGURES[name]
            table = pd.concat(figure.table(runs[problem]) for problem in problems)
            draw(f"Figure {name}: {figure.title}", figure.panel, problems, table, stems[name])
        write_table(table, stems[name].with_suffix(".csv"))
    return [stem.with_suffix(".png") for stem in stems.values()]


def check_claims(plan: Plan, folder: Path, seeds: int) -> pd.DataFrame:
    """A row for each claim and problem of the figures that `draw_all` has drawn."""
    records = []
    for name in (name for name in plan if name != TABLE):
        by_problem = [FIGURES[name].claims(Runs(problem, folder, range(seeds))) for problem in plan[name]]
        for same_claim in zip(*by_problem, strict=True):
            for problem, claim in zip(plan[name], same_claim, strict=True):
                records.append({"figure": name} | claim.record(problem, seeds))
    return pd.DataFrame(records)


def save_claims(table: pd.DataFrame, file: Path) -> None:
    """Verdicts on other figures stay in the file, as those figures do beside it."""
    if file.exists():
        older = pd.read_csv(file, dtype={"figure": str})
        table = pd.concat([older[~older["figure"].isin(table["figure"])], table])
    write_table(table.sort_values("figure", kind="stable"), file)


def _table_1(problem: PaperProblem) -> dict[str, Any]:
    whole, net = problem.whole, TABLE_1[problem.spec.net]
    return {
        "Data set": problem.name,
        "Instances": len(whole.train) + len(whole.validation) + len(whole.test),
        "Features": len(whole.schema.features),
        "Features in the paper": net.features,
        "Classes": len(whole.schema.classes),
        "Full cost": f"{whole.prices.total:g}",
        "P": ", ".join(map(str, net.p_widths)),
        "Q (shared + own)": ", ".join(map("{} + {}".format, net.p_widths, net.q_widths)),
    }
