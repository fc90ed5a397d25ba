"""`deployment audit` says whether a deployment is ready, and `promote` goes by it."""

import pytest

from tests.deployments.shop import PARSED


def keep_only(shop, condition):
    shop.project.edit(PARSED, '__source("events")', f'__source("events") WHERE {condition}')


def test_too_few_merged_rows_need_force(shop):
    project = shop.project
    project.execute(f"SYSTEM STOP MERGES tbl__totals__{shop.first}")
    for _ in range(4):
        project.send(25)
    keep_only(shop, "id < 80")
    second = shop.stage()
    readiness = project.json("deployment", "audit", second, code=1)
    assert {table["model"]: table["row_ratio"] for table in readiness["tables"]} == {
        "parsed": 0.4,
        "totals": 1,
    }
    assert readiness["objections"] == [
        "parsed has 80 rows against 200 active (minimum_staged_row_ratio is 0.5)"
    ]
    assert "--force" in shop.promote(second, code=1)
    project.configure("[defaults.deployment_readiness]\nminimum_staged_row_ratio = 0.4")
    assert "is ready" in shop.command("audit", second)
    project.configure()
    shop.promote(second, "--force")
    assert project.value("SELECT count() FROM tbl__parsed") == 80


def test_a_filter_or_a_quiet_source_is_not_lag_but_missed_rows_are(unbuilt):
    project = unbuilt.project
    keep_only(unbuilt, "id NOT BETWEEN 10 AND 19")
    unbuilt.send_old(10, hours=5)
    unbuilt.send_old(10, hours=4)
    deployment = unbuilt.stage()
    assert project.json("deployment", "audit", deployment)["tables"][0]["lag"] == 0
    project.execute(f"DETACH TABLE mv__parsed__{deployment}")
    unbuilt.send_old(10, hours=3)
    project.execute(f"ATTACH TABLE mv__parsed__{deployment}")
    readiness = project.json("deployment", "audit", deployment, code=1)
    assert 7200 <= readiness["tables"][0]["lag"] < 10800
    assert "parsed trails its input" in readiness["objections"][0]
    project.configure('[defaults.deployment_readiness]\nmaximum_lag = "3h"')
    unbuilt.command("audit", deployment)


def test_rows_that_a_ttl_has_removed_are_not_lag(unbuilt):
    unbuilt.project.edit(PARSED, '["id"]', '["id"], ttl "toDateTime(_replay_timestamp) + INTERVAL 1 HOUR"')
    unbuilt.send_old(10, hours=9)
    unbuilt.send_old(10, hours=5)
    deployment = unbuilt.stage()
    unbuilt.project.execute(f"OPTIMIZE TABLE tbl__parsed__{deployment} FINAL")
    parsed = unbuilt.project.json("deployment", "audit", deployment)["tables"][0]
    assert (parsed["staged_rows"], parsed["lag"]) == (0, 0)


@pytest.mark.slow
def test_a_held_source_is_not_ready(shop):
    second = shop.stage("--select", "totals")
    shop.project.execute("DETACH TABLE mv__events PERMANENTLY")
    assert "the source events is held" in shop.command("audit", second, code=1)
    shop.promote(second)


def test_lost_history_is_not_ready(shop):
    shop.project.execute("ALTER TABLE incoming DELETE WHERE id < 10 SETTINGS mutations_sync = 1")
    shop.add_column()
    assert "will not be ready to promote" in shop.project.run("plan").output
    second = shop.stage()
    assert "parsed would lose the history of 10 source rows" in shop.command("audit", second, code=1)
    shop.promote(second, code=1)


def test_audits_read_the_staged_tables_as_they_are_now(shop):
    project = shop.project
    shop.scale_totals(100)
    second = shop.stage()
    large = 'SELECT key FROM __ref("totals") WHERE total > 5000 AND key IN (SELECT key FROM __ref("parsed"))'
    project.write("audits/warns.sql", f"AUDIT (severity warning); {large}")
    project.write("audits/later.sql", f'AUDIT (warmup "1h"); {large}')
    audits = project.json("deployment", "audit", second)["audits"]
    assert {audit["name"]: audit["outcome"] for audit in audits} == {"warns": "warned", "later": "warming_up"}
    project.write("audits/fails.sql", f"AUDIT (); {large}")
    project.write("audits/typo.sql", 'AUDIT (); SELECT nothing FROM __ref("totals")')
    output = shop.command("audit", second, code=1)
    assert "the audit fails found 7 failing rows" in output and "cannot run the audit typo" in output
    (project.root / "audits/typo.sql").unlink()
    assert "is ready" in shop.command("audit", shop.first)


@pytest.mark.slow
def test_tables_that_may_have_missed_rows_are_neither_ready_nor_healthy(shop):
    project = shop.project
    second = shop.stage("--full-refresh")
    project.execute("DROP VIEW mv__events")
    project.send(5)
    assert "lost its relay" in project.run("doctor", code=1).output
    third = shop.stage()
    assert "may have missed rows" in shop.command("audit", second, code=1)
    shop.promote(third)
    project.assert_exact()
    assert "may have missed rows" in shop.rollback("--previous")


@pytest.mark.long
def test_verify_judges_an_aggregate_below_copied_history(shop):
    project = shop.project
    shop.send_old(50, hours=48)
    shop.policy(non_breaking="bounded-1d")
    shop.add_column()
    second = shop.release()
    project.run("verify")
    project.execute(f"INSERT INTO tbl__totals__{second} VALUES (1, 1000, 1000)")
    assert "FAIL" in project.run("verify", "--select", "totals", code=1).output


def test_a_query_of_a_staged_model_names_the_promotion(unbuilt):
    staged = unbuilt.stage()
    assert f"promote {staged}" in unbuilt.project.run("query", 'SELECT * FROM __ref("report")', code=1).stderr
