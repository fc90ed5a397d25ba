import csv
import errno
import json
import os
import socket
import threading
from contextlib import suppress
from dataclasses import replace

import pytest

from streambuild.errors import StreamBuildError
from streambuild.sql.quoting import literal
from streambuild.warehouse.client import Client
from streambuild.warehouse.exports import export
from streambuild.warehouse.failures import ServerError, Unreachable

SUFFIXES = ["csv", "tsv", "jsonl", "parquet"]


def cells(path):
    with path.open(newline="") as file:
        return list(csv.reader(file, delimiter="\t" if path.suffix == ".tsv" else ","))


@pytest.fixture
def old(tmp_path):
    """A file that the test must leave whole and alone in its folder."""
    made = []

    def write(suffix="csv"):
        made.append(tmp_path / f"out.{suffix}")
        made[0].write_text("old")
        return made[0]

    yield write
    assert list(tmp_path.iterdir()) == made
    assert made[0].read_text() == "old"


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_export_loads_back_in_order(client, load, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    sql = """SELECT -toInt8(number) AS n, ' it''s "a",\\t\\\\\\n' AS `a, b`, nullIf(number, 1) AS maybe
        FROM numbers(3) ORDER BY n SETTINGS max_threads = 2; -- 100% {done}"""
    export(client, sql, path, raw=False, settings={"readonly": 1})
    text = ' it\'s "a",\t\\\n'
    assert load(path.read_bytes(), {"n": "Int8", "a, b": "String", "maybe": "Nullable(UInt8)"}, suffix) == [
        ("-2", text, "2"),
        ("-1", text, None),
        ("0", text, "0"),
    ]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
@pytest.mark.parametrize("raw", [False, True])
def test_formulas_stay_text_and_numbers_stay_numbers(client, tmp_path, suffix, raw):
    path, guard = tmp_path / f"out.{suffix}", "" if raw else "'"
    types = ["LowCardinality(String)", "Nullable(String)", "FixedString(2)", "Enum8('=1' = 1)", "Dynamic"]
    formulas = ["=1", "+1", "-1", "@a", "\ta", "\ra"]
    harmless = ['"=1"', 'a,"=1', 'a\n"=1', "a=1", '"', ""]
    numbers = ["Int8", "Int128", "Float64", "Decimal(9, 2)", "Decimal(76, 2)"]
    outputs = [f"CAST('=1' AS {type}) AS `={n}`" for n, type in enumerate(types)]
    outputs += [*map(literal, formulas + harmless), *(f"CAST(-1 AS {type})" for type in numbers)]
    export(client, f"SELECT {', '.join(outputs)}, ('=1', 2) -- note", path, raw=raw)
    header, row = cells(path)
    assert (header[0], len(header)) == (f"{guard}=0", len(row))
    guarded = [guard + text for text in ["=1"] * len(types) + formulas]
    assert row == [*guarded, *harmless, *["-1"] * len(numbers), "('=1',2)"]


@pytest.mark.parametrize("suffix", ["csv", "tsv"])
def test_cells_survive_the_edges_of_chunks(client, tmp_path, suffix):
    path = tmp_path / f"out.{suffix}"
    export(
        client, "SELECT number, '=' || repeat('\\n\"=,', number % 50) FROM numbers(30000)", path, raw=False
    )
    assert cells(path)[1:] == [[str(n), "'=" + '\n"=,' * (n % 50)] for n in range(30000)]


def test_tsv_quotes_only_where_it_must(client, tmp_path):
    export(client, "SELECT 'it''s, ok' AS a, NULL AS b, 1 AS c", tmp_path / "out.TSV", raw=False)
    assert (tmp_path / "out.TSV").read_text() == "a\tb\tc\nit's, ok\t\t1\n"


def test_json_lines_are_not_guarded(client, tmp_path):
    export(client, "SELECT '=1' AS a, 18446744073709551615 AS n", tmp_path / "out.jsonl", raw=False)
    assert json.loads((tmp_path / "out.jsonl").read_text()) == {"a": "=1", "n": 2**64 - 1}


def test_csv_keeps_repeated_names_and_the_header_of_no_rows(client, tmp_path):
    export(client, "SELECT number, number FROM numbers(0)", tmp_path / "out.csv", raw=False)
    assert cells(tmp_path / "out.csv") == [["number", "number"]]


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_formats_with_keys_refuse_repeated_names(client, old, suffix):
    with pytest.raises(StreamBuildError, match="2 columns named `number`"):
        export(client, "SELECT number, number FROM numbers(1)", old(suffix), raw=False)


def test_data_that_reads_like_an_error_is_data(client, tmp_path):
    text = "Code: 1. DB::Exception: no. (BAD) (version 1.2)\n"
    export(client, f"SELECT {literal(text)} AS a", tmp_path / "out.csv", raw=False)
    assert cells(tmp_path / "out.csv") == [["a"], [text]]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_an_error_in_mid_stream_keeps_the_old_file(client, old, suffix):
    sql = "SELECT randomPrintableASCII(100) AS a, throwIf(number = 90000, 'too far') AS b FROM numbers(99000)"
    small = {"max_block_size": 1000, "output_format_parquet_row_group_size": 1000}
    with pytest.raises(ServerError, match=r"^too far") as caught:
        export(client, sql, old(suffix), raw=False, settings=small)
    assert caught.value.name == "FUNCTION_THROW_IF_VALUE_IS_NON_ZERO"


def test_a_lost_connection_keeps_the_old_file(servers, old):
    server = servers.connections[0]

    def carry(reader, writer, allowed):
        with suppress(OSError):
            while allowed > 0 and (data := reader.recv(65536)):
                writer.sendall(data)
                allowed -= len(data)
            writer.shutdown(socket.SHUT_RDWR)

    def relay(listener):
        with listener.accept()[0] as near, socket.create_connection((server.host, server.port)) as far:
            threading.Thread(target=carry, args=(near, far, 1 << 30), daemon=True).start()
            carry(far, near, 3 << 20)

    with socket.create_server(("127.0.0.1", 0)) as listener:
        threading.Thread(target=relay, args=(listener,), daemon=True).start()
        client = Client(replace(server, port=listener.getsockname()[1]), "default", read_timeout=20)
        with pytest.raises(Unreachable, match="the connection was lost"):
            export(client, "SELECT * FROM numbers(10000000)", old(), raw=False)


@pytest.mark.parametrize(
    ("failure", "raised"),
    [(KeyboardInterrupt(), KeyboardInterrupt), (OSError(errno.ENOSPC, "No space left"), StreamBuildError)],
)
def test_an_interrupt_or_a_full_disk_keeps_the_old_file(client, old, monkeypatch, failure, raised):
    def fail(descriptor):
        raise failure

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(raised):
        export(client, "SELECT 1", old(), raw=False)


def test_a_replaced_file_keeps_its_mode_and_its_links(client, tmp_path):
    real, link = tmp_path / "real.csv", tmp_path / "link.csv"
    real.touch(0o600)
    link.symlink_to(real)
    export(client, "SELECT 1 AS a", link, raw=False)
    assert (cells(real), real.stat().st_mode & 0o777) == ([["a"], ["1"]], 0o600)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("out.xlsx", "End it in .csv"),
        ("no/out.csv", "Create its folder"),
        ("folder.csv", "not a regular file"),
    ],
)
def test_a_name_that_cannot_be_written_is_explained(client, tmp_path, name, cause):
    (tmp_path / "folder.csv").mkdir()
    with pytest.raises(StreamBuildError, match=cause):
        export(client, "SELECT 1", tmp_path / name, raw=False)
