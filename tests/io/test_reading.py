"""However a table was saved, it is read as the clean one is, or refused with the cause."""

import csv
import gzip
import io
import re
import unicodedata
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ol_jax.data.cells import Column
from ol_jax.data.schema import NO_LABEL, UNSEEN, Feature, Schema, TableOptions
from ol_jax.datasets.loading import load_rows
from ol_jax.errors import InputError, InputWarning
from ol_jax.io.files import Request
from ol_jax.io.formats import parse

pytestmark = pytest.mark.filterwarnings("error::ol_jax.errors.InputWarning")

SCHEMA = Schema(
    features=(Feature("age"), Feature("net_pay"), Feature("city", ("Oslo", "Zürich"))),
    classes=("0", "1"),
    options=TableOptions(target="ill"),
)
NAMES = ("age", "net_pay", "city", "ill")
HEADER = "age,net_pay,city,ill\n"
BODY = "31,1250.5,Zürich,1\n47,-0.25,Oslo,0\n58,NA,Oslo,1\n"
CLEAN = HEADER + BODY
CELLS = [[31, 1250.5, 1], [47, -0.25, 0], [58, np.nan, 0]]
EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")

SAVED = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons": CLEAN.replace(",", ";"),
    "bars": CLEAN.replace(",", "|"),
    "runs of spaces": " " + CLEAN.replace(",", "   ").replace("\n", "  \n"),
    "padded cells": CLEAN.replace(",", " , "),
    "quoted cells": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "decimal commas": EUROPEAN,
    "quoted decimal commas": re.sub(r"(-?\d+)\.(\d+)", r'"\1,\2"', CLEAN),
    "thousands": CLEAN.replace("1250.5", '"$1,250.50"'),
    "european thousands": EUROPEAN.replace("1250,5", "1.250,50 €"),
    "typographic minus": CLEAN.replace("-", "\N{MINUS SIGN}"),
    "exponents": CLEAN.replace("1250.5", "1.2505E+03").replace(",1\n", ",1.000000e+00\n"),
    "labels as floats": CLEAN.replace(",1\n", ",1.0\n", 1),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.rstrip(),
    "utf-8 mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "separate accents": unicodedata.normalize("NFD", CLEAN),
    "gzip": gzip.compress(CLEAN.encode()),
    "titles": "Who is ill\nExported 2024-01-31, by age\n\n" + CLEAN,
    "padded title": "Survey,,,\n,,,\n" + CLEAN,
    "separator hint": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "trailing separators below the header": HEADER + BODY.replace("\n", ",\n"),
    "other case": "AGE,Net Pay,City,Ill\n" + BODY.replace("Oslo", "OSLO"),
    "other order, extra column": "".join(
        ",".join([*reversed(line.split(",")), "note"]) + "\n" for line in CLEAN.splitlines()
    ),
    **{
        f"gap as {gap!r}": CLEAN.replace("NA", gap)
        for gap in ["", "?", "n/a", "NaN", "null", "None", "-", "."]
    },
}

REFUSED = {
    "empty": ("\n\n", "is empty"),
    "header only": (HEADER, "no rows below its header"),
    "no header": ("31,1250.5,2,1\n47,3,4,0\n", "line 1: there are only numbers.*--names"),
    "short row": (CLEAN + "60,5\n", "line 5: 2 cells.*header on line 1 has 4"),
    "long row": (CLEAN + "60,5,5,Oslo,1\n", "line 5: 5 cells"),
    "open quote": (CLEAN + '60,5,"Oslo,1\n61,5,Oslo,1\n', "line 5: a quoted cell"),
    "repeated column": (CLEAN.replace("city", "age"), "more than one column is called 'age'"),
    "repeated header": (CLEAN + CLEAN, "line 5: the header appears again"),
    "totals": (CLEAN + "Total,1250.25,,\n", "line 5: .*totals"),
    "absent feature": (CLEAN.replace("city", "cty"), "no column 'city'.*Did you mean 'cty'"),
    "text among numbers": ("Title\n\n" + CLEAN.replace("47", "old"), "line 5, column 'age': 'old'.*age=old"),
    "line after a long cell": (CLEAN.replace("Zürich", '"Zür\nich"').replace("47", "x"), "line 4, column"),
    "infinity": (CLEAN.replace("47", "inf"), "line 3, column 'age'.*infinite"),
    "beyond float32": (CLEAN.replace("47", "1e39"), "line 3, column 'age'.*too large"),
    "unclear mark": ("age;net_pay;city;ill\n31;1.250;Oslo;1\n", "'1.250' can be read.*--decimal"),
    "mixed marks": (EUROPEAN.replace("NA", "3.5").replace("-0,25", "1.250"), "line 3.*decimal comma"),
    "quote closed rows later": (
        CLEAN.replace("Zürich", '"Zürich').replace("NA", '"5"'),
        "line 2: a quoted cell",
    ),
    "spss": (b"$FL2@(#) IBM SPSS STATISTICS", "an SPSS file"),
    "rds": (gzip.compress(b"X\n\x00\x00\x00\x03"), "an R data file"),
    "matlab": (b"MATLAB 5.0 MAT-file", "a MATLAB file"),
    "unknown class": (CLEAN.replace(",0\n", ",2\n"), "line 3, column 'ill': '2' is not a class"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
    "parquet": (b"PAR1\x15\x04", "Parquet"),
    "xlsx": (b"PK\x03\x04\x14", "xlsx"),
    "note below": (CLEAN + "\nSource: the survey,,,\n", "line 6: .*a note below"),
    "failed formula": (
        CLEAN.replace("Zürich", "#REF!"),
        "line 2, column 'city': '#REF!' is a formula's error",
    ),
    "xls": (b"\xd0\xcf\x11\xe0", "xls"),
    "json": ('[{"age": 31}]', "JSON"),
    "binary": (bytes(range(256)), "not text"),
}


def read(path, *, labelled=True, **flags):
    return load_rows(str(path), SCHEMA, labelled=labelled, options=TableOptions(**flags))


@pytest.mark.parametrize("content", SAVED.values(), ids=SAVED)
def test_a_saved_table_reads_as_the_clean_one(write, content):
    rows = read(write(content))
    np.testing.assert_array_equal(rows.cells, CELLS)
    assert rows.labels.tolist() == [1, 0, 1]
    assert rows.ids.tolist() == ["1", "2", "3"]


@pytest.mark.parametrize(("content", "message"), REFUSED.values(), ids=REFUSED)
def test_an_unclear_table_is_refused_with_the_cause(write, content, message):
    with pytest.raises(InputError, match=f"table.csv.*{message}"):
        read(write(content))


@pytest.mark.parametrize(
    "content",
    [BODY, CLEAN, "Survey\n" + BODY, re.sub(r",\d\n", "\n", BODY), BODY.replace(",1\n", ",junk\n")],
    ids=["no header", "header", "title", "no target", "target ignored"],
)
def test_names_describe_a_file_with_or_without_header_and_target(write, content):
    rows = read(write(content), labelled=False, names=NAMES)
    np.testing.assert_array_equal(rows.cells, CELLS)
    assert (rows.labels == NO_LABEL).all()


def test_a_short_first_row_is_not_taken_for_a_title(write):
    with pytest.raises(InputError, match="line 1: 2 cells"):
        read(write("20,5\n" + BODY), names=NAMES)


def test_trailing_separators_are_not_taken_for_a_target_column(write):
    with pytest.raises(InputError, match="either 'ill' is left out or 'net_pay' is empty"):
        read(write("Oslo,31,5,\n"), labelled=False, names=("ill", "city", "age", "net_pay"))


@pytest.mark.parametrize(("mark", "value"), [(".", 1.25), (",", 1250)])
def test_the_decimal_flag_settles_an_unclear_number(write, mark, value):
    assert read(write("age;net_pay;city;ill\n31;1.250;Oslo;1\n"), decimal=mark).cells[0, 1] == value


def test_a_legacy_encoding_is_warned_of_unless_it_is_named(write):
    path = write(CLEAN.encode("cp1252"))
    with pytest.warns(InputWarning, match="Windows-1252"):
        np.testing.assert_array_equal(read(path).cells, CELLS)
    np.testing.assert_array_equal(read(write(CLEAN.encode("mac-roman")), encoding="mac-roman").cells, CELLS)


@pytest.mark.parametrize("flag", ["separator", "decimal", "encoding"])
def test_an_unusable_format_flag_is_named(write, flag):
    with pytest.raises(InputError, match=f"--{flag}"):
        read(write(CLEAN), **{flag: "nonsense"})


def test_an_unnamed_index_is_left_out(write):
    indexed = "".join(f"{number or ''},{line}\n" for number, line in enumerate(CLEAN.splitlines()))
    with pytest.warns(InputWarning, match="column 1 has no name"):
        np.testing.assert_array_equal(read(write(indexed)).cells, CELLS)


def test_an_unseen_category_is_marked_and_reported(write):
    with pytest.warns(InputWarning, match="'Bern', first on line 2"):
        assert read(write(CLEAN.replace("Zürich", "Bern"))).cells[:, 2].tolist() == [UNSEEN, 0, 0]


def test_stored_gap_codes_and_ids_apply_to_new_rows(write):
    schema = replace(SCHEMA, options=TableOptions(target="ill", id="who", missing=("age=99", "city=X")))
    rows = load_rows(str(write("who,age,net_pay,city\n007,99.0,99,X\n")), schema, labelled=False)
    np.testing.assert_array_equal(rows.cells, [[np.nan, 99, np.nan]])
    assert rows.ids.tolist() == ["007"]


@settings(max_examples=60, derandomize=True, database=None, deadline=None)
@given(
    rows=st.lists(
        st.tuples(
            st.floats(width=32, allow_nan=False, allow_infinity=False),
            st.text('ab,;|" \t\né', min_size=1).filter(lambda text: text == text.strip()),
        ),
        min_size=1,
        max_size=6,
    ),
    separator=st.sampled_from(",;\t|"),
    decimal=st.sampled_from(".,"),
)
def test_what_a_csv_writer_wrote_is_read_back(rows, separator, decimal):
    file = io.StringIO()
    written = [(f"{number:.17e}".replace(".", decimal), text) for number, text in rows]
    csv.writer(file, delimiter=separator).writerows([("x", "y"), *written])
    table = parse(file.getvalue().encode(), Request("file", TableOptions(target="y")))
    numbers, texts = Column(table, "x").numbers().tolist(), table.columns["y"].to_pylist()
    assert list(zip(numbers, texts, strict=True)) == rows
