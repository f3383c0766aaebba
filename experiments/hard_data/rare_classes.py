"""Each --balance beside none, on thyroid and mammography. Prints Markdown.

python -m experiments.hard_data.rare_classes [thyroid] [mammography]
"""

from pathlib import Path

import numpy as np

from experiments.hard_data.common import BALANCES, parser, spread, trained
from experiments.markdown import header, row
from ol_jax.data.dataset import Dataset
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.loading import load_dataset
from ol_jax.datasets.source import locate
from ol_jax.evaluation.curves import point
from ol_jax.inference.model import Model
from ol_jax.training.resolve import parse_assignments

BUDGETS = {"thyroid": (25, 40), "mammography": (2, 6)}


def load(name: str, data_dir: Path | None) -> Dataset:
    if name == "thyroid":
        return load_dataset(name, data_dir=data_dir)
    return load_dataset(str(locate(f"anomaly/{name}.npz", data_dir)), TableOptions(target="y"))


def figures(model: Model, dataset: Dataset, budget: float) -> list[float]:
    """Recall, precision and PR-AUC are means over the classes other than the commonest."""
    rows, classes = dataset.test, dataset.schema.classes
    scored = point(budget, model.run(rows.cells, budget=budget), rows.labels, classes)
    rare = np.delete(classes, dataset.class_sizes.argmax())
    return [
        scored.accuracy.value,
        scored.balanced_accuracy.value,
        np.mean([scored.recall[name].value for name in rare]),
        np.mean([scored.precision[name].value if name in scored.precision else 0 for name in rare]),
        np.mean([scored.pr_auc[name] for name in rare]),
    ]


def main() -> None:
    arguments = parser(__doc__, seeds=5)
    arguments.add_argument("names", nargs="*", default=list(BUDGETS))
    arguments.add_argument("--set", action="append", default=[], metavar="KEY=VALUE")
    flags = arguments.parse_args()
    overrides = parse_assignments(flags.set)
    header("Table", "`--balance`", "Budget", "Accuracy", "Balanced", "Recall", "Precision", "PR-AUC")
    for name in flags.names:
        dataset = load(name, flags.data_dir)
        for balance in BALANCES:
            models = [trained(dataset, seed, balance=balance, **overrides) for seed in range(flags.seeds)]
            ratios = "".join(f", {model.settings.ratio:g}" for model in models if model.settings.ratio)
            for budget in BUDGETS[name]:
                columns = 100 * np.transpose([figures(model, dataset, budget) for model in models])
                row(name, balance + ratios, budget, *map(spread, columns))


if __name__ == "__main__":
    main()
