import gzip
import io
from itertools import pairwise

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ol_jax.data.schema import TableOptions
from ol_jax.errors import InputError
from ol_jax.io.files import Request
from ol_jax.io.formats import parse, read_feed
from tests import probes

REQUEST = Request("feed", TableOptions(target="y"))
TEXT = 'Visits\r\n\r\nheight;note;y\r\n1,5;"two\nlines; ""quoted""";é\r\n\r\n2,5;5\'11";b\r\n3;"";c'


class Pipe(io.RawIOBase):
    """Gives one piece at each read."""

    def __init__(self, pieces):
        self.pieces = [piece for piece in pieces if piece]

    def readable(self):
        return True

    def readinto(self, buffer):
        piece = self.pieces.pop(0) if self.pieces else b""
        buffer[: len(piece)] = piece
        return len(piece)


def feed(*pieces):
    return read_feed(io.BufferedReader(Pipe(pieces)), REQUEST)


def rows(tables):
    return [
        (line, *cells)
        for table in tables
        for line, *cells in zip(
            table.lines, *(column.to_pylist() for column in table.columns.values()), strict=True
        )
    ]


@given(
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]), st.sets(st.integers(8, 120), max_size=6), st.booleans()
)
def test_where_a_pipe_is_cut_changes_nothing(encoding, cuts, packed):
    content = gzip.compress(TEXT.encode(encoding)) if packed else TEXT.encode(encoding)
    edges = [0, *sorted(cuts), None]
    tables = list(feed(*(content[start:stop] for start, stop in pairwise(edges))))
    assert rows(tables) == rows([parse(TEXT.encode(), REQUEST)])
    assert {table.decimal for table in tables} == {","}


def test_a_row_is_given_before_the_next_is_read():
    pipe = Pipe([b"a,y\n", b"1,x\n2,", b"x\n"])
    assert len(next(read_feed(io.BufferedReader(pipe), REQUEST))) == 1
    assert pipe.pieces == [b"x\n"]


def test_whole_numbers_do_not_settle_the_decimal_mark():
    assert [table.decimal for table in feed(b"a;b;y\n1;2;x\n", b"1,234;2,5;x\n", b"1;2;x\n")] == [None, *",,"]


def test_a_quote_inside_a_cell_holds_no_row_back():
    assert len(next(feed(b'a,y\nthe 5 "inch,x\n2,x\n', b"3,x\n"))) == 2


def test_the_rows_before_a_bad_one_are_given():
    tables = []
    with pytest.raises(InputError, match="line 5: 3 cells"):
        tables.extend(feed(b"a,y\n1,x\n", b"2,x\n3,x\n4,x,x\n5,x\n"))
    assert [row[0] for row in rows(tables)] == [2, 3, 4]


def test_other_formats_are_read_whole():
    content = probes.patients(2500)[0].to_parquet()
    assert [
        len(table) for table in feed(*(content[at : at + 999] for at in range(0, len(content), 999)))
    ] == [834, 833, 833]
