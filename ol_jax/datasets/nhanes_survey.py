"""The survey's answers as one table, joined from the CDC's XPT files unless a joined copy is at hand."""

import hashlib
import warnings
import zlib
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from ol_jax.data.schema import TableOptions
from ol_jax.datasets.addresses import Address
from ol_jax.datasets.download import DownloadError, cache_folder, download, mirror
from ol_jax.datasets.nhanes_book import (
    CYCLE,
    CYCLES,
    GLUCOSE,
    NAMES,
    RESPONDENT,
    files_of,
    first_year,
    xpt_path,
)
from ol_jax.datasets.source import data_folder, find, locate
from ol_jax.errors import InputError, InputWarning
from ol_jax.files import replacing
from ol_jax.io.files import read_bytes
from ol_jax.io.request import Request
from ol_jax.io.xport import read_xport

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


def read_survey(data_dir: Path | None) -> pd.DataFrame:
    """A row for each respondent, in raw codes."""
    path = find(JOINED, data_dir) or _from_mirror()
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


def _from_mirror() -> Path | None:
    if mirror():
        with suppress(DownloadError):
            return download(JOINED, Address(f"{mirror()}/{JOINED}", signature=b"\x1f\x8b"))
    return None


def _build(data_dir: Path | None) -> pd.DataFrame:
    stems = [stem for cycle in CYCLES for stem in files_of(cycle)]
    try:
        paths = {stem: locate(xpt_path(stem), data_dir) for stem in stems}
    except InputError as error:
        absent = sum(find(xpt_path(stem), data_dir) is None for stem in stems)
        raise InputError(
            f"{error} {absent} of NHANES's {len(stems)} files are absent: `python -m ol_jax.data.addresses` "
            f"lists them. A joined copy at {(data_folder(data_dir) or cache_folder()) / JOINED} also does."
        ) from None
    cycles = [
        join({paths[stem]: names for stem, names in files_of(cycle).items()}).assign(**{CYCLE: cycle})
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
        years = ", ".join(f"{first_year(cycle)}-{first_year(cycle) + 1}" for cycle in revised)
        warnings.warn(
            f"NHANES {years} differs from the table behind the documented results, so yours may differ too. "
            f"The CDC may have revised a file. To start afresh, delete {(cache_folder() / JOINED).parent}.",
            InputWarning,
            stacklevel=2,
        )
