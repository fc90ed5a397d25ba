import pytest

UTC_TIME = "DateTime('UTC')"


def sheet(cells):
    return "n;v\n" + "".join('1;"{}"\n'.format(cell.replace('"', '""')) for cell in cells)


@pytest.mark.parametrize(
    ("type", "written"),
    [
        (
            "Int64",
            {"007": "7", "+1": "1", "\u22125": "-5", "2.0": "2", "1 234": "1234", "1,234,567": "1234567"},
        ),
        ("UInt256", {str(2**256 - 1): str(2**256 - 1), "TRUE": "1"}),
        ("Float64", {"1,234": "1.234", "0,5": "0.5", "1,5E+03": "1500", "-inf": "-inf"}),
        ("Float64", {"1,234": "1234", "0.5": "0.5", "1'000.5": "1000.5", "12,34,567": "1234567"}),
        ("Decimal(9, 2)", {"1.234": "1234", "2,50": "2.5", "1,2300": "1.23"}),
        ("Decimal(76, 2)", {"9" * 74 + ".01": "9" * 74 + ".01"}),
        ("Bool", {"TRUE": "true", "no": "false", "1": "true"}),
        ("Date", {"01/02/2024": "2024-02-01", "13/02/2024": "2024-02-13", "3.4.2024": "2024-04-03"}),
        ("Date", {"1/2/2024": "2024-01-02", "2/13/2024 0:00": "2024-02-13", "5-Jan-2024": "2024-01-05"}),
        ("Date32", {"1900-01-01": "1900-01-01", "March 5, 2024": "2024-03-05"}),
        (UTC_TIME, {"2024-01-31T13:00:00+02:00": "2024-01-31 11:00:00", "1700000000": "2023-11-14 22:13:20"}),
        (UTC_TIME, {"1/31/2024 12:05 AM": "2024-01-31 00:05:00", "1970-01-01": "1970-01-01 00:00:00"}),
        ("DateTime64(3, 'Asia/Tokyo')", {"1960-01-31 13:00:00.25": "1960-01-31 13:00:00.250"}),
        ("Nullable(UInt8)", {"": None, "NULL": None, "\\N": None}),
        ("LowCardinality(Nullable(String))", {"": None, "NULL": "NULL"}),
        ("String", {"": "", "\\N": "\\N", "😀": "😀"}),
        ("Enum8('a' = 1, 'it''s' = -2)", {"a": "a", "it's": "it's"}),
        ("IPv6", {"::1": "::1", "10.0.0.1": "::ffff:10.0.0.1"}),
        ("Array(Nullable(String))", {'["a", ""]': "['a','']", "['it\\'s',NULL]": "['it\\'s',NULL]"}),
        ("Map(UInt8, Array(Int8))", {'{"1": [-1]}': "{1:[-1]}", "{2:[-2]}": "{2:[-2]}"}),
        ("Tuple(a UInt8, b Date)", {'{"b": "2024-01-31", "a": 1}': "(1,'2024-01-31')"}),
        ("Point", {"(1.5,2)": "(1.5,2)"}),
    ],
)
def test_values_arrive_as_they_were_meant(load, type, written):
    assert [value for _, value in load(sheet(written), {"n": "UInt8", "v": type})] == list(written.values())


@pytest.mark.parametrize(
    ("type", "cell", "cause"),
    [
        ("UInt8", "256", "outside 0 to 255"),
        ("UInt64", "-1", "outside 0 to"),
        ("Int64", "9" * 5000, "outside"),
        ("Int32", "1.5", "not a whole number"),
        ("Int32", "", "is missing"),
        ("Int32", "1.000", "ambiguous"),
        ("UInt64", "4.00638E+12", "lost digits"),
        ("Float64", "1,234", "ambiguous"),
        ("Float64", "1.234", "ambiguous"),
        ("Float64", "5%", "not a number"),
        ("Float64", "1,2,3", "not a number"),
        ("Float32", "1e50", "too large"),
        ("Decimal(9, 2)", "0.239", "more than 2 decimal places"),
        ("Decimal(9, 2)", "12345678", "more than 7 digits"),
        ("Bool", "2", "neither true nor false"),
        ("Date", "01/02/2024", "the day or the month"),
        ("Date", "13/02/24", "two digits"),
        ("Date", "2024-02-30", "that exists"),
        ("Date", "1969-12-31", "outside"),
        ("Date", "45322", "not a date"),
        ("Date", "2024-01-31 10:00", "time of day"),
        ("Date32", "9999-12-31", "outside"),
        (UTC_TIME, "2024-01-01 25:00:00", "that exists"),
        (UTC_TIME, "2024-01-01 10:00:00.5", "more precise"),
        ("DateTime('Europe/Berlin')", "1970-01-01 00:00:00", "outside"),
        ("DateTime('Europe/Berlin')", "2024-03-31 02:30:00", "clocks skip it"),
        ("FixedString(2)", "äb", "longer than 2 bytes"),
        ("Enum8('red' = 1)", "Red", "Did you mean `red`?"),
        ("UUID", "z" * 32, "not a valid UUID"),
        ("Array(UInt8)", "[1, 300]", "holds a value that is outside"),
        ("Array(String)", "a, b", "shape"),
        ("Point", "here", "ClickHouse cannot read"),
    ],
    ids=lambda value: value[:24],
)
def test_a_value_that_would_change_is_refused(refusal, type, cell, cause):
    message = refusal("Title\n" + sheet([cell]), {"n": "UInt8", "v": type})
    assert message.startswith("lookups/items.csv:3: Column `v`")
    assert cause in message


def test_three_decimals_in_a_plain_csv_are_decimals(load):
    assert load("v\n1.234\n", {"v": "Float64"}) == [("1.234",)]


def test_another_column_can_show_the_decimal_mark(load):
    columns = {"a": "Float64", "b": "Float64", "c": "UInt32"}
    assert load("a;b;c\n1,234;0,5;1.234\n", columns) == [("1.234", "0.5", "1234")]


def test_a_column_with_both_habits_settles_nothing(refusal):
    assert "ambiguous" in refusal(sheet(["1,5", "2.5", "1,234"]), {"v": "Float64"})
    assert "ambiguous" in refusal(sheet(["13/1/2024", "1/13/2024", "1/2/2024"]), {"v": "Date"})


@pytest.mark.parametrize("type", ["UInt8", "Decimal(9, 2)", "Float64"])
def test_a_json_number_with_an_endless_exponent_is_refused(refusal, type):
    assert "items.jsonl:1: Column `v`" in refusal(f'{{"v": 1e{"9" * 30}}}', {"v": type}, "jsonl")
