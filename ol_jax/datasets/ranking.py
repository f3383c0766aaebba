"""Learning-to-rank sets. A row is a document, its class a grade of relevance, and `qid` its query."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from ol_jax.data.prices import Price, exact
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets.source import Source, find, locate, read_table
from ol_jax.errors import InputError
from ol_jax.io.files import read_text

OPTIONS = TableOptions(target="y", split_by="qid")
YAHOO_COSTS = "ltr_yahoo_costs/yahoo_set1_costs.txt"
UNKNOWN_COST = 10_000


def has_ltrc(data_dir: Path | None) -> bool:
    return find("ltrc/set1.train.txt", data_dir) is not None


def ltrc(data_dir: Path | None) -> Source:
    """Set 1 of Yahoo's Learning to Rank Challenge, which its users must ask Yahoo for."""
    files = [locate(f"ltrc/set1.{part}.txt", data_dir) for part in ("train", "valid", "test")]
    return _priced_by_yahoo([read_table(file, OPTIONS) for file in files], data_dir)


def stand_in(data_dir: Path | None) -> Source:
    """LightGBM's ranking example. Every feature that it uses has a price in Yahoo's set 1."""
    return _priced_by_yahoo([_with_queries(part, data_dir) for part in ("train", "test")], data_dir)


def mq2008(data_dir: Path | None) -> Source:
    """Two parts of LETOR 4.0's first fold. It has no prices."""
    train, test = (locate(f"ltr_mq2008/Fold1.{part}.txt.gz", data_dir) for part in ("vali", "test"))
    return Source(read_table(train, OPTIONS), OPTIONS, test=read_table(test, OPTIONS))


def _with_queries(part: str, data_dir: Path | None) -> Table:
    """LightGBM keeps the queries' sizes in a file of their own."""
    table = read_table(locate(f"ltr_lightgbm/rank.{part}.gz", data_dir), OPTIONS)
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
        if costs.get(name, UNKNOWN_COST) != UNKNOWN_COST and column.to_numpy(zero_copy_only=False).any()
    ]

    def narrowed(table: Table) -> Table:
        zeros = pa.array(np.zeros(len(table), np.float32))
        columns = {name: table.columns.get(name, zeros) for name in names}
        return replace(
            table,
            columns=columns | {name: table.columns[table.find(name, "needed")] for name in ("y", "qid")},
        )

    train, *validation, test = map(narrowed, tables)
    prices = [Price(name, exact(int(costs[name]), "A price")) for name in names]
    return Source(train, OPTIONS, test, prices, validation=validation[0] if validation else None)


def _numbers(path: Path) -> np.ndarray:
    try:
        return np.array(read_text(path).split(), int)
    except ValueError:
        raise InputError(
            f"{path} should hold one whole number a line. Replace it with the original."
        ) from None
