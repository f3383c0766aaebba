"""The data sets that can be asked for by name. Each is its raw files, and the flags that describe them."""

import re
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from jaxtyping import Float, Int, UInt8

from ol_jax.data.images import flattened
from ol_jax.data.names import did_you_mean
from ol_jax.data.prices import Price, exact
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets import nhanes, tfds
from ol_jax.datasets.source import Source, cache_folder, find, locate
from ol_jax.datasets.synthetic import SYNTHETIC_SETS
from ol_jax.errors import InputError
from ol_jax.io.files import read_bytes, read_text
from ol_jax.io.formats import open_table, read_table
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
MINIBOONE_FEATURES = 50
RANKING = TableOptions(target="y", split_by="qid")
"""A row is a document, its class a grade of relevance, and `qid` its query."""
YAHOO_COSTS = "ltr_yahoo_costs/yahoo_set1_costs.txt"
UNKNOWN_COST = 10_000


def is_named(name: str) -> bool:
    return name in NAMED_SETS or name.startswith(tfds.PREFIX)


def named_set(name: str, data_dir: Path | None) -> Source | None:
    """The data set of that name, or None if `name` is a path. A file wins over a data set."""
    if is_named(name) and not Path(name).is_file():
        return NAMED_SETS[name](data_dir) if name in NAMED_SETS else tfds.source(name, data_dir)
    if not Path(name).exists():
        hint = did_you_mean(name, NAMED_SETS) or f" The named data sets are {', '.join(NAMED_SETS)}."
        raise InputError(f"There is no file or data set {name!r}.{hint}")
    return None


def open_source(name: str, flags: TableOptions, data_dir: Path | None, every_row: bool = False) -> Source:
    """A file, or a named set as the `flags` amend it. On the latter, those for a format have no bearing."""
    if not (source := named_set(name, data_dir)):
        return Source(open_table(Path(name), flags, every_row=every_row), flags)
    own = source.options
    same_target = flags.target in (None, own.target)
    options = replace(
        own,
        target=flags.target or own.target,
        id=flags.id or own.id,
        split_by=flags.split_by or own.split_by,
        positive=flags.positive or (own.positive if same_target and not flags.is_regression else ()),
        task=flags.task or (own.task if same_target and not flags.positive else None),
        drop=own.drop + flags.drop,
        categorical=own.categorical + flags.categorical,
        missing=own.missing + flags.missing,
        split=flags.split,
        as_feature=flags.as_feature,
    )
    return replace(source, options=options)


def abalone(data_dir: Path | None) -> Source:
    return Source(read_table(locate("abalone/abalone.data", data_dir), ABALONE), ABALONE)


def heart(data_dir: Path | None) -> Source:
    table = read_table(locate("heart/processed.cleveland.data", data_dir), HEART)
    return Source(table, HEART, prices=_turney_prices("heart/heart-disease", data_dir))


def thyroid(data_dir: Path | None) -> Source:
    files = [locate(f"thyroid/ann-{part}.data", data_dir) for part in ("train", "test")]
    train, test = (read_table(file, THYROID) for file in files)
    return Source(train, THYROID, test, _turney_prices("thyroid/ann-thyroid", data_dir))


def spambase(data_dir: Path | None) -> Source:
    description = read_text(locate("spambase/spambase.names", data_dir))
    features = re.findall(r"^(\S+):\s+continuous\.", description, re.MULTILINE)
    options = TableOptions(names=(*features, "spam"), target="spam")
    return Source(read_table(locate("spambase/spambase.data", data_dir), options), options)


def digits(data_dir: Path | None) -> Source:
    from sklearn.datasets import load_digits

    bundled = load_digits()
    return Source(
        _pixel_table("digits", bundled.images / 16, {"digit": bundled.target}), TableOptions(target="digit")
    )


def idx_images(name: str, target: str, data_dir: Path | None) -> Source:
    """MNIST, or a set in its four files."""

    def table(part: str) -> Table:
        images = _read_idx(locate(f"{name}/{part}-images-idx3-ubyte.gz", data_dir), dimensions=3)
        labels = _read_idx(locate(f"{name}/{part}-labels-idx1-ubyte.gz", data_dir), dimensions=1)
        if len(images) != len(labels):
            raise InputError(f"The {part} files of {name} differ in length. Replace them with the originals.")
        return _pixel_table(f"{name} ({part})", images / np.float32(255), {target: labels})

    return Source(table("train"), TableOptions(target=target), test=table("t10k"))


def miniboone(data_dir: Path | None) -> Source:
    """Its first line counts the signal events, which come first, and the background events."""
    file = locate("miniboone/MiniBooNE_PID.txt", data_dir)
    first, *lines = read_text(file).splitlines() or [""]
    try:
        signal, background = map(int, first.split())
        cells = np.loadtxt(lines, np.float32).reshape(signal + background, MINIBOONE_FEATURES)
    except ValueError:
        raise InputError(
            f"{file} does not hold the events that it counts. Replace it with the original."
        ) from None
    columns = {f"x{number}": own for number, own in enumerate(np.where(cells == -999, np.nan, cells).T, 1)}
    labels = np.repeat([1, 0], [signal, background])
    return Source(Table.from_arrays("miniboone", columns | {"signal": labels}), TableOptions(target="signal"))


def has_ltrc(data_dir: Path | None) -> bool:
    return find("ltrc/set1.train.txt", data_dir) is not None


def ltrc(data_dir: Path | None) -> Source:
    """Set 1 of Yahoo's Learning to Rank Challenge, which its users must ask Yahoo for."""
    files = [locate(f"ltrc/set1.{part}.txt", data_dir) for part in ("train", "valid", "test")]
    return _priced_by_yahoo([read_table(file, RANKING) for file in files], data_dir)


def ltrc_stand_in(data_dir: Path | None) -> Source:
    """LightGBM's ranking example. Every feature that it uses has a price in Yahoo's set 1."""
    return _priced_by_yahoo([_with_queries(part, data_dir) for part in ("train", "test")], data_dir)


def mq2008(data_dir: Path | None) -> Source:
    """Two parts of LETOR 4.0's first fold. It has no prices."""
    train, test = (locate(f"ltr_mq2008/Fold1.{part}.txt.gz", data_dir) for part in ("vali", "test"))
    return Source(read_table(train, RANKING), RANKING, test=read_table(test, RANKING))


NAMED_SETS: dict[str, Callable[[Path | None], Source]] = {
    "digits": digits,
    "mnist": partial(idx_images, "mnist", "digit"),
    "fashion-mnist": partial(idx_images, "fashion-mnist", "garment"),
    "miniboone": miniboone,
    "diabetes": nhanes.diabetes,
    "diabetes-paper": nhanes.diabetes_paper,
    "thyroid": thyroid,
    "heart": heart,
    "spambase": spambase,
    "abalone": abalone,
    "ltrc": ltrc,
    "ltrc-stand-in": ltrc_stand_in,
    "mq2008": mq2008,
    **SYNTHETIC_SETS,
}


def _turney_prices(stem: str, data_dir: Path | None) -> list[Price]:
    """Turney's files are read from one folder, so a downloaded one needs its siblings beside it."""
    expenses = locate(f"{stem}.expense", data_dir)
    if expenses.is_relative_to(cache_folder()):
        for suffix in (".group", ".delay"):
            locate(stem + suffix, cache_folder())
    return read_turney(expenses)


def _pixel_table(
    source: str, images: Float[np.ndarray, "rows height width"], labels: dict[str, Int[np.ndarray, " rows"]]
) -> Table:
    """A feature for each pixel, from 0 (blank) to 1."""
    cells, names = flattened(images)
    return Table.from_arrays(source, dict(zip(names, cells.T, strict=True)) | labels)


def _read_idx(path: Path, dimensions: int) -> UInt8[np.ndarray, "..."]:
    content = read_bytes(path)
    header = struct.Struct(f">4x{dimensions}I")
    try:
        return np.frombuffer(content, np.uint8, offset=header.size).reshape(header.unpack_from(content))
    except (ValueError, struct.error):
        raise InputError(f"{path} is not a whole idx file. Replace it with the original.") from None


def _with_queries(part: str, data_dir: Path | None) -> Table:
    """LightGBM keeps the queries' sizes in a file of their own."""
    table = read_table(locate(f"ltr_lightgbm/rank.{part}.gz", data_dir), RANKING)
    sizes = _numbers(file := locate(f"ltr_lightgbm/rank.{part}.query", data_dir))
    if sizes.sum() != len(table):
        raise InputError(f"{file} counts {sizes.sum():,} rows, but there are {len(table):,}. Replace both.")
    queries = np.repeat([f"{part}-{number + 1}" for number in range(len(sizes))], sizes)
    return replace(table, columns=table.columns | {"qid": pa.array(queries)})


def _priced_by_yahoo(tables: list[Table], data_dir: Path | None) -> Source:
    """Keeps the features that have a price, and a value other than 0 in the training file."""
    costs = {f"x{line}": cost for line, cost in enumerate(_numbers(locate(YAHOO_COSTS, data_dir)), 1)}
    names = [
        name
        for name, column in tables[0].columns.items()
        if costs.get(name, UNKNOWN_COST) != UNKNOWN_COST and np.asarray(column).any()
    ]

    def narrowed(table: Table) -> Table:
        zeros = pa.array(np.zeros(len(table), np.float32))
        features = {name: table.columns.get(name, zeros) for name in names}
        others = {name: table.columns[table.find(name, "needed")] for name in ("y", "qid")}
        return replace(table, columns=features | others)

    train, *validation, test = map(narrowed, tables)
    prices = [Price(name, exact(int(costs[name]), "A price")) for name in names]
    return Source(train, RANKING, test, prices, validation=validation[0] if validation else None)


def _numbers(path: Path) -> np.ndarray:
    try:
        return np.array(read_text(path).split(), int)
    except ValueError:
        raise InputError(f"{path} should hold a whole number a line. Replace it with the original.") from None
