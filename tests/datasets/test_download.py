import gzip
import hashlib
import runpy

import pooch
import pytest

from ol_jax.data import addresses
from ol_jax.data.addresses import ADDRESSES, Address
from ol_jax.datasets import named
from ol_jax.datasets.source import cache_folder, locate
from ol_jax.errors import InputError
from tests.datasets.serving import mirror

FILE, CONTENT, URL = "toy/rows.data", b"1,2\n" * 100, "https://host.invalid/rows.data"


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch, request):
    if "data_dir" in request.fixturenames:
        request.getfixturevalue("data_dir")
    monkeypatch.delenv("OL_JAX_DATA", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def served(tmp_path):
    (path := tmp_path / "served" / FILE).parent.mkdir(parents=True)
    path.write_bytes(CONTENT)
    return path


@pytest.fixture
def server(served, monkeypatch):
    monkeypatch.setitem(ADDRESSES, FILE, Address(URL, (hashlib.sha256(CONTENT).hexdigest(),)))
    with mirror(served.parents[1], monkeypatch) as server:
        yield server


def cached():
    return [path.name for path in cache_folder().rglob("*") if path.is_file()]


def test_the_data_folder_comes_first_then_the_cache_then_the_host(server, served, tmp_path, capsys):
    assert locate(FILE, served.parents[1]) == served
    assert locate(FILE, tmp_path / "absent") == cache_folder() / FILE
    assert locate(FILE, served.parents[1]) == served
    served.unlink()
    assert locate(FILE, None).read_bytes() == CONTENT
    output = capsys.readouterr()
    assert (output.out, output.err.count("Downloading"), cached()) == ("", 1, ["rows.data"])
    assert not (tmp_path / "absent").exists()


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("rows.data", b"other", "wrong checksum"),
        ("rows.data.gz", gzip.compress(CONTENT, mtime=0)[:-9], "cannot be unpacked"),
        ("other", CONTENT, "answered 404"),
    ],
    ids=["changed", "damaged", "absent"],
)
def test_a_bad_download_is_not_kept(server, served, name, content, cause):
    served.unlink()
    served.with_name(name).write_bytes(content)
    with pytest.raises(InputError, match=f"{cause}.*{URL}"):
        locate(FILE, None)
    assert not cached()


def test_a_connection_that_breaks_once_is_tried_again(server, monkeypatch):
    server.max_bytes = 10
    monkeypatch.setattr(pooch.core.time, "sleep", lambda _: setattr(server, "max_bytes", None))
    assert locate(FILE, None).read_bytes() == CONTENT


def test_a_broken_connection_leaves_nothing_and_can_be_tried_again(server, monkeypatch):
    monkeypatch.setattr(pooch.core.time, "sleep", lambda _: None)
    server.max_bytes = 10
    with pytest.raises(InputError, match="not downloaded"):
        locate(FILE, None)
    assert not cached()
    server.max_bytes = None
    assert locate(FILE, None).read_bytes() == CONTENT


def test_ctrl_c_leaves_nothing(server, monkeypatch):
    def interrupt(_):
        assert "rows.data" not in cached()
        raise KeyboardInterrupt

    monkeypatch.setattr(pooch, "file_hash", interrupt)
    with pytest.raises(KeyboardInterrupt):
        locate(FILE, None)
    assert not cached()


def test_an_error_page_is_not_taken_for_a_file_that_has_no_checksum(server, monkeypatch):
    monkeypatch.setitem(ADDRESSES, FILE, Address(URL, signature=b"HEADER"))
    with pytest.raises(InputError, match="another kind of file"):
        locate(FILE, None)
    assert not cached()


def test_offline_the_message_says_which_file_to_put_where(server, tmp_path, monkeypatch):
    monkeypatch.setenv("OL_JAX_OFFLINE", "1")
    with pytest.raises(InputError, match=f"OL_JAX_OFFLINE.*{URL}.*{tmp_path / FILE}"):
        locate(FILE, tmp_path)
    with pytest.raises(InputError, match=f"Put it at {tmp_path}/ranks/train.txt"):
        locate("ranks/train.txt", tmp_path)


def test_a_cache_that_cannot_be_written_is_named(server, served, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(served))
    with pytest.raises(InputError, match="XDG_CACHE_HOME"):
        locate(FILE, None)


def test_the_real_files_pass_their_checksums_and_give_the_same_sets(data_dir, monkeypatch):
    with mirror(data_dir, monkeypatch):
        for load in (named.heart, named.thyroid, named.spambase):
            downloaded, own = load(None), load(data_dir)
            assert (downloaded.prices, downloaded.table.columns) == (own.prices, own.table.columns)
        for file in ADDRESSES:
            if not file.startswith("nhanes"):
                assert locate(file, None) == cache_folder() / file


def test_the_addresses_of_the_data_sets_are_printed(capsys):
    runpy.run_path(addresses.__file__, run_name="__main__")
    printed = dict(map(str.split, capsys.readouterr().out.splitlines()))
    assert printed["heart/processed.cleveland.data"].endswith("/heart-disease/processed.cleveland.data")
    assert len(printed) > 100
