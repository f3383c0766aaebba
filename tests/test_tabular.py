import pandas as pd
import pytest
from openpyxl import load_workbook

from ol_jax import InputError
from ol_jax.tabular import table_output

CSV = 'prediction,cost,acquired,code\n\'=1+1,2.5,"a,b",007\nNA,-1e-07,,12\n'


def written(path):
    with table_output(path) as file:
        file.write(CSV)
    return path


def test_a_workbook_has_numbers_as_numbers_and_runs_no_formula(tmp_path):
    rows = [*load_workbook(written(tmp_path / "p.XLSX")).active.rows]
    assert [[cell.value for cell in row] for row in rows] == [
        ["prediction", "cost", "acquired", "code"],
        ["=1+1", 2.5, "a,b", "007"],
        ["NA", -1e-07, None, "12"],
    ]
    assert rows[1][0].data_type == "s"


def test_each_suffix_gives_its_format(tmp_path):
    plain = pd.read_csv(written(tmp_path / "p.csv"))
    assert pd.read_csv(written(tmp_path / "p.csv.gz")).equals(plain)
    assert pd.read_csv(written(tmp_path / "p.tsv"), sep="\t").equals(plain)
    typed = pd.read_parquet(written(tmp_path / "p.parquet"))
    assert (typed.cost.tolist(), typed.code.tolist()) == ([2.5, -1e-07], ["007", "12"])


def test_a_format_that_is_not_written_is_refused(tmp_path):
    with pytest.raises(InputError, match=r"cannot be written as \.xls"):
        written(tmp_path / "p.xls")
    assert not [*tmp_path.iterdir()]
