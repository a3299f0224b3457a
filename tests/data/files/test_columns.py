from datetime import datetime

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from ranvier.data.numbers import read_number


def column(cells, separator=";"):
    return f"x{separator}n\n" + "".join(f'"{cell}"{separator}{row % 7}\n' for row, cell in enumerate(cells))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["-.17", " 2 ", "1e3", "+4.", "\u22125", "\uff11\uff12"], [-0.17, 2, 1000, 4, -5, 12]),
        (["1.5", "?", "NA", "***", "n/a", "", "#DIV/0!", "-", "None"], [1.5, *[None] * 8]),
        (["1,704", "827", "1,234,567.5", "12,34,567"], [1704, 827, 1234567.5, 1234567]),
        (["1,704", "0,5", "1.234,5", "2.000"], [1.704, 0.5, 1234.5, 2000]),
        (["1\u00a0234,5", "12 000", "3'000"], [1234.5, 12000, 3000]),
        (["$1,200.50", "-$3", "($4)", "5"], [1200.5, -3, -4, 5]),
        (["12,5 €", "3 €"], [12.5, 3]),
        (["45%", "2.5 %", "0.1"], [0.45, 0.025, 0.1]),
        (["12 kg", "3.5kg"], [12, 3.5]),
        (["01", "02", "12"], [1, 2, 12]),
        ([" $ (1,200.50) ", "$(3)", "$ 4"], [-1200.5, -3, 4]),
        (["(12)%", "5\uff05"], [-0.12, 0.05]),
        (["12,50-", "3"], [-12.5, 3]),
        (["12.5*", "3†", "4.25[1]", "5 (a)", "6.5²", "7 **", "(NA)", ".."], [12.5, 3, 4.25, 5, 6.5, 7, None, None]),
        (["1:30", "26:00", "12:05 AM", "1:15 pm"], [5400, 93600, 300, 47700]),
        (["0:00:01.5", "1 days 01:00:00", "-1 days +23:00:00", "2 days, 0:00:00"], [1.5, 90000, -3600, 172800]),
        (["PT1H30M", "P1DT0.5S", "90 min", "2 h", "3 days"], [5400, 86400.5, 5400, 7200, 259200]),
        (["€ 100,-", "€ 2,50"], [100, 2.5]),
        *(([unit.format(85), unit.format(9)], [85, 9]) for unit in ("{} m2", "{} sq ft", "{} minutes", "{} €/m²")),
        *(([unit.format(85), unit.format(9)], [85, 9]) for unit in ("Rs. {}", "{} kr.", "CAD {}")),
    ],
)
def test_numbers_are_read_however_they_are_spelt(read, cells, expected):
    assert read(column(cells)).lists["x"] == expected


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.integers(-(10**11), 10**11), max_size=8), st.sampled_from([",.", ".,", " ,", "'."]))
def test_grouped_numbers_come_back_exactly(read, cents, marks):
    values = [value / 100 for value in [150, *cents]]
    cells = [f"{value:,.2f}".translate(str.maketrans(",.", marks)) for value in values]
    assert read(column(cells)).lists["x"] == values


@pytest.mark.parametrize(("cell", "point", "comma"), [("1.234", 1.234, 1234), ("1,234", 1234, 1.234)])
def test_a_number_that_reads_two_ways_needs_evidence_or_an_option(read, cell, point, comma):
    with pytest.raises(ValueError, match=f"line 2, column 'x': '{cell}' may have decimals or thousands.*--decimal"):
        read(column([cell]))
    assert read(column([cell]), decimal=",").lists["x"] == read(f"x;y\n{cell};0,5\n").lists["x"] == [comma]
    assert read(column([cell], ",")).lists["x"] == read(f"x;y\n{cell};0.5\n").lists["x"] == [point]


def test_a_workbook_s_own_numbers_are_never_taken_for_thousands(read):
    assert read({"A": [["x", "y"], [1.234, "0,5"]]}).lists == {"x": [1.234], "y": [0.5]}


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-01-31", "2024-02-01"],
        ["2024/01/31", "2024/2/1"],
        ["31/01/2024", "01/02/2024"],
        ["1/31/24", "2/1/24"],
        ["31.01.2024", "2024-02-01"],
        ["31 Jan 2024", " 1 FEB 2024 "],
        ["January 31, 2024", "February 1, 2024"],
        ["Wednesday, January 31, 2024", "Thursday, February 1, 2024"],
        ["31. 1. 2024", "1. 2. 2024"],
        ["2024年1月31日", "2024年2月1日"],
        ["31JAN2024", "01FEB2024"],
        ["31 Jan 24", "1 Feb 24"],
        ["31/01/2024, 00:00", "01/02/2024, 00:00"],
        ["2024-01-31T00:00:00+01:00", "2024-02-01T00:00:00.000+02:00"],
        ["2024-01-31 00:00:00 UTC", "2024-02-01T00:00:00Z"],
        ["1/31/2024 12:00 AM", "2/1/2024 0:00"],
    ],
)
def test_dates_are_read_however_they_are_spelt(read, cells):
    assert read(column([*cells, "NA"])).lists["x"] == [datetime(2024, 1, 31), datetime(2024, 2, 1), None]


def test_a_date_that_reads_two_ways_needs_an_option(read):
    with pytest.raises(ValueError, match=r"'01/02/2024' can be two dates.*'%d/%m/%Y' or .*'%m/%d/%Y'"):
        read(column(["01/02/2024"]))
    assert read(column(["01/02/2024"]), date_format="%m/%d/%Y").lists["x"] == [datetime(2024, 1, 2)]
    assert read(column(["20240102"]), {"x": "date"}, date_format="%Y%m%d").lists["x"] == [datetime(2024, 1, 2)]
    assert read(column(["29-Feb"])).lists["x"] == [datetime(2000, 2, 29)]


@pytest.mark.parametrize(
    ("early", "late", "expected"),
    [
        ("1", "1.6", 1.6),
        ("", "2,5", 2.5),
        ("1,234", "2,5", 2.5),
        ("01/02/2024", "01/13/2024", datetime(2024, 1, 13)),
        ("red", "blue", "blue"),
    ],
)
def test_rows_far_down_count_as_much_as_the_first(read, early, late, expected):
    values = read(column([early] * 3000 + [late]), block_size=9000).lists["x"]
    assert (len(values), len(set(values)), values[-1]) == (3001, 2, expected)


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ([*range(50), *["ask"] * 50], "line 52, column 'x': 'ask' is not a number"),
        ([1, 2] * 2000 + ["two"], "line 4002, column 'x': 'two' is not a number"),
        (["1.5", "2.5", "3,5"], "'3,5' does not fit the decimal mark"),
        (["$1", "$2", "$3", "€4"], "'€4' is not a number in \\$"),
        ([*range(500, 520), "10k"], "'10k' is not a number without a unit"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], "'2024-02-30' is not a date"),
        (["13/01/2024"] * 2000 + ["14/01/24"], "'14/01/24' is not a date"),
    ],
)
def test_a_slip_never_turns_numbers_or_dates_into_categories(read, cells, message):
    with pytest.raises(ValueError, match=message):
        read(column(cells))


def test_a_given_type_settles_a_mixed_column(read):
    content = column([*range(20), "ask"])
    as_numbers = read(content, {"x": "number"})
    assert (as_numbers.lists["x"][-2:], as_numbers.remarks) == (
        [19, None],
        ["Column 'x': 1 unreadable, taken as missing"],
    )
    assert read(content, {"x": "category"}).lists["x"][-2:] == ["19", "ask"]


@pytest.mark.parametrize(
    ("cells", "expected", "note"),
    [
        (["1", "2", "3+"] * 9, ["1", "2", "3+"] * 9, "not read as numbers because of '3+'"),
        (["02134", "10001"], ["02134", "10001"], "digits with leading zeros"),
        (["Male", "male ", "Male", "NA", "none"], ["Male", "Male", "Male", None, "none"], "'male' counts as 'Male'"),
        (["Aa", "aa", "AA"], ["Aa", "aa", "AA"], ""),
        (["Y", "Y", "y", "N"], ["Y", "Y", "Y", "N"], "'y' counts as 'Y'"),
        (*[[f"~{n}" for n in range(20)]] * 2, "'~0' is not read as a number"),
        (*[[f"{grade}{step}" for grade in "ABCDEFG" for step in range(1, 6)]] * 2, ""),
        (
            ["Ohio", "Ohio", "Ohio[1]", "Utah*", "Utah", "Utah"],
            ["Ohio"] * 3 + ["Utah"] * 3,
            "'Ohio[1]' counts as 'Ohio'",
        ),
        (["A*", "A", "B"], ["A*", "A", "B"], ""),
    ],
)
def test_categories_come_with_a_note_when_they_might_surprise(read, cells, expected, note):
    rows = read(column(cells))
    assert (rows.lists["x"], rows.columns[0].reason.partition("; ")[2]) == (expected, note)


@given(st.from_regex(r"-?[0-9]{1,5}\.[0-9]{1,5}", fullmatch=True))
def test_a_plain_number_reads_as_it_does_with_a_footnote_mark(text):
    assert read_number(text) == read_number(f"{text}*")


@pytest.mark.parametrize("length", [3, 400])
def test_short_and_long_tables_are_read_by_the_same_rules(read, length):
    rows = read("a,b,c\n" + "1,2.5,3\n" * length + "NA,-inf,\u22125\n,7*,1e3\n")
    assert [rows.lists[name][length:] for name in "abc"] == [[None, None], [float("-inf"), 7], [-5, 1000]]


def test_a_wide_table_is_read_by_the_same_rules(read):
    names = [f"x{number}" for number in range(150)]
    odd = ["NA", "", "-inf", "\u22125", "None"]
    lines = [names, range(150), [*odd, *range(145)], range(150)]
    rows = read("\n".join(",".join(map(str, line)) for line in lines))
    assert [rows.lists[name][1] for name in names] == [None, None, float("-inf"), -5, None, *range(145)]
    assert rows.lists["x149"] == [149, 144, 149]


def test_one_row_reads_as_it_did_among_many(read):
    header, *lines = ["a;b;c;d", "1,234;01/02/2024;007;5", "0,5;13/02/2024;x;NA", "2.000,5;14/02/2024;x;"]
    whole = read("\n".join([header, *lines]))
    for row, line in enumerate(lines):
        assert read(f"{header}\n{line}", like=whole).lists == {k: [v[row]] for k, v in whole.lists.items()}


def test_a_later_file_may_spell_the_same_values_differently(read):
    first = read("zip,town,size,day\n02134,Bern,1.5,2024-01-02\n10001,Thun,2,2024-01-03\n")
    later = read("DAY;Size;TOWN;zip\n02.01.2024;1,5;BERN;2134\n03.01.2024;2;thun;10001.0\n", like=first)
    assert later.lists == first.lists


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("1,234;2024-01-01", "--decimal"),
        ("1;01/02/2024", "--date-format"),
        ("1;45315", "day number"),
        ("1 lb;", "unit"),
    ],
)
def test_a_later_file_is_never_guessed_at(read, line, message):
    with pytest.raises(ValueError, match=message):
        read(f"a;b\n{line}\n", like=read("a,b\n1.5,2024-01-02\n"))


@pytest.mark.parametrize(
    ("first", "later", "message"),
    [
        (column([900, 1250], ","), column(["1.250"]), "--decimal"),
        (column([900, 1250]), column([900] * 2000 + ["1.250"]), "line 2002.*--decimal"),
        (column(["0,5", "1,25"]), column(["1,250"], ","), "--decimal"),
        (column(["45%", "50%"]), column([45]), "no % sign"),
        (column([45, 50]), column(["45%"]), "without a unit"),
    ],
    ids=["thousands", "late thousands", "decimal comma", "percent lost", "percent added"],
)
def test_a_later_number_is_never_off_by_a_hundred_or_a_thousand(read, first, later, message):
    with pytest.raises(ValueError, match=message):
        read(later, like=read(first))


def test_shares_and_percentages_are_the_same_numbers(read):
    shares, percentages = {"A": [["x", "n"], [0.45, 0], [1.5, 1]]}, column(["45%", "150%"])
    assert read(shares, like=read(percentages)).lists == read(percentages, like=read(shares)).lists
    assert read(column(["0.45"]), like=read(percentages)).lists["x"] == [0.45]


def test_a_late_mark_among_whole_numbers_is_weighed_like_an_early_one(read):
    assert read(column([*range(1500), "1,5"])).lists["x"][-1] == 1.5
    with pytest.raises(ValueError, match="may have decimals or thousands"):
        read(column([*range(1500), "1.500"]))


def test_one_and_zero_match_true_and_false(read):
    assert read(column([1, 0]), like=read(column(["TRUE", "FALSE"]), {"x": "category"})).lists["x"] == ["TRUE", "FALSE"]
    assert read(column(["TRUE", "false", ""]), like=read(column([1, 0]))).lists["x"] == [1, 0, None]


def test_letters_of_full_width_match_the_usual_ones(read):
    assert read(column(["\uff22\uff45rn"]), like=read(column(["Bern", "Thun"]))).lists["x"] == ["Bern"]


def test_a_column_that_is_empty_in_a_later_file_is_pointed_out(read):
    assert read(column([""] * 30), like=read(column([1, 2]))).remarks == [
        "Column 'x': 30 empty, with no value in any row"
    ]


@pytest.mark.parametrize("years", [range(1940, 1990), range(1935, 2006), range(1995, 2045), range(2020, 2060)])
def test_two_digit_years_stay_together(read, years):
    short, long = (column([f"13/03/{str(year)[-digits:]}" for year in years]) for digits in (2, 4))
    assert read(short).lists == read(short, like=read(long)).lists == read(long).lists


def test_a_two_digit_year_that_may_come_first_needs_an_option(read):
    with pytest.raises(ValueError, match="--date-format '%y-%m-%d'"):
        read(column(["24-01-05", "24-01-31", "24-02-14"]))
