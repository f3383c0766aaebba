"""What the scripts on hard data share."""

import argparse
from pathlib import Path
from typing import Any

import numpy as np

from ol_jax.cache import use_compilation_cache
from ol_jax.data.dataset import Dataset
from ol_jax.inference.model import Model
from ol_jax.training.fitting import fit

BALANCES = ("none", "weights", "undersample", "smote")


def parser(description: str | None, seeds: int) -> argparse.ArgumentParser:
    use_compilation_cache()
    own = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    own.add_argument("--data-dir", type=Path, help="Default: $OL_JAX_DATA")
    own.add_argument("--seeds", type=int, default=seeds)
    return own


def trained(dataset: Dataset, seed: int, **overrides: Any) -> Model:
    """As `ol-jax train` does it. Seeds change the training, not the split."""
    return fit(dataset, overrides=overrides | {"seed": seed})


def spread(figures: Any, places: int = 1) -> str:
    return f"{np.mean(figures):.{places}f} ± {np.std(figures):.{places}f}"
