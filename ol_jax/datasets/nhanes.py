"""Diabetes from the NHANES survey, with the variables and prices of Kachuee et al. (ICLR 2019)."""

import hashlib
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from ol_jax.data import nhanes_book as book
from ol_jax.data.addresses import Address
from ol_jax.data.nhanes_book import CYCLE, CYCLES, GLUCOSE, NAMES, RESPONDENT, VARIABLES
from ol_jax.data.prices import Price, exact
from ol_jax.data.schema import TableOptions
from ol_jax.data.table import Table
from ol_jax.datasets import source
from ol_jax.datasets.source import Source, cache_folder, find
from ol_jax.errors import InputError, warn
from ol_jax.files import replacing
from ol_jax.io.files import Request, read_bytes
from ol_jax.io.statistical import read_xport

TARGET = "diagnosis"
JOINED = "nhanes/nhanes_1999_2016_raw.csv.gz"
COLUMNS = [RESPONDENT, CYCLE, *NAMES, GLUCOSE]
DECIMALS = 6
"""XPT's base-16 floats can miss the nearest double by a bit. No answer has more than two decimals."""
CHECKSUMS: dict[int, str] = {
    1: "21a53d92b0bceb93113281ed0f39438d64b64437dcd9c45fa0d6ed6b3f9a38f3",
    2: "294c4a518f5638c4df7b3e9ef1cb6f3b4edb2470267b0ebd286e15cbe966cfc3",
    3: "a9a0fd7b1756627c7852792aa8159a115a019d194da8260fd71ab98693ad62f5",
    4: "dad949dc7469841035c38ec719800ebcbbdda65e0555853f652d63b38e6562c9",
    5: "94686f6b7bba221da83c2ced2fdd9f6e7b9b66fb530a0916c491369502debcbd",
    6: "272119b90ebbbcc0d15fea10daef1956f86e14349779b9f12051dc9000db1924",
    7: "e3911faa20ddb94d940e5a69c3964b6fb209113c1b1a62167766daf6692992dd",
    8: "d2b9337bcf557db41b3a6ca6edc9662dc592bc4264abaa335cebeace68943d24",
    9: "6859a81bf7ac8f98f025479b0f0a0933a4bcd2500eb37cb36bf897f8286f14d4",
}
"""Of each cycle's rows in the table on which the documented results were measured."""


def diabetes(data_dir: Path | None) -> Source:
    """Only the people whose glucose was measured."""
    survey = read_survey(data_dir).dropna(subset=GLUCOSE)
    glucose = survey[GLUCOSE]
    return _source("diabetes", survey, normal=glucose < 100, diabetic=glucose > 125)


def diabetes_paper(data_dir: Path | None) -> Source:
    """The authors' labels. The mean makes everyone unmeasured pre-diabetic, so gaps leak the label."""
    survey = read_survey(data_dir)
    glucose = survey[GLUCOSE].fillna(survey[GLUCOSE].mean())
    return _source("diabetes-paper", survey, normal=glucose <= 100, diabetic=glucose >= 125)


def prices() -> list[Price]:
    return [Price(variable.name, exact(float(variable.price), "A price")) for variable in VARIABLES]


def read_survey(data_dir: Path | None) -> pd.DataFrame:
    """A row for each respondent, in raw codes: a joined copy, or else the CDC's XPT files, joined."""
    if not (path := find(JOINED, data_dir)) and source.mirror():
        with suppress(source.DownloadError):
            path = source.download(JOINED, Address(f"{source.mirror()}/{JOINED}", signature=b"\x1f\x8b"))
    if path and not path.is_relative_to(cache_folder()):
        return _read_joined(path, [RESPONDENT, GLUCOSE, *NAMES])
    survey = _read_joined(path, COLUMNS) if path else _build(data_dir)
    _warn_if_revised(survey)
    return survey


def join(files: Mapping[Path, Sequence[str]]) -> pd.DataFrame:
    """The named variables of each XPT file, for the respondents of the first."""
    first, *others = (_read_xpt(path, names) for path, names in files.items())
    answers = pd.concat([first, *(other.reindex(first.index) for other in others)], axis=1)
    return answers.sort_index().reset_index().round(DECIMALS)


def checksum(rows: pd.DataFrame) -> str:
    """Of the values alone, however they were stored."""
    cells = np.nan_to_num(rows[COLUMNS].to_numpy() * 10**DECIMALS, nan=-1)
    return hashlib.sha256(np.rint(cells).astype("<i8").tobytes()).hexdigest()


def _source(name: str, survey: pd.DataFrame, normal: pd.Series, diabetic: pd.Series) -> Source:
    columns = {variable: survey[variable].to_numpy() for variable in (RESPONDENT, *NAMES)}
    columns[TARGET] = np.select([normal, diabetic], ["normal", "diabetes"], "prediabetes")
    categories = {each.name: tuple(map(str, each.levels)) for each in VARIABLES if each.levels}
    # As options, the codes for "refused" and "don't know" are stored with a model and apply to new rows too.
    refusals = tuple(
        f"{variable.name}={code:g}"
        for variable in VARIABLES
        if variable.cutoff is not None
        for code in np.unique(columns[variable.name][columns[variable.name] > variable.cutoff])
    )
    options = TableOptions(target=TARGET, id=RESPONDENT, categorical=tuple(categories), missing=refusals)
    return Source(Table.from_arrays(name, columns), options, prices=prices(), categories=categories)


def _build(data_dir: Path | None) -> pd.DataFrame:
    stems = [stem for cycle in CYCLES for stem in book.files_of(cycle)]
    try:
        paths = {stem: source.locate(book.xpt_path(stem), data_dir) for stem in stems}
    except InputError as error:
        absent = sum(find(book.xpt_path(stem), data_dir) is None for stem in stems)
        place = (source.data_folder(data_dir) or cache_folder()) / JOINED
        raise InputError(
            f"{error} {absent} of NHANES's {len(stems)} files are absent: `python -m ol_jax.data.addresses` "
            f"lists them. A joined copy at {place} also does."
        ) from None
    cycles = [
        join({paths[stem]: names for stem, names in book.files_of(cycle).items()}).assign(**{CYCLE: cycle})
        for cycle in CYCLES
    ]
    survey = pd.concat(cycles, ignore_index=True).reindex(columns=COLUMNS).astype(np.float64)
    with suppress(OSError):  # With no cache to write to, the files are joined each time.
        (path := cache_folder() / JOINED).parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(".lock")), replacing(path) as file:
            survey.to_csv(file, index=False, compression={"method": "gzip", "compresslevel": 1})
    return survey


def _read_xpt(path: Path, names: Sequence[str]) -> pd.DataFrame:
    columns = read_xport(read_bytes(path), Request(str(path), TableOptions())).columns
    remedy = f"Replace it with the CDC's file of that name, or provide {JOINED}."
    if absent := [name for name in (RESPONDENT, *names) if name not in columns]:
        raise InputError(f"{path} has no variable {absent[0]}. {remedy}")
    cells = {name: columns[name].to_numpy(zero_copy_only=False) for name in (RESPONDENT, *names)}
    try:
        answers = pd.DataFrame(cells, dtype=np.float64).set_index(RESPONDENT)
    except ValueError:
        raise InputError(f"{path} has text where numbers belong. {remedy}") from None
    if not answers.index.is_unique:
        raise InputError(f"{path} has more than one row for a respondent. {remedy}")
    return answers


def _read_joined(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        return pd.read_csv(path, usecols=columns, dtype=np.float64)
    except (OSError, EOFError, ValueError, zlib.error) as error:
        raise InputError(
            f"{path} cannot be read ({error}). Replace it with a whole copy, or delete it to have it rebuilt."
        ) from None


def _warn_if_revised(survey: pd.DataFrame) -> None:
    """The CDC corrects files in place and keeps no old ones, so a refusal would leave no remedy."""
    revised = [cycle for cycle in CYCLES if checksum(survey[survey[CYCLE] == cycle]) != CHECKSUMS[cycle]]
    if revised:
        years = ", ".join(f"{book.first_year(cycle)}-{book.first_year(cycle) + 1}" for cycle in revised)
        warn(
            f"NHANES {years} differs from the table behind the documented results, so yours may differ too. "
            f"The CDC may have revised a file. To start afresh, delete {(cache_folder() / JOINED).parent}."
        )
