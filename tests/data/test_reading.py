"""How each kind of column is read, and what is refused."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import bnpcopula as bnp

NORMAL, OTHER = np.random.default_rng(0).normal(size=(2, 400))
ROWS = np.arange(400)


def read_column(values, **options):
    table, schema = bnp.prepare(pd.DataFrame({"x": values}), ["x"], **options)
    return schema.columns[0], table, schema.counts["x"]


@pytest.mark.parametrize(
    ("values", "step"),
    [
        (NORMAL, 0),
        (NORMAL.round(2), 0.01),
        (NORMAL.round(1).astype("float32"), 0.1),
        ((8 * NORMAL).round() * 25 + 4000, 25),
        ((3 * NORMAL).round() + 1.7e9, 1),
        ((3 * NORMAL).round() * 2.54, 2.54),
    ],
)
def test_the_resolution_is_read_from_the_data(values, step):
    assert read_column(values)[0].resolution == pytest.approx(step)


def test_a_stated_resolution_and_bounds_override_the_data():
    values = (10 + NORMAL).round(1)
    assert read_column(values)[0].bounds == (0, np.inf)
    column, table, _ = read_column(values, resolution={"x": 0}, bounds={"x": (None, None)})
    assert column.bounds == (-np.inf, np.inf)
    np.testing.assert_array_equal(table.observed.lower, table.observed.upper)


def test_heaps_are_wider_than_their_neighbours():
    values = np.where(ROWS % 10, (3 * NORMAL).round(), (3 * NORMAL).round(1))
    column, table, _ = read_column(values)
    widths = (table.observed.upper - table.observed.lower)[:, 0] * column.scale.spread
    central = np.abs(values) < 4
    np.testing.assert_allclose(widths[central], np.where(values[central] % 1, 0.1, 1))


def test_a_repeated_value_among_continuous_ones_is_a_point_mass():
    assert read_column(np.where(ROWS < 20, 0, NORMAL))[0].scale.atoms == (0,)


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ({"a": NORMAL, "b": 3.0}, {}, "'b' has only the value 3"),
        ({"a": NORMAL, "b": 2 * NORMAL}, {}, "'b' is an exact function of 'a'"),
        (
            {"a": NORMAL, "b": OTHER, "c": NORMAL - OTHER},
            {},
            "'c' is an exact function of 'a', 'b'",
        ),
        ({"a": [1.5]}, {}, "at least 2 rows"),
        ({"a": []}, {}, "at least 2 rows"),
        ({"a": np.where(ROWS == 7, np.inf, NORMAL)}, {}, "'a' is infinite in row 7"),
        ({"a": list("xyz")}, {}, "no numeric column"),
        ({f"c{i}": NORMAL for i in range(101)}, {}, "over the limit of 100"),
        ({"a": NORMAL}, {"bounds": {"a": (0, 1)}}, "outside its bounds"),
        ({"a": NORMAL}, {"bounds": {"a": (1, 0)}}, r"bounds\['a'\] must be"),
        ({"a": NORMAL}, {"bounds": {"b": (0, 1)}}, "bounds: there is no column 'b'"),
        ({"a": NORMAL}, {"resolution": {"a": -1}}, r"resolution\['a'\]"),
        ({"a": NORMAL, "f": 2}, {"censored": {"a": {"right": "f"}}}, "flag 'f' cannot be read"),
        ({"a": NORMAL, "f": 1}, {"censored": {"a": {"above": "f"}}}, r"censored\['a'\] must"),
        ({"a": NORMAL, "w": 0.5}, {"frequency_weights": "w"}, "use survey_weights"),
        ({"a": NORMAL, "w": 10**6}, {"frequency_weights": "w"}, "rows are over the limit"),
        ({"a": NORMAL}, {"survey_weights": NORMAL}, "missing or negative in row 1"),
        ({"a": NORMAL}, {"survey_weights": [1, 2]}, "hold 400 numbers"),
        ({"a": NORMAL}, {"survey_weights": pd.Series(1, ROWS[::-1])}, "index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_with_its_cause(data, options, message):
    with pytest.raises(bnp.InputError, match=message):
        bnp.prepare(pd.DataFrame(data), **options)


def test_each_kind_of_censoring_gives_its_interval():
    x = np.array([-1.0, 0.3, 2.2, 4.1, np.nan])
    frame = pd.DataFrame(
        {"x": x, "left": [1, 0, 0, 0, 0], "right": [0, 0, 0, 1, 0], "y": OTHER[:5]}
    )
    ends = frame[["x", "y"]].assign(
        lo=[np.nan, 0.3, 2.2, 4.1, np.nan], hi=[-1, 0.3, 2.2, np.inf, np.nan]
    )
    for data, rule in [
        (frame, {"left": "left", "right": "right"}),
        (ends, {"lower": "lo", "upper": "hi"}),
    ]:
        table, schema = bnp.prepare(data, resolution={"x": 0}, censored={"x": rule})
        working = schema.columns[0].scale.forward(x[:4])
        assert schema.names == ["x", "y"]
        np.testing.assert_allclose(table.observed.lower[:, 0], [-np.inf, *working[1:], -np.inf])
        np.testing.assert_allclose(table.observed.upper[:, 0], [*working[:3], np.inf, np.inf])


@st.composite
def generate_column(draw):
    """Generate a column of any shape, unit, rounding and size.

    It may have a point mass, an outlier or missing values.
    """
    rng, size = np.random.default_rng(draw(st.integers(0, 99))), draw(st.sampled_from([3, 30, 500]))
    shape = draw(st.sampled_from(["normal", "lognormal", "standard_cauchy", "uniform"]))
    x = getattr(rng, shape)(size=size) + draw(st.sampled_from([0, 5, -1e4]))
    if step := draw(st.sampled_from([0, 0.01, 0.25, 1])):
        x = (x / step).round() * step
    for special in draw(st.sets(st.sampled_from([0.0, 0.5, 1e6, np.inf]), max_size=2)):
        x[rng.uniform(size=size) < draw(st.sampled_from([0.01, 0.3, 0.8]))] = special
    x = np.where(np.isinf(x), np.nan, x) * draw(st.sampled_from([1, 1e-6, 1e9]))
    return x.astype(draw(st.sampled_from(["float64", "float32"])))


@given(generate_column())
@settings(max_examples=400)
def test_any_column_is_read_into_ordered_cells_that_contain_its_values(values):
    known = values[~np.isnan(values)].astype(float)
    if len(set(known)) < 2:
        with pytest.raises(bnp.InputError):
            read_column(values)
        return
    column, table, _ = read_column(values)
    lower, upper, _, log_factor = (array[:, 0] for array in table.observed)
    working = column.scale.forward(known)
    assert np.isfinite([working, log_factor]).all()
    assert ((lower <= working + 1e-9) & (working <= upper + 1e-9)).all()
    assert (np.diff(working[np.argsort(known)]) >= 0).all()
    np.testing.assert_allclose(column.scale.inverse(working), known, 1e-6, 1e-9 * np.ptp(known))
    rounded = column.round(column.scale.inverse(np.linspace(-30, 30, 201)))
    assert np.isfinite(rounded).all()
    assert rounded.min() >= column.bounds[0]


@pytest.mark.parametrize("first", [0, 1])
def test_a_flag_is_modelled_only_when_requested(first):
    frame = pd.DataFrame({"x": np.sin(np.arange(40)), "sex": first + np.arange(40) % 2})
    frame["children"] = np.arange(40) % 3
    assert bnp.prepare(frame)[1].left_out == {"sex": "a flag"}
    assert bnp.prepare(frame, ["x", "sex"])[1].names == ["x", "sex"]


@pytest.mark.parametrize(
    ("values", "options", "expected_type", "support"),
    [
        (ROWS % 2, {}, "binary", (0, 1)),
        (ROWS % 24, {}, "count", (0, 23)),
        (18 + ROWS % 48, {}, "continuous", (18, 65)),
        ((170 + 10 * NORMAL).round(), {}, "continuous", (0, np.inf)),
        ((170 + 10 * NORMAL).round(), {"types": {"x": "count"}}, "count", (0, np.inf)),
        (ROWS % 4 + 1, {"types": {"x": "count"}}, "count", (0, np.inf)),
        (ROWS % 4 + 1, {"types": {"x": "continuous"}}, "continuous", (0, np.inf)),
        (ROWS % 4 + 1, {"resolution": {"x": 0}}, "continuous", (1, 4)),
        (ROWS % 4 + 1, {"bounds": {"x": (1, 5)}}, "count", (1, 5)),
        (ROWS % 20 - 5, {"types": {"x": "ordinal"}}, "ordinal", (-5, 14)),
        (np.int32(NORMAL.round()), {}, "ordinal", (-np.inf, np.inf)),
        (pd.arrays.SparseArray(ROWS % 24), {}, "count", (0, 23)),
        (np.uint8(np.clip(200 + 10 * NORMAL, 0, 255)), {}, "continuous", (0, 255)),
    ],
)
def test_the_type_and_the_support_are_read_or_stated(values, options, expected_type, support):
    column = read_column(values, **options)[0]
    assert (column.recording.type, column.support) == (expected_type, support)


@pytest.mark.parametrize(
    ("column_type", "message"),
    [
        ("binary", "400 distinct values, not 2"),
        ("count", "a count is a whole number"),
        ("nominal", r"types\['x'\] must be 'continuous' or"),
    ],
)
def test_a_type_that_the_values_contradict_is_refused(column_type, message):
    with pytest.raises(bnp.InputError, match=message):
        read_column(NORMAL, types={"x": column_type})


@given(generate_column())
@settings(max_examples=200)
def test_any_column_is_recorded_by_a_nondecreasing_map_that_reaches_its_values(values):
    known = values[~np.isnan(values)].astype(float)
    assume(len(set(known)) > 1)
    column = read_column(values)[0]
    recorded = column.record(np.linspace(-12, 12, 4001))
    assert (np.diff(recorded) >= -1e-9 * np.abs(recorded[1:])).all()
    if column.is_discrete:
        lower, upper = column.to_working_interval(known, known)
        assert (lower < upper).all()


def test_tiny_values_with_one_large_value_have_zero_resolution():
    assert read_column(np.r_[0.5, 10 ** -(30 + np.abs(5 * NORMAL))])[0].resolution == 0
