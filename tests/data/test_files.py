"""Common variants of a file give the same table as the plain file."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bnpcopula as bnp

FRAME = bnp.datasets.penguins().drop(columns="year").head(60).assign(island="Île; du, Nord")
CLEAN = FRAME.to_csv(index=False)
GROUPED = FRAME.assign(body_mass_g=FRAME["body_mass_g"].map("{:,.0f}".format, na_action="ignore"))
VARIANTS = {
    "thousands commas": GROUPED.to_csv(index=False).encode(),
    "thousands spaces": GROUPED.replace(",", "\u00a0", regex=True).to_csv(index=False).encode(),
    "thousands points": GROUPED.replace(",", ".", regex=True)
    .to_csv(index=False, sep=";", decimal=",")
    .encode(),
    "semicolons and decimal commas": FRAME.to_csv(index=False, sep=";", decimal=",").encode(),
    "tabs in UTF-16": FRAME.to_csv(index=False, sep="\t").encode("utf-16"),
    "byte order mark and CRLF": CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "title above the header": f"Penguins\nsaved in 2020,,,\n\n{CLEAN}".encode(),
    "empty rows": CLEAN.replace("\n", "\n,,,,,,\n\n", 5).encode(),
    "row labels": FRAME.to_csv().encode(),
    "NA": FRAME.to_csv(index=False, na_rep="NA").encode(),
    "capitals": CLEAN.upper().encode(),
}


def assert_reads_as_clean(data):
    (table, schema), (clean, expected) = bnp.prepare(data), bnp.prepare(FRAME)
    assert [name.lower() for name in schema.names] == expected.names
    np.testing.assert_array_equal(table.observed, clean.observed)


@pytest.mark.parametrize("variant", VARIANTS)
def test_text_files(tmp_path, variant):
    (tmp_path / "data.csv").write_bytes(VARIANTS[variant])
    assert_reads_as_clean(bnp.read_table(tmp_path / "data.csv"))


def test_parquet_excel_and_polars(tmp_path):
    FRAME.to_parquet(tmp_path / "data.parquet")
    FRAME.to_excel(tmp_path / "data.XLSX", index=False, startrow=2, startcol=1, engine="openpyxl")
    for path in tmp_path.iterdir():
        assert_reads_as_clean(bnp.read_table(path))
    assert_reads_as_clean(pl.from_pandas(FRAME))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ("1.5,2\n3,4.5\n5,7\n", "no header"),
        ("a,b\n1,2\n3,oops\n5,7\n6,1\n", "'b' has 'oops' in row 3"),
        ('a,b\n1,"1,200"\n3,"2,350"\n5,700\n', "'b' has '1,200' in row 2"),
        pytest.param("a,b\n1,x\0y\n" + "3,40\n" * 99, "cannot be read as a table", id="NUL"),
        ("a;b\n1,5;1.25\n2,5;3.5\n4,5;2.0\n", "'a' has '1,5' in row 2"),
        ("a,a\n1,2\n3,4\n5,7\n", "2 columns are named 'a'"),
        ("a\n" + "".join(f"{i * i}\n" for i in range(11)) + "385\n", "Row 13 holds the totals"),
        ("a,b\n", "at least 2 rows"),
    ],
)
def test_a_malformed_file_raises_a_specific_error(tmp_path, content, message):
    (tmp_path / "data.csv").write_text(content)
    with pytest.raises(bnp.InputError, match=message):
        bnp.prepare(bnp.read_table(tmp_path / "data.csv"))


def test_ids_and_row_numbers_are_not_modelled_by_default():
    ids = pd.DataFrame({"seq": np.arange(60) + 1, "patient_id": np.arange(60) // 2 * 17})
    assert_reads_as_clean(FRAME.join(ids))
    assert bnp.prepare(FRAME.join(ids), ["seq"])[1].names == ["seq"]
