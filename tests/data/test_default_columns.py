"""The columns that are modelled when `columns` is not given."""

import datetime
import decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest

import bnpcopula as bnp

RNG = np.random.default_rng(0)
X = RNG.normal(size=40)
ROWS = np.arange(40)
YEARS = RNG.integers(1990, 2021, 40)
DATES = pd.date_range("2020-01-01", periods=40, freq="5D")


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("dose", ROWS + 1),
        ("DoseMg", ROWS + 1),
        ("age", ROWS + 20),
        ("v", ROWS + 20),
        ("rank", ROWS + 1),
        ("v", RNG.permutation(40) + 1),
        ("years_of_service", ROWS),
        ("price", YEARS),
        ("rain_per_year", YEARS),
        ("lines_of_code", YEARS),
        ("copy_number", ROWS % 7),
        ("income", RNG.integers(20_000, 99_999, 40)),
        ("revenue", RNG.integers(20_000_000, 20_201_231, 40)),
        ("lipid", ROWS**2),
        ("amount", [decimal.Decimal(int(year)) / 4 for year in YEARS]),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_measurements_are_modelled(name, values):
    assert bnp.prepare({"x": X, name: values})[1].names == ["x", name]


@pytest.mark.parametrize(
    ("name", "values", "reason"),
    [
        ("PatientID", ROWS // 2 * 17, "an ID"),
        ("subject", ROWS // 4, "an ID"),
        ("sample_no", ROWS**2, "an ID"),
        ("v", ROWS + 1, "an ID"),
        ("v", RNG.permutation(40) + 70_001, "an ID"),
        ("year", YEARS, "a year"),
        ("BirthYear", YEARS.astype(str), "a year"),
        ("zip", RNG.integers(10_000, 99_999, 40), "a postal code"),
        ("Postal Code", RNG.integers(1000, 9999, 40), "a postal code"),
        ("area", [f"{row * 37:05}" for row in ROWS], "a code"),
        ("v", DATES.strftime("%Y%m%d").astype(int), "a date"),
        ("month", DATES.strftime("%Y%m").astype(int), "a date"),
        ("v", DATES, "dates or times"),
        ("v", pd.to_timedelta(ROWS, "D"), "durations"),
        ("v", [b"\xff\x00"] * 40, "binary"),
        ("v", [[1, 2], [3]] * 20, "lists"),
        ("v", [None] * 40, "empty"),
        ("v", np.full(40, np.nan), "empty"),
        ("age", ["<20", "20-39", ">60", ">60"] * 10, "text"),
        ("age", ["<65", ">=65"] * 20, "text"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_columns_are_excluded_with_a_reason(name, values, reason):
    assert bnp.prepare({"x": X, name: values})[1].left_out == {name: reason}


def test_polars_types_that_are_not_modelled_do_not_stop_a_fit(tmp_path):
    frame = pl.DataFrame(
        {
            "x": X,
            "hash": pl.Series([2**100 + 7 * row for row in range(40)], dtype=pl.Int128),
            "count": pl.Series(ROWS % 9, dtype=pl.Int128),
            "wait": [datetime.timedelta(days=row) for row in range(40)],
            "image": [b"\xff\xfe"] * 40,
            "visits": [[1, 2], [3]] * 20,
        }
    )
    schema = bnp.prepare(frame)[1]
    assert schema.names == ["x", "count"]
    assert list(schema.left_out.values()) == ["an ID", "durations", "binary", "lists"]
    assert bnp.prepare(frame, ["x"])[1].names == ["x"]
    frame.drop("hash", "count").write_parquet(tmp_path / "data.parquet")
    assert bnp.prepare(bnp.read_table(tmp_path / "data.parquet"))[1].names == ["x"]
