"""Data sets from the UCI repository. Each is its raw files and the flags that a user would give for them."""

import re
from pathlib import Path

from ol_jax.data.prices import Price
from ol_jax.data.schema import TableOptions
from ol_jax.datasets.download import cache_folder
from ol_jax.datasets.source import Source, locate, read_table
from ol_jax.io.files import read_text
from ol_jax.io.turney import read_turney

ABALONE = TableOptions(
    names=(
        *("sex", "length", "diameter", "height"),
        *("whole_weight", "shucked_weight", "viscera_weight", "shell_weight", "rings"),
    ),
    target="rings",
    task="regression",
)

HEART = TableOptions(
    names=(
        *("age", "sex", "cp", "trestbps", "chol", "fbs", "restecg"),
        *("thalach", "exang", "oldpeak", "slope", "ca", "thal", "num"),
    ),
    target="num",
    positive=("1", "2", "3", "4"),
    categorical=("cp", "restecg", "slope", "thal"),
)

THYROID = TableOptions(
    names=(
        *("age", "sex", "on_thyroxine", "query_on_thyroxine", "on_antithyroid_medication", "sick"),
        *("pregnant", "thyroid_surgery", "I131_treatment", "query_hypothyroid", "query_hyperthyroid"),
        *("lithium", "goitre", "tumor", "hypopituitary", "psych", "TSH", "T3", "TT4", "T4U", "FTI", "class"),
    ),
    target="class",
    drop=("FTI",),  # Computed from TT4 and T4U, and so has no price of its own.
)


def abalone(data_dir: Path | None) -> Source:
    return Source(read_table(locate("abalone/abalone.data", data_dir), ABALONE), ABALONE)


def heart(data_dir: Path | None) -> Source:
    return Source(
        read_table(locate("heart/processed.cleveland.data", data_dir), HEART),
        HEART,
        prices=_prices("heart/heart-disease", data_dir),
    )


def thyroid(data_dir: Path | None) -> Source:
    return Source(
        read_table(locate("thyroid/ann-train.data", data_dir), THYROID),
        THYROID,
        test=read_table(locate("thyroid/ann-test.data", data_dir), THYROID),
        prices=_prices("thyroid/ann-thyroid", data_dir),
    )


def spambase(data_dir: Path | None) -> Source:
    description = read_text(locate("spambase/spambase.names", data_dir))
    features = re.findall(r"^(\S+):\s+continuous\.", description, re.MULTILINE)
    options = TableOptions(names=(*features, "spam"), target="spam")
    return Source(read_table(locate("spambase/spambase.data", data_dir), options), options)


def _prices(stem: str, data_dir: Path | None) -> list[Price]:
    """Turney's files are read from one folder, so a downloaded one needs its siblings beside it."""
    expenses = locate(f"{stem}.expense", data_dir)
    if expenses.is_relative_to(cache_folder()):
        for suffix in (".group", ".delay"):
            locate(stem + suffix, cache_folder())
    return read_turney(expenses)
