from streambuild.sql.engines import keeps_rows_inside

COPY = 'SELECT id::UInt64 AS id FROM __ref("parsed")'


def test_only_engines_that_hold_their_own_rows_are_allowed(client):
    engines = client.value("SELECT groupArray(name) FROM system.table_engines")
    assert {"Kafka", "URL", "S3", "File", "PostgreSQL", "Distributed", "Buffer", "Merge"} <= set(engines)
    assert {name for name in engines if keeps_rows_inside(name) and not name.endswith("MergeTree")} == {
        "Memory", "Null", "Log", "TinyLog", "StripeLog", "Join", "Set", "EmbeddedRocksDB",
    }  # fmt: skip
    assert not keeps_rows_inside("EmbeddedRocksDB(0, 'shared/folder')")


def test_a_model_that_would_write_elsewhere_compiles_but_is_never_built(built, monkeypatch):
    built.execute("CREATE TABLE elsewhere (id UInt64) ENGINE = Memory")
    built.model("sink", COPY, f"engine \"Alias('{built.database}', 'elsewhere')\"")
    built.model("pushed", COPY, f"engine \"Kafka('{built.servers.broker}', '{built.topic}', 'g', 'CSV')\"")
    assert built.run("compile").stderr.count("`plan` and `build` refuse this model") == 2
    before = built.tables()
    for command in (["plan"], ["build", "--auto-approve", "--select", "parsed"]):
        refusal = built.run(*command, code=1).stderr
        assert "`sink` cannot be built" in refusal and "`pushed` cannot be built" in refusal
    assert built.tables() == before and built.value("SELECT count() FROM elsewhere") == 0

    # As an earlier release would have built it.
    with monkeypatch.context() as earlier:
        earlier.setattr("streambuild.compiler.hazards.keeps_rows_inside", lambda _: True)
        built.model("sink", COPY, 'engine "File(CSV)"')
        built.build("--select", "sink")
    built.build("--select", "totals")
    built.run("destroy", "--select", "sink", "--auto-approve")
    assert "tbl__sink" not in built.tables()
