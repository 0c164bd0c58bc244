"""Encodings, compression, workbooks, binary formats and the options of `read_table`."""

import numpy as np
import openpyxl
import pandas as pd
import pyreadstat
import pytest

import bnpcopula as bnp
from bnpcopula.data import frames

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "site": np.resize(["East", "North Bay"], 40),
        "length": RNG.normal(45, 5, 40).round(1),
        "change": np.append(RNG.normal(0, 2, 39).round(2), 0),
    }
)
NAMES = ["length", "change"]
WRITERS = {
    **{
        f"csv.{suffix}": lambda path: FRAME.to_csv(path, index=False)
        for suffix in ("gz", "bz2", "xz", "zip")
    },
    "feather": FRAME.to_feather,
    "parquet": FRAME.to_parquet,
    "dta": lambda path: FRAME.to_stata(path, write_index=False),
    "sav": lambda path: pyreadstat.write_sav(FRAME, path),
    "xpt": lambda path: pyreadstat.write_xport(FRAME, path, file_format_version=5),
    "xlsx": lambda path: FRAME.to_excel(path, index=False),
}


@pytest.mark.parametrize("suffix", WRITERS)
def test_each_format_gives_the_same_table(tmp_path, suffix):
    WRITERS[suffix](tmp_path / f"data.{suffix}")
    table, schema = bnp.prepare(bnp.read_table(tmp_path / f"data.{suffix}"), covariates=["site"])
    assert schema.names == NAMES
    assert schema.covariates[0].levels == ("East", "North Bay")
    np.testing.assert_allclose(table.values, FRAME[NAMES], rtol=1e-14)


@pytest.mark.parametrize("suffix", [*WRITERS, "sas7bdat", "csv.zst"])
def test_a_wrong_or_absent_file_is_an_error(tmp_path, suffix):
    with pytest.raises((FileNotFoundError, bnp.InputError), match=r"data\."):
        bnp.read_table(tmp_path / f"data.{suffix}")
    (tmp_path / f"data.{suffix}").write_text("a,b\n1,2\n" * 50)
    with pytest.raises(bnp.InputError, match="cannot be read as a table"):
        bnp.read_table(tmp_path / f"data.{suffix}")


@pytest.mark.parametrize("row_count", [40, 4000])
@pytest.mark.parametrize(
    ("encoding", "name", "levels"),
    [
        ("cp1252", "length", ["España", "France", "Perú"]),
        ("cp1252", "length", ["Genève", "Zürich"]),
        ("cp1252", "temp °C", ["a", "b"]),
        ("cp1252", "mass µg", ["a", "b"]),
        ("utf-8", "length", ["Foë Löfä-Neçfâbä", "East"]),
        ("utf-16", "długość", ["Łódź", "東京"]),
        ("cp932", "長さ", ["東京", "大阪", "北海道"]),
    ],
)
def test_the_encoding_is_detected_and_named(tmp_path, row_count, encoding, name, levels):
    values = np.resize(FRAME["length"], row_count)
    expected = pd.DataFrame({"site": np.resize(levels, row_count), name: values})
    expected.to_csv(tmp_path / "data.csv", index=False, encoding=encoding)
    frame = bnp.read_table(tmp_path / "data.csv")
    assert list(frame.columns) == ["site", name]
    assert frame["site"].tolist() == expected["site"].tolist()
    assert f"encoding {encoding}, separator ','" in bnp.prepare(frame)[1].notes[0]


def test_options_override_detection(tmp_path):
    (tmp_path / "data.csv").write_text("město:x\nPlzeň:1,500\nŁódź:2,250\n", encoding="cp1250")
    frame = bnp.read_table(tmp_path / "data.csv", "cp1250", ":", ",")
    assert frame.to_dict("list") == {"město": ["Plzeň", "Łódź"], "x": ["1.500", "2.250"]}
    with pytest.raises(bnp.InputError, match="encoding="):
        bnp.read_table(tmp_path / "data.csv", encoding="utf-8")


@pytest.mark.parametrize(
    ("suffix", "options"),
    [
        ("csv", {"encoding": "klingon"}),
        ("csv", {"encoding": "hex"}),
        ("csv", {"separator": ";;"}),
        ("csv", {"separator": '"'}),
        ("csv", {"decimal": ";"}),
        ("csv", {"sheet": "Data"}),
        ("xlsx", {"sheet": 1.5}),
        ("xlsx", {"separator": ";"}),
        ("parquet", {"decimal": ","}),
    ],
)
def test_invalid_options_are_refused(tmp_path, suffix, options):
    with pytest.raises(bnp.InputError, match=f"^{next(iter(options))}"):
        bnp.read_table(tmp_path / f"data.{suffix}", **options)


@pytest.fixture
def workbook_path(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx", engine="openpyxl") as writer:
        for name, row_count in {"Old": 10, "2020": 20, "2021": 30}.items():
            FRAME.head(row_count).to_excel(writer, sheet_name=name, index=False)
        writer.book["Old"].sheet_state = "hidden"
    return tmp_path / "data.xlsx"


def test_the_first_visible_sheet_is_read_and_the_others_are_named(workbook_path):
    schema = bnp.prepare(bnp.read_table(workbook_path))[1]
    assert schema.rows == 20
    assert "Read sheet '2020'. Other sheets: 'Old' (hidden), '2021'." in schema.notes[0]


@pytest.mark.parametrize(("sheet", "count"), [("old", 10), (0, 10), ("2", 30), (2021, 30)])
def test_a_sheet_is_selected_by_name_or_index(workbook_path, sheet, count):
    assert len(bnp.read_table(workbook_path, sheet=sheet)) == count


@pytest.mark.parametrize("sheet", ["Data", 3, -1])
def test_an_unknown_sheet_is_an_error(workbook_path, sheet):
    with pytest.raises(bnp.InputError, match="'Old', '2020', '2021'"):
        bnp.read_table(workbook_path, sheet=sheet)


def test_empty_sheets_and_cover_sheets_are_skipped(tmp_path):
    with pd.ExcelWriter(tmp_path / "data.xlsx", engine="openpyxl") as writer:
        pd.DataFrame().to_excel(writer, sheet_name="Empty")
        pd.DataFrame({"About": ["Field survey"]}).to_excel(writer, sheet_name="Cover", index=False)
        FRAME.to_excel(writer, sheet_name="Data", index=False)
    assert len(bnp.read_table(tmp_path / "data.xlsx")) == len(FRAME)
    with pytest.raises(bnp.InputError, match="sheet 'Empty' is empty"):
        bnp.read_table(tmp_path / "data.xlsx", sheet=0)


def test_typed_numbers_and_merged_labels_in_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    for row in [["site", "x", "y"], ["East", 1.128, "1,5"], [None, 978, "1.200,5"]]:
        workbook.active.append(row)
    workbook.active.merge_cells("A2:A3")
    workbook.save(tmp_path / "data.xlsx")
    assert bnp.read_table(tmp_path / "data.xlsx").to_dict("list") == {
        "site": ["East", "East"],
        "x": ["1.128", "978"],
        "y": ["1.5", "1200.5"],
    }


@pytest.mark.parametrize(("suffix", "method"), [("csv", "to_csv"), ("xlsx", "to_excel")])
def test_formula_errors_are_missing_and_counted(tmp_path, suffix, method):
    frame = FRAME.astype({"length": object})
    frame.loc[[1, 2, 7], "length"] = ["#DIV/0!", "#VALUE!", "#N/A"]
    getattr(frame, method)(tmp_path / f"data.{suffix}", index=False)
    table, schema = bnp.prepare(bnp.read_table(tmp_path / f"data.{suffix}"))
    assert np.flatnonzero(np.isnan(table.values[:, 0])).tolist() == [1, 2, 7]
    assert "Formula errors read as missing values: 3 in 'length'." in schema.notes


@pytest.mark.parametrize("index", [["length"], ["site", "length"]])
def test_a_named_parquet_index_is_a_column(tmp_path, index):
    FRAME.set_index(index).to_parquet(tmp_path / "data.parquet")
    pd.testing.assert_frame_equal(bnp.read_table(tmp_path / "data.parquet")[FRAME.columns], FRAME)


def test_a_wide_file_is_refused_without_parsing_every_column(tmp_path, monkeypatch):
    values = RNG.normal(size=(20, 5000)).round(4)
    pd.DataFrame(values).add_prefix("c").to_csv(tmp_path / "wide.csv", index=False)
    frame, examined = bnp.read_table(tmp_path / "wide.csv"), []
    monkeypatch.setattr(frames, "find_exclusion_reason", examined.append)
    with pytest.raises(bnp.InputError, match=r"5,000 columns.*over the limit of 100"):
        bnp.prepare(frame)
    assert len(examined) == 101
    table, _ = bnp.prepare(frame, ["c7", "c4999"])
    np.testing.assert_array_equal(table.values, values[:, [7, 4999]])
