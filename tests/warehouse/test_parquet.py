import pytest

from streambuild.warehouse.lookups import describe_file


@pytest.fixture
def parquet(client):
    return lambda select: client.raw(select, "Parquet", {"output_format_parquet_row_group_size": 50_000})


def test_types_come_from_the_file(client, source, load, parquet):
    content = parquet("SELECT -1::Int16 AS `a b`, NULL::Nullable(String) AS s, [1.5] AS f")
    _, columns = describe_file(client, source(content, {}, "parquet"))
    assert [(column.name, column.type) for column in columns] == [
        ("a b", "Int16"),
        ("s", "Nullable(String)"),
        ("f", "Array(Float64)"),
    ]
    assert load(content, {}, "parquet") == [("-1", None, "[1.5]")]


def test_declared_columns_are_picked_and_converted(load, parquet):
    cases = [
        ("toNullable(7::Int64)", "UInt8", "7"),
        ("3.0", "Int32", "3"),
        ("true", "UInt8", "1"),
        ("19.99", "Decimal(9, 2)", "19.99"),
        ("0.1", "Float32", "0.1"),
        ("12", "LowCardinality(String)", "12"),
        ("NULL::Nullable(Int64)", "Nullable(UInt8)", None),
        ("'2024-01-31'", "Date", "2024-01-31"),
        ("toDateTime64('2024-01-31 10:00:00', 6, 'UTC')", "DateTime('UTC')", "2024-01-31 10:00:00"),
        ("toNullable('a')", "Enum8('a' = 1)", "a"),
        ("[toNullable(1::Int64)]", "Array(UInt8)", "[1]"),
    ]
    values = ", ".join(f"{value} AS `Column {n}`" for n, (value, _, _) in enumerate(cases))
    columns = {f"column_{n}": type for n, (_, type, _) in enumerate(cases)}
    assert load(parquet(f"SELECT 0 AS extra, {values}"), columns, "parquet") == [tuple(c[2] for c in cases)]


@pytest.mark.parametrize(
    ("good", "bad", "type"),
    [
        ("1", "300", "UInt8"),
        ("1", "NULL", "UInt8"),
        ("1", "1.5", "Nullable(Int32)"),
        ("1.5", "1.239", "Decimal(9, 2)"),
        ("toDate32('2024-01-31')", "toDate32('1950-01-01')", "Date"),
        ("'2024-01-31'", "'2024-02-30'", "Date"),
        ("'a'", "'b'", "Enum8('a' = 1)"),
        ("[1]", "[300]", "Array(UInt8)"),
    ],
)
def test_a_value_that_would_change_names_row_and_column(refusal, parquet, good, bad, type):
    content = parquet(f"SELECT if(number = 70000, {bad}, {good}) AS v FROM numbers(80000)")
    assert "lookups/items.parquet: Row 70001, column `v`" in refusal(content, {"v": type}, "parquet")


def test_a_missing_column_gets_a_suggestion(refusal, parquet):
    assert "Did you mean `prise`?" in refusal(parquet("SELECT 1 AS prise"), {"price": "UInt8"}, "parquet")


def test_damaged_files_are_refused(refusal, parquet):
    content = parquet("SELECT number FROM numbers(1000)")
    assert "not Parquet" in refusal(b"", {}, "parquet")
    assert "cut off" in refusal(content[:-20], {}, "parquet")
    assert "columns could not be read" in refusal(content[:-60] + b"\xff" * 52 + content[-8:], {}, "parquet")
    assert "could not be loaded" in refusal(content[:4] + b"\xff" * 200 + content[204:], {}, "parquet")
