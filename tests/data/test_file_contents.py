"""Files with quotes, number formats, summary rows or footnotes are read correctly or raise."""

import numpy as np
import pandas as pd
import pytest

import bnpcopula as bnp
from bnpcopula.data import censoring, frames
from bnpcopula.data.files import write_csv

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame(
    {
        "site": np.repeat(["East", "North Bay", "South Bay", "West"], 10),
        "length": RNG.normal(45, 5, 40).round(1),
        "mass": RNG.integers(700, 3000, 40),
        "change": RNG.normal(0, 2, 40).round(2),
    }
)
NAMES = ["length", "mass", "change"]
CLEAN = FRAME.to_csv(index=False)


@pytest.fixture
def read_text(tmp_path):
    def read_text(text, **options):
        (tmp_path / "data.csv").write_text(text, encoding="utf-8")
        return bnp.read_table(tmp_path / "data.csv", **options)

    return read_text


def assert_is_clean(frame):
    """Assert that `frame` has the rows of FRAME, and return the summary's notes."""
    table, schema = bnp.prepare(frame, covariates=["site"])
    assert schema.names == NAMES
    assert len(frame) == len(FRAME)
    np.testing.assert_array_equal(table.values, FRAME[NAMES])
    assert schema.covariates[0].levels == ("East", "North Bay", "South Bay", "West")
    return " ".join(schema.notes)


def format_row(label, values):
    return ",".join([label, *(f"{value:.2f}" for value in values)]) + "\n"


@pytest.mark.parametrize("row_count", [40, 3000])
@pytest.mark.parametrize("index", [3, -5])
@pytest.mark.parametrize("cell", ['"big one', '12" pipe'])
def test_a_stray_quote_loses_no_row(read_text, row_count, index, cell):
    lines = [f"{row / 8},{3 * row},East" for row in range(row_count)]
    lines[index] = lines[index].replace("East", cell)
    frame = read_text("\n".join(["length,mass,site", *lines]))
    assert frame["mass"].astype(int).tolist() == list(range(0, 3 * row_count, 3))
    assert frame["site"].iloc[index] == cell


@pytest.mark.parametrize("index", [1, 2500])
@pytest.mark.parametrize("cell", ["Bay, North", "two\nlines", '5" pipe', '"quoted"'])
def test_one_quoted_cell_is_read_anywhere_in_a_file(read_text, index, cell):
    expected = pd.concat([FRAME] * 70, ignore_index=True)
    expected.loc[index, "site"] = cell
    assert read_text(expected.to_csv(index=False))["site"].tolist() == expected["site"].tolist()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('1.5,"open,x', "quote before 'open,x' in row 32"),
        ('"1.5,open,x', "quote before '1.5,open,x' in row 32"),
        ('1.5,"Bay, North","open', "row 32 has .* stray separator, quote"),
    ],
)
def test_an_unclosed_quote_among_quoted_cells_is_an_error(read_text, line, message):
    lines = [f'{row / 8},"Bay, North",x' for row in range(40)]
    lines[30] = line
    with pytest.raises(bnp.InputError, match=message):
        read_text("\n".join(["length,site,note", *lines]))


@pytest.mark.parametrize("visits", [["2,3", "1", "1,2"], [f"{i},{i + 2}" for i in range(1, 15)]])
def test_a_column_of_lists_does_not_rescale_another_column(read_text, visits):
    frame = pd.DataFrame({"conc": np.arange(40) / 8 + 1.001, "visits": np.resize(visits, 40)})
    text = frame.to_csv(index=False, sep=";", float_format="%.3f")
    with pytest.raises(bnp.InputError, match=r"'conc' has '1.001' in row 2.*decimal="):
        read_text(text)
    for result in (
        read_text(text, decimal="."),
        read_text(frame.to_csv(index=False, float_format="%.3f")),
    ):
        np.testing.assert_allclose(frames.read_numbers(result, "conc"), frame["conc"])


@pytest.mark.parametrize("separator", [";", "\t", ","])
def test_thousands_points_among_three_digit_integers_require_the_decimal_option(
    read_text, separator
):
    text = "price;area\n1.128;91\n978;38\n2.007;39\n".replace(";", separator)
    with pytest.raises(bnp.InputError, match=r"'price' has '1.128' in row 2.*decimal=','"):
        read_text(text)
    assert read_text(text, decimal=",")["price"].tolist() == ["1128", "978", "2007"]
    assert read_text(text, decimal=".")["price"].tolist() == ["1.128", "978", "2.007"]


def test_a_version_column_does_not_rescale_decimal_commas(read_text):
    text = "conc;version\n1,504;2.1\n3,562;2.2\n1,295;2.1\n"
    with pytest.raises(bnp.InputError, match=r"'conc' has '1,504' in row 2.*decimal="):
        bnp.prepare(read_text(text))
    assert read_text(text, decimal=",")["conc"].tolist() == ["1.504", "3.562", "1.295"]


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("length", "{}%"),
        ("length", "{} %"),
        ("mass", "${:,}"),
        ("change", "{} €"),
        ("change", "£{}"),
    ],
)
def test_percent_signs_and_currency_symbols_are_ignored(read_text, name, template):
    assert_is_clean(
        read_text(FRAME.assign(**{name: FRAME[name].map(template.format)}).to_csv(index=False))
    )


def test_currency_with_decimal_commas(read_text):
    frame = read_text("price;area\n1.128,50 €;91\n-978,00 €;38\n")
    assert frames.read_numbers(frame, "price").tolist() == [1128.5, -978]
    assert "separator ';' and decimal mark ','" in frames.get_notes(frame, [])[0]


@pytest.mark.parametrize("cells", [["$3", "$4", "€5"], ["0.3", "0.4", "50%"], ["1", "2", "--5"]])
def test_mixed_units_are_an_error(cells):
    with pytest.raises(bnp.InputError, match=f"'x' has '{cells[-1]}' in row 2"):
        bnp.prepare({"x": cells})


def test_subtotals_are_skipped_and_named(read_text):
    groups = [
        group.to_csv(index=False, header=False) + format_row(f"{site} Total", group[NAMES].sum())
        for site, group in FRAME.groupby("site")
    ]
    text = "".join([CLEAN.partition("\n")[0], "\n", *groups])
    notes = assert_is_clean(read_text(text + format_row("Grand Total", FRAME[NAMES].sum())))
    assert "row 12 ('East Total')" in notes
    assert "row 46 ('Grand Total')" in notes


@pytest.mark.parametrize("statistics", [["sum", "mean"], ["mean"], ["mean", "std", "max"]])
def test_statistics_below_the_data_are_skipped(read_text, statistics):
    footer = "".join(format_row(name.title(), FRAME[NAMES].agg(name)) for name in statistics)
    assert f"row 42 ('{statistics[0].title()}')" in assert_is_clean(read_text(CLEAN + footer))


def test_a_total_above_the_data_is_skipped(read_text):
    text = CLEAN.replace("\n", "\n" + format_row("Total", FRAME[NAMES].sum()), 1)
    assert "row 2 ('Total')" in assert_is_clean(read_text(text))


@pytest.mark.parametrize("level", ["Total", "Average", "Total cholesterol"])
@pytest.mark.parametrize("rows", [[39], [5, 17, 18, 39]])
def test_levels_that_resemble_summary_labels_are_data(read_text, level, rows):
    expected = FRAME.copy()
    expected.loc[rows, "site"] = level
    table, _ = bnp.prepare(read_text(expected.to_csv(index=False)))
    np.testing.assert_array_equal(table.values, FRAME[NAMES])


def test_a_total_that_includes_deleted_rows_is_an_error(read_text):
    text = FRAME[5:].to_csv(index=False) + format_row("Total", FRAME[NAMES].sum())
    with pytest.raises(bnp.InputError, match="Row 37 holds the totals"):
        bnp.prepare(read_text(text))


def test_a_summary_row_in_a_frame_is_an_error():
    frame = FRAME.astype({"mass": float})
    frame.loc[40] = ["Average", *FRAME[NAMES].mean()]
    with pytest.raises(bnp.InputError, match=r"Row 40 holds the totals or averages.*'Average'"):
        bnp.prepare(frame)


@pytest.mark.parametrize(
    "footer",
    ["\nSource: survey 2020\n* provisional\n", "Source: survey, 2020\n", "\nWeighed dry,,,\n"],
)
def test_footnotes_are_skipped_and_named(read_text, footer):
    assert "Skipped as footnotes: row 4" in assert_is_clean(read_text(CLEAN + footer))


def test_a_last_row_with_missing_values_is_data(read_text):
    assert read_text(CLEAN + "New site,,,\n")["site"].iloc[-1] == "New site"


@pytest.mark.parametrize("units", [",mm,g,mm", "name,(mm),[g],%", "-,-,kg,-", ",-,-,-"])
def test_a_units_row_is_skipped(read_text, units):
    assert "units: row 2" in assert_is_clean(read_text(CLEAN.replace("\n", f"\n{units}\n", 1)))


def test_words_in_the_first_data_row_are_not_units(read_text):
    with pytest.raises(bnp.InputError, match="'length' has 'broken' in row 2"):
        bnp.prepare(read_text(CLEAN.replace("\n", "\nEast,broken,lost,\n", 1)))


@pytest.mark.parametrize("labels", [FRAME["site"], [f"unit {i}" for i in range(40)]])
def test_a_missing_header_is_an_error(read_text, labels):
    with pytest.raises(bnp.InputError, match="no header: row 1"):
        read_text(FRAME.assign(site=labels).to_csv(index=False, header=False))


@pytest.mark.parametrize(
    "names", [["2019", "2020", "2021"], ["400", "410", "420"], ["1.2.2020", "1.3.2020", "1.4.2020"]]
)
def test_numbers_can_be_column_names(read_text, names):
    frame = read_text(FRAME.to_csv(index=False, header=["site", *names]))
    assert bnp.prepare(frame)[1].names == names


def test_spaces_separate_aligned_columns(read_text):
    frame = read_text(FRAME[NAMES].to_string(index=False))
    np.testing.assert_array_equal(bnp.prepare(frame)[0].values, FRAME[NAMES])
    with pytest.raises(bnp.InputError, match="row 3 has 2 cells for 3 columns"):
        read_text("a b c\n1 2 3\n4  6\n7 8 9\n")


def test_a_single_column_keeps_a_name_with_a_space(read_text):
    assert read_text("body mass\n1.5\n2\n4\n").to_dict("list") == {"body mass": ["1.5", "2", "4"]}


def test_detection_limits_are_censored(read_text):
    frame = read_text("lead;x\n<0,5;1,5\n< 0,5;2\n≤0,2;7\n1,5;3\n>10;9\n;4\n")
    start, stop = censoring.read_intervals(frame, "lead", {})
    assert start.tolist() == [-np.inf, -np.inf, -np.inf, 1.5, 10, -np.inf]
    assert stop.tolist() == [0.5, 0.5, 0.2, 1.5, np.inf, np.inf]
    assert bnp.prepare(frame)[1].counts["lead"] == {"censored": 4, "missing": 1}
    with pytest.raises(bnp.InputError, match=r"censored value '<0\.5' in row 2"):
        frames.read_numbers(frame, "lead")


def test_a_limit_cannot_contradict_a_censoring_flag():
    data = {"lead": ["<0.5", "2", "3"], "capped": [1, 0, 0]}
    with pytest.raises(bnp.InputError, match="censored on both sides in row 0"):
        bnp.prepare(data, censored={"lead": {"right": "capped"}})


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["Male", "male", "MALE ", "Male", " Female"], ("Female", "Male")),
        (["NA", "N/A", ".", "", "a", "b"], ("a", "b", None)),
        (["None", "Mild", ""], ("Mild", "None", None)),
        (["Malm\u00f6", "Malm\u00f6", "Malmo\u0308", "Lund"], ("Lund", "Malm\u00f6")),
    ],
)
def test_spellings_of_a_level_are_merged(read_text, cells, expected):
    frame = read_text(FRAME.assign(site=np.resize(cells, 40)).to_csv(index=False))
    table, schema = bnp.prepare(frame, covariates=["site"])
    assert schema.covariates[0].levels == expected
    assert set(table.levels[:, 0]) == set(range(len(expected)))


def test_codes_that_differ_in_letter_case_are_never_merged():
    frame = FRAME.assign(site=np.resize(["AA", "Aa", "aa"], 40))
    with pytest.raises(bnp.InputError, match="'AA', 'Aa', 'aa'"):
        bnp.prepare(frame, covariates=["site"])
    schema = bnp.prepare(frame.astype({"site": "category"}), covariates=["site"])[1]
    assert schema.covariates[0].levels == ("AA", "Aa", "aa")


def test_read_table_inverts_write_csv(tmp_path):
    levels = ["=A1", "+ve", "-ve", "@home", "'=quoted", "'t Hart", "-1", "a, b"]
    expected = pd.DataFrame(
        {"=x": RNG.normal(size=8), "-level": levels, "@y": -np.arange(8.0), "+z": levels[::-1]}
    )
    write_csv(expected, tmp_path / "rows.csv")
    assert (tmp_path / "rows.csv").read_text().startswith("'=x,'-level,'@y,'+z\n")
    frame = bnp.read_table(tmp_path / "rows.csv").reset_index(drop=True)
    pd.testing.assert_frame_equal(frame.astype({"=x": float, "@y": float}), expected)
