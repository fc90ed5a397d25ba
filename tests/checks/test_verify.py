import pytest

from tests.harness.project import PARSED_FROM_TABLE, SUMMING
from tests.harness.traffic import traffic
from tests.harness.waiting import wait_until

KEYED = 'order_by ["id"]'
AGGREGATING = 'engine "AggregatingMergeTree()", order_by ["key"]'
FROM = 'FROM __ref("parsed")'
# Name to its header and query. Each can be judged, though its parts differ from a recomputation's.
SOUND = {
    "latest": (
        'engine "ReplacingMergeTree(id)", order_by ["key"]',
        f"SELECT key::UInt64 AS key, id::UInt64 AS id, amount::UInt64 AS amount {FROM}",
    ),
    "tied": (
        'engine "ReplacingMergeTree()", order_by ["key"]',
        f"SELECT DISTINCT key::UInt64 AS key, amount::UInt64 AS amount {FROM}",
    ),
    "states": (
        AGGREGATING,
        f"""SELECT key::UInt64 AS key, uniqExactState(id)::AggregateFunction(uniqExact, UInt64) AS ids,
            avgState(amount / 3)::AggregateFunction(avg, Float64) AS mean,
            max(id)::SimpleAggregateFunction(max, UInt64) AS top,
            quantileState(0.5)(id)::AggregateFunction(quantile(0.5), UInt64) AS median {FROM} GROUP BY key""",
    ),
    "sums": (
        f'{SUMMING}, partition_by "key % 2"',
        f"""SELECT key::UInt64 AS key, sum(amount / 7)::Float32 AS share, avg(amount)::Float64 AS mean,
            sum(amount / 7)::Decimal(18, 2) AS rounded, any(toString(id))::String AS label,
            sum(toDecimal64(amount, 2))::Decimal(18, 2) AS money {FROM} GROUP BY key""",
    ),
    "gauge": (SUMMING, f"SELECT key::UInt64 AS key, if(intDiv(id, 7) % 2, -1, 1)::Int64 AS level {FROM}"),
    "zoned": (
        'order_by ["id"], partition_by "toDate(day)"',
        f"""SELECT id::UInt64 AS id, toStartOfDay(_replay_timestamp, 'Asia/Tokyo')::DateTime AS day,
            [toTimeZone(_replay_timestamp, 'Asia/Tokyo')]::Array(DateTime64(3)) AS times {FROM}""",
    ),
    "stamped": (
        KEYED,
        f"""SELECT id::UInt64 AS id, now64()::DateTime64(3) AS seen, toString(seen)::String AS text,
            nullIf(key, 0)::Nullable(UInt64) AS key, map(id, [id])::Map(UInt64, Array(UInt64)) AS m {FROM}""",
    ),
}
# Name to its header, its query, and a word of the reason why a difference proves nothing.
UNSOUND = {
    "firsts": (KEYED, f"SELECT id::UInt64 AS id {FROM} ORDER BY id LIMIT 1", "LIMIT"),
    # Ordered, or each recomputation may number the parts otherwise, and match by chance.
    "ranked": (KEYED, f"SELECT id::UInt64 AS id, rank() OVER (ORDER BY id)::UInt64 AS n {FROM}", "window"),
    "partials": (KEYED, f"SELECT key::UInt64 AS id, count()::UInt64 AS n {FROM} GROUP BY key", "partial"),
    "sampled": (KEYED, f"SELECT id::UInt64 AS id {FROM} WHERE rand() % 2", "rand"),
    "outside": (KEYED, f"SELECT id::UInt64 AS id {FROM} WHERE id IN (SELECT id FROM allowed)", "allowed"),
    "mutable": (
        KEYED,
        f"""SELECT p.id::UInt64 AS id, l.amount::UInt64 AS amount {FROM} AS p
            LEFT JOIN __ref("latest", ref_type="mutable") AS l FINAL ON p.key = l.key""",
        "joined to latest",
    ),
    "downstream": (
        'order_by ["key"]',
        'SELECT key::UInt64 AS key, events::UInt64 AS events FROM __ref("totals")',
        "partial rows of totals",
    ),
    "signed": (
        'engine "CollapsingMergeTree(sign)", order_by ["id"]',
        f"SELECT id::UInt64 AS id, 1::Int8 AS sign {FROM}",
        "CollapsingMergeTree",
    ),
}  # fmt: skip


def add(project, models):
    for name, (header, sql, *_) in models.items():
        project.model(name, sql, header)


def verified(project, *arguments, code=0):
    return {found["model"]: found for found in project.json("verify", *arguments, code=code)["models"]}


def outcomes(results):
    return {name: found["outcome"] for name, found in results.items() if name != "report"}


def faults(result):
    totals = {
        fault: sum(bucket[fault] for bucket in result["differences"])
        for fault in ("missing", "doubled", "unexpected", "changed")
    }
    return {fault: count for fault, count in totals.items() if count}


def change(project, table, mutation):
    project.execute(f"ALTER TABLE {table} {mutation} SETTINGS mutations_sync = 1")


def send_old(project, hours, count=10):
    project.execute(f"""INSERT INTO incoming SELECT number, number % 7, number % 100, 0,
        toStartOfHour(now()) - INTERVAL {hours} HOUR + number % 60 FROM numbers({project.sent}, {count})""")
    project.sent += count


@pytest.mark.slow
def test_unmerged_parts_raise_no_alarm_and_real_faults_do(shop):
    add(shop, SOUND)
    shop.build()
    for name in ("totals", "latest", "states", "sums"):
        shop.execute(f"SYSTEM STOP MERGES {shop.database}.tbl__{name}")
    for count in (13, 7, 45):
        shop.send(count)
    before = shop.tables()
    results = verified(shop)
    assert set(outcomes(results).values()) == {"matches"} and shop.tables() == before
    assert results["report"]["reason"] == "a view holds no rows"
    assert [results[name]["notes"][0].rpartition(": ")[2] for name in ("sums", "stamped", "states")] == [
        "mean, rounded, label.",
        "seen, text.",
        "median.",
    ]
    shop.execute("INSERT INTO tbl__latest VALUES (1, 1000, 0)")
    shop.execute("INSERT INTO tbl__tied VALUES (1, 1000)")
    shop.execute("INSERT INTO tbl__sums (key, share) VALUES (1, 1), (99, 1)")
    shop.execute("INSERT INTO tbl__gauge VALUES (2, 5)")
    shop.execute("INSERT INTO tbl__states (key, ids) SELECT 3, uniqExactState(toUInt64(1000))")
    shop.execute("INSERT INTO tbl__stamped SELECT * FROM tbl__stamped WHERE id = 4")
    results = verified(shop, code=1)
    assert {name: faults(results[name]) for name in SOUND} == {
        "latest": {"changed": 1}, "tied": {"changed": 1}, "sums": {"changed": 1, "unexpected": 1},
        "gauge": {"changed": 1}, "states": {"doubled": 1}, "stamped": {"doubled": 1}, "zoned": {},
    }  # fmt: skip


def test_gaps_and_doubles_are_counted_by_hour_and_the_suggested_build_cures_them(shop):
    send_old(shop, hours=5)
    assert "None of these models is live" in shop.run("verify", code=1).stderr
    shop.build()
    change(shop, "tbl__parsed", "DELETE WHERE id IN (51, 52, 53)")
    results = verified(shop, code=1)
    (gap,) = results["parsed"]["differences"]
    assert (gap["expected_rows"], gap["actual_rows"], gap["missing"]) == (10, 7, 3)
    assert gap["expected_checksum"] != gap["actual_checksum"]
    assert [example["values"]["id"] for example in gap["examples"]] == ["51", "52", "53"]
    assert (results["totals"]["outcome"], results["totals"]["input"]) == ("matches", "events")
    shop.execute("INSERT INTO tbl__parsed SELECT * FROM tbl__parsed WHERE id < 2")
    results = verified(shop, code=1)
    assert (faults(results["parsed"]), faults(results["totals"])) == (
        {"missing": 3, "doubled": 2},
        {"doubled": 2},
    )
    assert "streambuild build --select parsed --select totals" in shop.run("verify", code=1).stdout
    assert "--allow-history-loss" in shop.build("--select", "parsed", "--select", "totals", code=1)
    shop.build("--select", "parsed", "--select", "totals", "--allow-history-loss")
    assert set(outcomes(verified(shop)).values()) == {"matches"}


def test_more_wrong_rows_than_are_sampled_are_still_counted(shop):
    shop.build()
    send_old(shop, hours=1, count=30_000)
    shop.execute("INSERT INTO tbl__parsed SELECT * FROM tbl__parsed")
    assert faults(verified(shop, "--select", "parsed", code=1)["parsed"]) == {"doubled": 30_050}


def test_models_that_depend_on_batches_are_not_judged_and_say_why(shop):
    shop.execute("CREATE TABLE allowed ENGINE = Memory AS SELECT number AS id FROM numbers(5)")
    add(shop, {**UNSOUND, "latest": SOUND["latest"]})
    shop.build()
    shop.send(30)
    shop.execute("TRUNCATE TABLE allowed")
    results = verified(shop)
    for name, (*_, word) in UNSOUND.items():
        assert results[name]["outcome"] == "unjudged" and word in results[name]["reason"], name


def test_a_file_lookup_is_judged_until_its_content_changes(shop):
    shop.write("labels.csv", "key,label\n1,one\n")
    shop.write(
        "sources/l.yml",
        "sources: [{name: labels, kind: file, path: labels.csv, columns: {key: UInt64, label: String}}]",
    )
    join = 'LEFT JOIN __source("labels", ref_type="reference") AS l USING key'
    shop.model("labelled", f"SELECT id::UInt64 AS id, l.label::String AS label {FROM} {join}", KEYED)
    shop.build()
    change(shop, "tbl__labelled", "UPDATE label = 'two' WHERE id = 1")
    assert faults(verified(shop, code=1)["labelled"]) == {"missing": 1, "unexpected": 1}
    shop.write("labels.csv", "key,label\n1,uno\n")
    shop.build("--changed")
    assert "older content of labels" in verified(shop)["labelled"]["reason"]


def test_history_that_the_source_lost_explains_a_surplus_but_never_a_gap(project):
    project.adopted_source(engine="MergeTree ORDER BY id PARTITION BY (toStartOfHour(at), id % 2)")
    project.with_stream(adopted=True).send(50)
    direct = 'SELECT key::UInt64 AS key, count()::UInt64 AS n FROM __source("events") GROUP BY key'
    project.model("direct", direct, SUMMING)
    send_old(project, hours=9)
    send_old(project, hours=8)
    project.build()
    for (part,) in project.rows("SELECT DISTINCT _part FROM incoming WHERE id BETWEEN 50 AND 60"):
        project.execute(f"ALTER TABLE incoming DROP PART '{part}'")
    results = verified(project)
    assert outcomes(results) == {"parsed": "partial", "totals": "matches", "direct": "unjudged"}
    assert "no longer holds" in results["direct"]["reason"] and results["parsed"]["rows"] == 50
    project.execute("INSERT INTO tbl__parsed SELECT * FROM tbl__parsed WHERE id = 3")
    project.execute("TRUNCATE TABLE tbl__direct")
    results = verified(project, code=1)
    assert (faults(results["parsed"]), faults(results["direct"])) == ({"doubled": 1}, {"missing": 7})


def test_a_ttl_and_a_start_time_narrow_the_range(shop):
    kept = f"SELECT id::UInt64 AS id, _replay_timestamp::DateTime AS at {FROM}"
    shop.model("recent", kept, f'{KEYED}, ttl "at + INTERVAL 3 HOUR"')
    send_old(shop, hours=9)
    shop.build()
    shop.execute("OPTIMIZE TABLE tbl__recent FINAL")
    assert set(outcomes(verified(shop)).values()) == {"matches"}
    shop.build("--start-time=-2h", "--allow-history-loss")
    send_old(shop, hours=9)
    results = verified(shop)
    assert outcomes(results) == {"parsed": "matches", "recent": "matches", "totals": "unjudged"}
    assert results["parsed"]["rows"] == 50


def test_a_ttl_that_rolls_up_leaves_the_unexpired_rows_to_compare(shop):
    sql = f"SELECT toStartOfHour(_replay_timestamp)::DateTime AS at, key::UInt64 AS k, 1::UInt64 AS n {FROM}"
    ttl = "at + INTERVAL 3 HOUR GROUP BY at, k SET n = sum(n), at + INTERVAL 20 HOUR"
    shop.model("rolled", sql, f'order_by ["at", "k"], ttl "{ttl}"')
    shop.model("summed", sql, f'engine "SummingMergeTree()", order_by ["at", "k"], ttl "{ttl}"')
    first = "min(_replay_timestamp)::SimpleAggregateFunction(min, DateTime64(3)) AS first"
    shop.model(
        "cohorts",
        f"SELECT key::UInt64 AS key, {first}, count()::UInt64 AS n {FROM} GROUP BY key",
        'engine "SummingMergeTree()", order_by ["toDate(first)", "key"], partition_by "toDate(first)"',
    )
    assert "`first` is in the table's key" in shop.build()
    send_old(shop, hours=9, count=30)
    send_old(shop, hours=30, count=3)
    shop.execute("OPTIMIZE TABLE tbl__rolled FINAL")
    assert shop.rows("SELECT count(), sum(n) FROM tbl__rolled") == [(57, 80)]
    results = verified(shop)
    assert (results["rolled"]["outcome"], results["rolled"]["rows"]) == ("matches", 50)
    assert results["summed"]["outcome"] == "matches"
    assert results["cohorts"]["outcome"] == "unjudged" and "`first`" in results["cohorts"]["reason"]
    for table in ("tbl__rolled", "tbl__summed"):
        shop.execute(f"INSERT INTO {table} SELECT * FROM {table} ORDER BY at DESC LIMIT 1")
    results = verified(shop, code=1)
    assert faults(results["rolled"]) == faults(results["summed"]) == {"doubled": 1}


def test_rows_copied_by_a_bounded_replay_are_not_held_against_the_new_query(shop):
    shop.write(
        "pipelines/pl__main/pipeline.toml",
        'mode = "virtual"\n[replay_on_change]\nnon_breaking = "bounded-2h"',
    )
    send_old(shop, hours=9)
    for sql in (PARSED_FROM_TABLE, PARSED_FROM_TABLE.replace("AS id,", "AS id, (id + 1)::UInt64 AS next,")):
        shop.model("parsed", sql, KEYED)
        staged = shop.json("build", "--auto-approve")["plan"]["deployment_id"]
        shop.run("deployment", "promote", staged, "--auto-approve")
    assert shop.value("SELECT countIf(next = 0) FROM tbl__parsed") == 10
    assert set(outcomes(verified(shop)).values()) == {"matches"}


@pytest.mark.parametrize("adopted", [True, False], ids=["adopted", "kafka"])
def test_traffic_raises_no_alarm_and_hides_no_fault(project, adopted):
    project.with_stream(adopted=adopted)
    add(project, {name: SOUND[name] for name in ("latest", "gauge")})
    project.build()
    project.send(50)
    project.assert_exact()
    with traffic(project, reads=()):
        assert set(outcomes(verified(project)).values()) <= {"matches", "partial"}
        change(project, "tbl__parsed", "DELETE WHERE id = 7")
        project.execute("INSERT INTO tbl__totals VALUES (1, 1000000, 0)")
        results = verified(project, "--select", "parsed totals", code=1)
    assert faults(results["parsed"]) == {"missing": 1}
    assert [example["values"] for example in results["totals"]["differences"][0]["examples"]] == [
        {"key": "1"}
    ]


@pytest.mark.slow
def test_a_stall_is_named_by_status_and_its_doubles_are_found_and_cured(project):
    project.with_stream()
    fussy = f"SELECT id::UInt64 AS id, throwIf(id = 60, 'no sixty')::UInt8 AS ok {FROM}"
    project.model("fussy", fussy, KEYED)
    landed = 'SELECT kafka_value::String AS body, _replay_landed_at::DateTime64(3) FROM __source("events")'
    project.model("landed", landed, 'order_by ["body"]')
    project.build()
    project.send(50)
    project.assert_exact()
    project.send(11)

    def stalled():
        status = project.json("status", code=None)
        return status["sources"][0]["stalled_by"] and status

    status = wait_until(stalled)
    (source,) = status["sources"]
    assert (status["health"], source["stalled_by"]) == ("error", "fussy") and source["lag"] > 0
    assert "Stalled: fussy throws: no sixty" in project.run("status", code=1).stdout
    wait_until(lambda: project.value("SELECT count() > uniqExact(kafka_value) FROM raw__events"))
    project.model("fussy", fussy.replace("= 60", "= -1"), KEYED)
    project.build("--select", "source:events")
    project.assert_exact()
    wait_until(lambda: project.json("status", code=None)["health"] == "ok")
    report = project.json("verify")
    assert report["sources"][0]["redelivered"] >= 1
    project.execute("""INSERT INTO raw__events SELECT * REPLACE (now64(3) AS _replay_landed_at)
        FROM raw__events WHERE JSONExtractUInt(kafka_value, 'id') < 3""")
    again = project.json("verify", code=1)
    assert again["sources"][0]["redelivered"] == report["sources"][0]["redelivered"] + 3
    assert [faults(model) for model in again["models"] if model["model"] not in ("report", "landed")] == [
        {"doubled": 3}
    ] * 3


@pytest.mark.long
def test_landing_times_do_not_excuse_an_aggregate_that_counted_twice(project):
    project.with_stream(mode="landed_at")
    key = "JSONExtractUInt(kafka_value, 'key')"
    project.model(
        "direct",
        f'SELECT {key}::UInt64 AS key, count()::UInt64 AS n FROM __source("events") GROUP BY key',
        SUMMING,
    )
    project.model(
        "uncounted", f"SELECT key::UInt64 AS key, sum(amount)::Int64 AS total {FROM} GROUP BY key", SUMMING
    )
    project.build()
    project.send(20)
    project.wait_for_commits()
    assert set(outcomes(verified(project)).values()) == {"matches"}
    project.execute(
        "INSERT INTO raw__events SELECT * REPLACE (now64(3) AS _replay_landed_at) FROM raw__events"
    )
    assert set(outcomes(verified(project, code=1)).values()) == {"differs"}
    project.build()
    assert set(outcomes(verified(project)).values()) == {"matches"}
