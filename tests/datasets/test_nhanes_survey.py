import gzip
import hashlib
import shutil

import numpy as np
import pandas as pd
import pytest

from ol_jax.data.addresses import ADDRESSES
from ol_jax.data.nhanes_book import CYCLES, VARIABLES, files_of, xpt_path
from ol_jax.datasets import nhanes
from ol_jax.datasets.nhanes import CHECKSUMS, JOINED, checksum, join, read_survey
from ol_jax.datasets.source import cache_folder
from ol_jax.errors import InputError, InputWarning
from tests.datasets.serving import mirror
from tests.io.saving import xpt

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.delenv("OL_JAX_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture(scope="module")
def joined(data_dir):
    return pd.read_csv(data_dir / JOINED, dtype=np.float64)


@pytest.fixture(scope="module")
def few(joined):
    return joined[joined.SDDSRVYR <= 2].groupby("SDDSRVYR").head(20).reset_index(drop=True)


@pytest.fixture
def raw(few, tmp_path, monkeypatch):
    """A data folder with XPT files for the start of two cycles. People who gave no answer have no row."""
    (tmp_path / "raw/nhanes/xpt").mkdir(parents=True)
    monkeypatch.setattr(nhanes, "CYCLES", (1, 2))
    for cycle, rows in few.groupby("SDDSRVYR"):
        monkeypatch.setitem(CHECKSUMS, cycle, checksum(rows))
        for stem, names in files_of(cycle).items():
            answers = rows[["SEQN", *names]].dropna(subset=names, how="all")
            (tmp_path / "raw" / xpt_path(stem)).write_bytes(xpt(answers[::-1]))
    return tmp_path / "raw"


def test_the_code_book_has_the_authors_facts(data_dir):
    theirs = pd.read_csv(data_dir / "nhanes/variables.csv", index_col="name").sort_values("first_col")
    rows = theirs.drop("LBXGLU").astype(object).fillna("")
    for ours, (name, row) in zip(VARIABLES, rows.iterrows(), strict=True):
        assert (ours.name, ours.price, ours.cutoff or "") == (name, row.cost, row.cutoff)
        assert [" ".join(map(str, codes)) for codes in (ours.levels, ours.files)] == [row.levels, row.cycles]
        assert sorted(ours.files.values()) == row.files.split()
    assert {stem for cycle in CYCLES for stem in files_of(cycle)} == set(" ".join(theirs.files).split())


def test_the_checksums_are_those_of_the_joined_table(joined):
    assert {cycle: checksum(rows) for cycle, rows in joined.groupby("SDDSRVYR")} == CHECKSUMS


def test_the_cdcs_own_files_give_exactly_the_joined_rows(data_dir, joined):
    stems = ("DEMO_H", "BPX_H", "BMX_H", "GLU_H")
    paths = {stem: data_dir / f"nhanes/raw_sample_2013_2014/{stem}.XPT.gz" for stem in stems}
    built = join({path: files_of(8)[stem] for stem, path in paths.items()})
    assert built.shape == (10175, 20)
    np.testing.assert_array_equal(built, joined.loc[joined.SDDSRVYR == 8, built.columns])
    for stem, path in paths.items():
        address = ADDRESSES[xpt_path(stem)]
        assert address.checksums == (hashlib.sha256(gzip.decompress(path.read_bytes())).hexdigest(),)
        assert address.url.endswith(f"/2013/DataFiles/{stem}.xpt")


def test_the_survey_is_downloaded_joined_and_kept(raw, few, monkeypatch):
    with mirror(raw, monkeypatch):
        pd.testing.assert_frame_equal(read_survey(None), few, check_exact=True)
    shutil.rmtree(cache_folder() / "nhanes/xpt")
    pd.testing.assert_frame_equal(read_survey(None), few, check_exact=True)


def test_a_mirrors_joined_copy_is_enough(raw, few, monkeypatch):
    shutil.rmtree(raw / "nhanes/xpt")
    few.to_csv(raw / JOINED, index=False)
    with mirror(raw, monkeypatch):
        pd.testing.assert_frame_equal(read_survey(None), few, check_exact=True)


def test_a_revised_file_is_used_with_a_warning_each_time(raw):
    (raw / xpt_path("L11_B")).write_bytes(xpt(pd.DataFrame({"SEQN": [9966], "LBXFB": [1.5]})))
    for _ in range(2):
        with pytest.warns(InputWarning, match="NHANES 2001-2002 differs"):
            assert read_survey(raw).LBXFB[20] == 1.5


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"SEQN": [1], "OTHER": [1]}, "no variable LBXFB"),
        ({"SEQN": [1, 1], "LBXFB": [1, 2]}, "more than one row"),
        ({"SEQN": [1], "LBXFB": ["high"]}, "text where numbers belong"),
    ],
)
def test_a_wrong_file_is_refused(write, columns, message):
    with pytest.raises(InputError, match=f"LAB11.xpt has .*{message}"):
        join({write(xpt(pd.DataFrame(columns)), "LAB11.xpt"): ["LBXFB"]})


def test_offline_the_message_gives_both_remedies(tmp_path):
    with pytest.raises(
        InputError, match=f"1999/DataFiles/DEMO.xpt.*100 of NHANES's 100.*{tmp_path / JOINED}"
    ):
        read_survey(tmp_path)
