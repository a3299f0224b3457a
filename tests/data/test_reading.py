"""What a column means, and what the user is told about it."""

import datetime as dt
import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

import ranvier as rv
from ranvier.data.inference import Hints, fit_reading
from ranvier.data.table import Table

ROWS = 60
NOISE = np.random.default_rng(0).normal(size=ROWS)


def fit(X, column_types=None, missing_values=None):
    table = Table.of(X)
    return fit_reading(table, Hints.of(table.names, None, column_types, missing_values))


def quietly(reading, X):
    with warnings.catch_warnings():
        warnings.simplefilter("error", rv.DataWarning)
        return np.array(reading.read(X))


@pytest.mark.parametrize("marker", ["#DIV/0!", "missing", "\\N", "?", "n/a", "***", "None", " - ", "#N/A N/A"])
def test_a_frame_has_the_markers_of_a_file(marker):
    _, (values,), _ = fit({"x": ["1,200.50", marker, "3"]})
    assert_array_equal(values, [1200.5, np.nan, 3])


def test_all_that_pandas_takes_for_missing_is_one_category():
    reading, (codes,), said = fit({"x": ["low", "high", "NA", "None", "null", "", None] * 2})
    assert (reading.columns[0].levels, codes[:7].tolist()) == (("", "high", "low"), [2, 1, 0, 0, 0, 0, 0])
    assert "missing_values={'x': []}" in said[0]
    assert fit({"x": ["EU", "NA", None] * 2}, missing_values={"x": []})[0].columns[0].levels == ("", "EU", "NA")


def test_a_category_called_na_is_found_after_pandas_has_blanked_it():
    reading = fit({"x": ["EU", "NA"] * 2}, missing_values=[])[0]
    assert quietly(reading, {"x": ["EU", "NA", np.nan]}).tolist() == [[0, 1, 1]]


@pytest.mark.parametrize(
    "column",
    [[1.5, -99.9, 2], np.array([1.5, -99.9, 2], "f4"), ["1.5", "-99.90", "2"], ["1.5", "Absent", "2"]],
)
def test_the_users_markers_count_in_training_and_later(column):
    reading, (values,), _ = fit({"x": column}, missing_values=[-99.9, "absent"])
    assert_array_equal([values, quietly(reading, {"x": column})[0]], [[1.5, np.nan, 2]] * 2)


@pytest.mark.parametrize("dtype", [float, int, "U2", "M8[D]"])
def test_a_masked_cell_is_missing(dtype):
    column = np.ma.masked_array(np.array([7, 7, 9, 9, 12]).astype(dtype), [0, 0, 0, 0, 1])
    for X in ({"x": column}, column[:, None]):
        assert np.isnan(fit(X)[1][0]).tolist() == [False] * 4 + [True]


def test_every_labelled_form_of_a_row_is_matched_by_name():
    reading = fit(pd.DataFrame({"a": [1, 2, 4], "Size m2": [3, 5, 9], "kind": list("xxx")}))[0]
    row = {" size  M2": 5, "other": "z", "a": 2}
    for X in (row, [row], pd.Series(row), [pd.Series(row)], pd.DataFrame([row]), pl.DataFrame([row])):
        assert quietly(reading, X).tolist() == [[2], [5]]
    with pytest.raises(ValueError, match="missing the column 'X'"):
        fit({"X": [1, 2], "x": [3, 5]})[0].read({"x": [1]})


def test_series_in_different_orders_do_not_make_a_table():
    a = pd.Series([1, 2, 4])
    with pytest.raises(ValueError, match="same index in different orders"):
        fit({"a": a, "b": a[::-1]})


def test_unknown_categories_and_lost_columns_are_warned_about():
    reading = fit({"job": ["clerk", "pilot"] * 30, "x": NOISE})[0]
    with pytest.warns(rv.DataWarning, match="'job': 1 rare or never seen") as caught:
        reading.read({"job": ["cl", "Pilot "], "x": [1, 2]})
    assert caught[0].filename == __file__
    for lost, empty in (("job", None), ("x", np.nan)):
        with pytest.warns(rv.DataWarning, match=f"'{lost}': 60 empty"):
            reading.read({"job": ["clerk"] * 60, "x": NOISE} | {lost: [empty] * 60})


def test_new_values_are_expected_where_training_had_rare_ones():
    names = [f"name {number}" for number in np.random.default_rng(0).zipf(1.3, 4000)]
    assert (quietly(fit({"x": names[:2000]})[0], {"x": names[2000:]}) == -1).any()


def test_categories_past_the_limit_are_not_called_rare():
    table = Table.of({"student": [f"s{number}" for number in range(1200)] * 5 + ["s"]})
    (column,) = fit_reading(table, Hints({}, {}, most_levels=1000))[0].columns
    assert column.reason == "1,000 categories; 200 more are past the limit of 1,000; 1 more are too rare to learn"


def test_integers_that_floats_would_merge_are_categories():
    assert fit({"account": 2**62 + np.arange(ROWS) % 3})[1][0][:4].tolist() == [0, 1, 2, 0]


def test_a_duration_and_a_plain_number_are_not_taken_for_each_other():
    waits = pd.to_timedelta([90, 3600], "s")
    reading = fit({"x": waits})[0]
    for column in (
        waits.as_unit("ns"),
        waits.astype(str),
        ["1.5 min", "1 h"],
        pl.Series(waits.to_pytimedelta().tolist()),
    ):
        assert quietly(reading, {"x": column}).tolist() == [[90, 3600]]
    assert quietly(fit({"x": ["2 min", "5 min"]})[0], {"x": waits}).tolist() == [[1.5, 60]]
    with pytest.raises(ValueError, match="not a duration"):
        reading.read({"x": waits.as_unit("ns").asi8})
    with pytest.raises(ValueError, match="not a number without a unit"):
        fit({"x": [1.5, 60]})[0].read({"x": waits})
    with pytest.raises(ValueError, match="hours and minutes, or minutes and seconds"):
        fit({"x": ["59:30", "1:02:03"]})


def test_numbers_that_another_reader_got_wrong_are_refused():
    with pytest.raises(ValueError, match=r"Give 45% as 0\.45"):
        fit({"x": ["45%", "50%"]})[0].read({"x": [45, 50]})
    with pytest.raises(ValueError, match="thousands"):
        fit({"x": ["1.250", "900", "1.000.000"]})[0].read({"x": [1.25, 900]})


MORNINGS = pd.date_range("2024-01-01 09:00", periods=ROWS, freq="6D")
PARIS = MORNINGS.tz_localize("Europe/Paris")
CLOCK = (MORNINGS - pd.Timestamp(0)).total_seconds().to_numpy()


@pytest.mark.parametrize("rows", [3, ROWS])
@pytest.mark.parametrize(
    "training", [PARIS, PARIS.astype(str), list(PARIS.to_pydatetime()), PARIS.tz_convert("dateutil/Europe/Paris")]
)
def test_a_date_follows_its_own_clock_across_daylight_saving(training, rows):
    reading, (values,), _ = fit(pd.DataFrame({"t": training}))
    assert_array_equal(values, CLOCK)
    for later in (PARIS, PARIS.astype(str)):
        assert_array_equal(quietly(reading, pd.DataFrame({"t": later[-rows:]}))[0], CLOCK[-rows:])
    with pytest.warns(rv.DataWarning, match=f"'t': {rows} without the time zone"):
        assert_array_equal(reading.read(pd.DataFrame({"t": MORNINGS[:rows]}))[0], CLOCK[:rows])


@pytest.mark.parametrize("rows", [3, ROWS])
def test_another_zone_is_converted_where_that_is_possible_and_else_refused(rows):
    tokyo = pd.DataFrame({"t": PARIS.tz_convert("Asia/Tokyo")[:rows]})
    for later in (tokyo, tokyo.astype(str), pl.from_pandas(tokyo)):
        assert_array_equal(quietly(fit({"t": PARIS})[0], later)[0], CLOCK[:rows])
        for training in (MORNINGS, PARIS.astype(str)):
            with pytest.raises(ValueError, match="time zone that training did not show"):
                fit({"t": training})[0].read(later)


def test_a_winter_of_one_offset_takes_the_summer_and_converts_other_zones():
    reading = fit({"t": PARIS[:5].astype(str)})[0]
    assert_array_equal(quietly(reading, {"t": PARIS.astype(str)})[0], CLOCK)
    assert_array_equal(quietly(reading, {"t": PARIS[:5].tz_convert("UTC")})[0], CLOCK[:5])


def test_a_date_that_reads_two_ways_is_refused_with_advice_for_a_frame():
    with pytest.raises(ValueError, match=r"'01/02/2024' can be two dates.*to_datetime\(format='%d/%m/%Y'\)"):
        fit({"t": ["01/02/2024", "03/04/2024"]})
    assert fit({"t": ["01/02/2024", "13/04/2024"]})[1][0][0] == dt.datetime(2024, 2, 1, tzinfo=dt.UTC).timestamp()


SHUFFLED = np.random.default_rng(0).permutation(80)[:ROWS]


@pytest.mark.parametrize(
    "counter",
    [
        np.arange(ROWS),
        1e6 - np.arange(ROWS),
        SHUFFLED,
        10 * SHUFFLED + 3,
        SHUFFLED.astype(str),
        [None, *range(59)],
        np.r_[1001:1031, 2001:2031],
    ],
)
def test_a_row_counter_is_no_input_unless_the_user_says_so_or_it_is_the_only_one(counter):
    X = {"patient": counter, "x": NOISE}
    reading, _, (said,) = fit(X)
    assert (reading.used, "column_types={'patient': 'number'}" in said) == ([1], True)
    assert fit(X, column_types={"patient": "number"})[0].used == [0, 1]
    assert fit(X | {"x": np.ones(ROWS)})[0].used == [0]


@pytest.mark.parametrize("seed", range(20))
def test_whole_measurements_are_no_counter_even_when_sorted(seed):
    random = np.random.default_rng(seed)
    X = {f"up to {high}": np.sort(random.integers(high, size=30)) for high in (30, 100, 10**6)}
    assert fit(X)[0].used == [0, 1, 2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column_types": {"x": "float"}}, "column_types must map"),
        ({"column_types": {"z": "number"}}, "column_types has 'z'"),
        ({"missing_values": {"z": [0]}}, "missing_values has 'z'"),
    ],
)
def test_a_hint_about_no_column_or_kind_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit({"x": NOISE}, **options)


@pytest.mark.parametrize("odd", [[2**60 + 1, 2**60 + 2], [True, False], ["a", "b"], np.float32([0.1, 0.2])])
@pytest.mark.parametrize("usual", [np.float64, np.int32])
def test_each_column_of_a_wide_frame_keeps_its_place_and_its_type(usual, odd):
    frame = pd.DataFrame(np.arange(40 * 30, dtype=usual).reshape(40, 30)).add_prefix("x")
    frame.insert(7, "odd", np.tile(odd, 20))
    table = Table.of(frame)
    for index, name in enumerate(frame):
        cells = table.cells(index, typed=False)
        assert [repr(cells.objects[code]) for code in cells.codes] == list(map(repr, frame[name].tolist()))
