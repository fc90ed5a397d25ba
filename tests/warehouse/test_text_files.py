from dataclasses import replace

import pytest

from streambuild.catalog import Column
from streambuild.errors import ProjectError
from streambuild.warehouse.client import Client
from streambuild.warehouse.lookups import describe_file

COLUMNS = {"item_id": "UInt32", "name": "String", "price": "Decimal(9, 2)"}
CLEAN = 'item_id,name,price\n1,"Café, ""hot""",1234.5\n2,Tea,0.25\n'
ROWS = [("1", 'Café, "hot"', "1234.5"), ("2", "Tea", "0.25")]
GERMAN = 'item_id;name;price\n1;"Café, ""hot""";1.234,50\n2;Tea;0,25\n'

SAVED = {
    "clean": CLEAN,
    "bom": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-be"),
    "windows-1252": CLEAN.encode("cp1252"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "no last line end": CLEAN.rstrip(),
    "decimal commas": GERMAN,
    "tabs": GERMAN.replace(";", "\t"),
    "sep line": "sep=^\n" + GERMAN.replace(";", "^"),
    "header spelling": CLEAN.replace("item_id,name,price", " Item ID ,NAME,Price"),
    "order and extras": 'price,x,name,item_id\n1234.5,,"Café, ""hot""",1\n0.25,y,Tea,2\n',
    "empty rows": CLEAN.replace("\n", "\n\n,,\n"),
    "title": '"Prices, 5" wide\nname\n\n' + CLEAN,
    "trailing delimiters": CLEAN.replace("\n", ",,\n"),
    "padding": 'item_id, name, price\n1, "Café, ""hot""" , 1234.5\n2, Tea , 0.25\n',
    "joined files": CLEAN.replace("2,Tea", "\ufeffitem_id,name,price\n2,Tea"),
}


@pytest.mark.parametrize("way", SAVED)
def test_a_file_gives_the_same_table_however_it_was_saved(load, way):
    assert load(SAVED[way], COLUMNS) == ROWS


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("", "items.csv: The file is empty"),
        ("item_id,name,prise\n", "items.csv:1: The file has no column `price`"),
        ("Title\nitem_id;name;prise\n", "Did you mean `prise`?"),
        ("1,Tea,2\n", "Its columns are `1`, `Tea`, `2`"),
        ("item_id,name,name,price\n", "`name` more than once"),
        (CLEAN + "3,Milk,1,5\n", "items.csv:4: The header has 3 cells, but this row has 4"),
        (CLEAN + "3,Milk\n", "items.csv:4: The header has 3 cells, but this row has 2"),
        (CLEAN + '3,"Milk,1\n4,Salt,1\n', "items.csv:4: A quote in this row is never closed"),
        (CLEAN + '3,"5" disk",1\n', "items.csv:4: Text follows a closing quote"),
        (CLEAN + '\n3,"a\nb",1\n4,c,x\n', "items.csv:7: Column `price` (Decimal(9, 2)): 'x' is not a number"),
        (CLEAN.encode() + "3,Thé,1\n".encode("cp1252"), "items.csv:4: The file mixes UTF-8"),
        ("item_id,name,price\n1,Молоко,1\n".encode("cp1251"), "items.csv:2: The text is neither"),
        (CLEAN.encode("utf-16")[:-1], "not valid UTF-16"),
        (b"PK\x03\x04\x14\0", "a workbook"),
    ],
)
def test_a_broken_file_is_refused_with_its_cause(refusal, content, expected):
    assert expected in refusal(content, COLUMNS)


@pytest.mark.parametrize(
    ("encoding", "name"),
    [("cp1251", "Молоко"), ("shift_jis", "表示"), ("utf-16-be", "Łódź"), ("cp850", "Thé")],
)
def test_a_stated_encoding_is_used(load, encoding, name):
    assert load(f"name\n{name}\n".encode(encoding), {"name": "String"}, "csv", encoding) == [(name,)]


def test_a_stated_encoding_has_no_fallback(refusal):
    message = refusal(CLEAN.encode("cp1252"), COLUMNS, "csv", "utf-8")
    assert "items.csv:2: The file is not valid UTF-8" in message and "`encoding`" in message


def test_text_is_kept_as_written(load):
    content = 'a\tb\nC:\\new\t" x\ty\n"\n5" disk\t\'); DROP --\n="007"\tNULL\n'
    assert load(content, {"a": "String", "b": "String"}, "tsv") == [
        ("C:\\new", " x\ty\n"),
        ('5" disk', "'); DROP --"),
        ("007", "NULL"),
    ]


def test_a_header_alone_gives_an_empty_table(load):
    assert load("item_id,name,price\n", COLUMNS) == []


def test_several_bad_values_are_reported_at_once_but_not_all(refusal):
    assert refusal("n\n" + "x\n" * 50, {"n": "UInt8"}).count("is not a number") == 10


def test_json_lines_keep_digits_and_match_keys_loosely(load):
    content = '\ufeff{"ID": 18446744073709551615, "d": 1.234, "s": {"a": [1.10]}}\r\n\r\n'
    content += '{"id": "2", "d": 1e1, "x": 1}'
    assert load(content, {"id": "UInt64", "d": "Decimal(9, 3)", "s": "Nullable(String)"}, "jsonl") == [
        ("18446744073709551615", "1.234", '{"a":[1.10]}'),
        ("2", "10", None),
    ]


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('{"name": "a"}\n\n{}', "items.jsonl:3: Column `name` (String): the value is missing"),
        ('{"name": null}', "items.jsonl:1: Column `name` (String): the value is missing"),
        ('{"nme": "a"}\n{"nme": "b"}', "Did you mean `nme`?"),
        ('[{"name": "a"}]', "items.jsonl:1: The line is not a JSON object"),
        ('{"name": "a"}\n{"name": ', "items.jsonl:2: The line is not a JSON object"),
        ('{"name": "a", "name": "b"}', "a key twice"),
    ],
)
def test_broken_json_lines_are_refused(refusal, content, expected):
    assert expected in refusal(content, {"name": "String"}, "jsonl")


def test_describing_needs_no_database_and_uses_the_servers_spelling(servers, source):
    client = Client(servers.connections[0], "not_created")
    assert describe_file(client, source("a\n1\n", {"a": "INT"}))[1] == (Column("a", "Int32"),)


def test_the_digest_follows_content_and_columns(client, source):
    def digest(content, columns):
        return describe_file(client, source(content, columns))[0]

    assert digest(CLEAN, COLUMNS) == digest(CLEAN, COLUMNS)
    assert digest(CLEAN, COLUMNS) != digest(CLEAN + "3,Milk,1\n", COLUMNS)
    assert digest(CLEAN, COLUMNS) != digest(CLEAN, COLUMNS | {"price": "Float64"})


def test_an_unknown_type_points_at_the_source(refusal):
    assert "sources/items.yml:2: Column `name`" in refusal(CLEAN, COLUMNS | {"name": "Strng"})


def test_a_file_that_vanished_is_named(client, source, tmp_path):
    with pytest.raises(ProjectError, match=r"items\.csv: .*No such file"):
        describe_file(client, replace(source(CLEAN, COLUMNS), path=tmp_path / "gone.csv"))
