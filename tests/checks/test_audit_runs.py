from tests.harness.project import PARSED_FROM_TABLE, SUMMING, TOTALS


def audit(project, sql, header="", name="rule"):
    project.write(f"audits/{name}.sql", f"AUDIT ({header});\n{sql}")


def results(project, *arguments, code=0):
    return {found["name"]: found for found in project.json("audit", *arguments, code=code)["audits"]}


def test_severity_decides_the_exit_code_and_failing_rows_are_sampled(shop):
    shop.build()
    sql = 'SELECT id, amount FROM __ref("parsed") WHERE amount >= 42 ORDER BY id'
    audit(shop, sql, 'severity warning, description "Amounts stay small."')
    found = results(shop)["rule"]
    assert (found["outcome"], found["violations"], len(found["sample"])) == ("warned", 8, 5)
    assert found["sample"][0] == {"id": 42, "amount": 42}
    audit(shop, sql, 'description "Amounts stay small."')
    output = shop.run("audit", code=1).stdout
    assert "8 failing rows. Amounts stay small." in output and "42  42" in output and "and 3 more" in output


def test_every_built_in_and_a_generic_audit_find_exactly_their_rows(shop):
    shop.write(
        "audits/generic/below.sql", "AUDIT ();\nSELECT * FROM __ref(\"@model\") WHERE @column >= @'max'"
    )
    people = """
        SELECT id::UInt64 AS id, if(id < 2, NULL, key)::Nullable(UInt64) AS key,
            if(id < 3, 'nobody', 'a@b.example')::String AS email,
            if(id < 4, 'x', '123e4567-e89b-12d3-a456-426614174000')::String AS code,
            if(id < 5, 'b.example', 'https://b.example/a')::String AS site, (id + 6)::UInt64 AS next
        FROM __ref("parsed")"""
    shop.model("people", people, 'order_by ["id"]')
    shop.build()
    columns = """columns (
        id (audits [unique, between (min 1, max 40), below (max 49)]),
        key (audits [not_null, unique, accepted_values (values [0, 1, 2, 3, 4, 5])]),
        email (audits [format (is email), length (min 7)]), code (audits [format (is uuid)]),
        site (audits [format (is url)]), next (audits [relationships (to parsed, field id)]))"""
    header = f'order_by ["id"], audits [expression_is_true (expression "id != 7")], {columns}'
    shop.model("people", people, header)
    assert {name.removeprefix("people."): it["violations"] for name, it in results(shop, code=1).items()} == {
        "id.unique": 0, "id.between": 10, "id.below": 1, "key.not_null": 2, "key.unique": 7,
        "key.accepted_values": 7, "email.format": 3, "email.length": 3, "code.format": 4, "site.format": 5,
        "next.relationships": 6, "expression_is_true": 1,
    }  # fmt: skip


def test_collapsing_engines_are_read_merged_also_behind_a_view(shop):
    shop.model("totals", TOTALS, f"{SUMMING}, columns (key (audits [unique]))")
    shop.model(
        "keys", 'SELECT key::UInt64 AS key FROM __ref("totals")', "kind view, columns (key (audits [unique]))"
    )
    shop.build()
    shop.execute(f"SYSTEM STOP MERGES {shop.database}.tbl__totals")
    shop.send(50)
    assert shop.value("SELECT count() FROM tbl__totals") == 14
    assert [found["outcome"] for found in results(shop).values()] == ["passed", "passed"]


def test_warm_up_delays_an_audit_unless_forced(shop):
    audit(shop, 'SELECT id FROM __ref("parsed")', "warmup 1h")
    assert "it has a warm-up" in shop.build()
    assert results(shop)["rule"]["outcome"] == "warming_up"
    assert results(shop, "--force", code=1)["rule"]["violations"] == 50


def test_a_broken_audit_names_its_line_and_hides_no_other(shop):
    shop.build()
    audit(shop, 'SELECT id\nFROM __ref("parsed") WHERE amont > 0')
    audit(shop, 'SELECT key FROM __ref("totals") WHERE events = 0', name="fine")
    found = results(shop, code=1)
    assert (found["rule"]["error"]["line"], found["fine"]["outcome"]) == (3, "passed")
    assert list(results(shop, "--select", "totals")) == ["fine"]


def test_an_unbuilt_database_does_not_pass(shop):
    audit(shop, 'SELECT id FROM __ref("parsed") WHERE 0')
    assert results(shop, code=1)["rule"]["outcome"] == "not_built"


def test_a_failing_error_audit_keeps_the_old_tables_live(shop):
    sql = 'SELECT key, total FROM __ref("totals") WHERE total > 1000'
    audit(shop, sql)
    shop.build()
    before = shop.tables()
    shop.model("parsed", PARSED_FROM_TABLE.replace("amount::", "(amount * 100)::"), 'order_by ["id"]')
    assert "The audit rule found 7 failing rows" in shop.build(code=1)
    assert shop.tables() == before
    shop.send(10)
    shop.assert_exact()
    audit(shop, sql, "severity warning")
    assert "The audit rule found 7 failing rows" in shop.build()
    assert shop.value("SELECT max(amount) FROM tbl__parsed") == 5900


def test_schema_policy_refuses_what_it_forbids_and_names_the_column(shop):
    shop.build()
    edits = {
        "adds the column extra": TOTALS.replace(" AS total", " AS total, sum(id)::UInt64 AS extra"),
        "removes the column total": TOTALS.replace(", sum(amount)::UInt64 AS total", ""),
        "retypes the column total": TOTALS.replace("UInt64 AS total", "Int64 AS total"),
        "changes only the query": TOTALS.replace("GROUP BY", "WHERE id > 1 GROUP BY"),
    }
    forbidden = {"allow_all": [], "allow_columns": list(edits)[1:3], "block": list(edits)[:3]}
    shop.model("report", 'SELECT count()::UInt64 AS keys FROM __ref("totals")', "kind view", "pl__views")
    (shop.root / "pipelines/pl__main/report.sql").unlink()
    for policy, refused in forbidden.items():
        shop.write("pipelines/pl__main/pipeline.toml", f'schema_policy = "{policy}"')
        for edit, sql in edits.items():
            shop.model("totals", sql, SUMMING)
            result = shop.run("plan", code=int(edit in refused))
            assert (f"`totals` {edit}" in result.stderr) == (edit in refused)
