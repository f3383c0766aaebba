"""The regressor on abalone: beside a random order and CEGB, then under each --balance. Prints Markdown.

python -m experiments.hard_data.regression
"""

import numpy as np

from experiments.hard_data.common import BALANCES, parser, spread, trained
from experiments.markdown import header, row
from ol_jax.datasets.loading import load_dataset
from ol_jax.evaluation.study import run_study
from ol_jax.research.baselines.registry import find_baselines

BUDGETS, REMEDY_BUDGET = (1, 2, 3, 5, 8), 3


def main() -> None:
    flags = parser(__doc__, seeds=3).parse_args()
    dataset, seeds = load_dataset("abalone", data_dir=flags.data_dir), range(flags.seeds)
    models = {"none": [trained(dataset, seed) for seed in seeds]}

    header("Features", "RMSE", "Random order", "CEGB", "Lead over random, in R² (%)", "Covered (%)", "Width")
    baselines = find_baselines(["random", "cegb"])
    runs = [
        run_study(model, dataset, dataset.test, BUDGETS, (), baselines).evaluation for model in models["none"]
    ]
    for index, budget in enumerate(BUDGETS):
        learned, random, cegb = zip(
            *([own.points[index] for own in run.by_budget] for run in runs), strict=True
        )
        lead = 100 * np.mean([[*vars(point.learned_lead).values()] for point in random], axis=0)
        row(
            budget,
            *(spread([point.overall.rmse.value for point in own], 2) for own in (learned, random, cegb)),
            "{:+.1f} ({:+.1f}, {:+.1f})".format(*lead),
            spread([100 * point.overall.coverage.value for point in learned]),
            spread([point.overall.width for point in learned]),
        )

    header("`--balance`", "RMSE: all", "common", "rare", "Covered (%)")
    for balance in BALANCES:
        own = models.get(balance) or [trained(dataset, seed, balance=balance) for seed in seeds]
        studies = (run_study(model, dataset, dataset.test, [REMEDY_BUDGET]) for model in own)
        points = [study.evaluation.by_budget[0].points[0] for study in studies]
        errors = [[part.rmse.value for part in (each.overall, each.common, each.rare)] for each in points]
        row(
            balance + "".join(f", {model.settings.ratio:g}" for model in own if model.settings.ratio),
            *(spread(column, 2) for column in np.transpose(errors)),
            spread([100 * each.overall.coverage.value for each in points]),
        )
    print(f"\n{points[0].rare.rows} of {len(dataset.test)} test rows are rare.")


if __name__ == "__main__":
    main()
