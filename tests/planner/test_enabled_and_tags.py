"""`enabled` and `tags`, on models and on pipelines."""

import re

import pytest

from tests.harness.project import PARSED_FROM_TABLE, TOTALS

COPY = "pipelines/pl__other/copy.sql"


def actions(project, *arguments):
    changes = project.json("plan", *arguments)["changes"]
    return {change["name"]: change["action"] for change in changes if change["kind"] != "source"}


@pytest.fixture
def shop(project):
    project.with_stream(adopted=True).model("copy", PARSED_FROM_TABLE, pipeline="pl__other")
    return project


@pytest.fixture(params=["model", "pipeline"])
def disable(request, shop):
    if request.param == "model":
        return lambda: shop.edit(COPY, "MODEL (", "MODEL (enabled false")
    return lambda: shop.write("pipelines/pl__other/pipeline.toml", "enabled = false")


def test_what_is_disabled_is_left_out_and_reported(shop, disable):
    disable()
    assert actions(shop) == {"parsed": "create", "totals": "create", "report": "create", "copy": "skip"}


def test_what_is_disabled_is_never_pruned_and_keeps_streaming(shop, disable):
    shop.build("--select", "copy")
    before = shop.tables()["tbl__copy"]
    disable()
    assert re.search(r"skip +tbl__copy +disabled", shop.build("--prune"))
    shop.send(10)
    assert shop.tables()["tbl__copy"] == before
    assert shop.value("SELECT count() FROM tbl__copy") == 10


def test_referring_to_what_is_disabled_is_an_error(shop, disable):
    disable()
    assert "disabled" in shop.build("--select", "copy", code=1)
    assert "disabled" in shop.run("query", 'SELECT * FROM __ref("copy")', code=1).output
    shop.model("sums", TOTALS.replace("parsed", "copy"), 'engine "SummingMergeTree()", order_by ["key"]')
    output = shop.build(code=1)
    assert "sums.sql" in output and "`copy`" in output and "disabled" in output


@pytest.mark.slow
def test_a_disabled_model_streams_on_under_a_rebuilt_parent_and_is_made_whole_when_enabled(shop):
    shop.build()
    shop.send(10)
    for name in ("totals", "report"):
        shop.edit(f"pipelines/pl__main/{name}.sql", "MODEL (", "MODEL (enabled false, ")
    shop.build("--prune")
    shop.send(10)
    shop.assert_exact()

    # Its view could now throw and so stall the stream.
    shop.edit("pipelines/pl__main/parsed.sql", "amount::UInt64 AS amount", "amount::UInt64 AS sum")
    assert "tbl__totals" in shop.build("--changed").partition("warning")[2]
    shop.send(10)
    assert shop.value("SELECT sum(events) FROM tbl__totals") == 20

    shop.edit("pipelines/pl__main/parsed.sql", "AS sum", "AS amount")
    shop.edit("pipelines/pl__main/totals.sql", "enabled false, ", "")
    shop.build("--changed")
    shop.assert_exact()


def test_a_disabled_virtual_model_stays_in_the_next_deployment(shop):
    shop.write("pipelines/pl__other/pipeline.toml", 'mode = "virtual"')
    shop.model("second", PARSED_FROM_TABLE, pipeline="pl__other")
    for number in (1, 2):
        shop.build("--select", "pipeline:pl__other", "--prune", f"--deployment-id=20260101T00000{number}Z_a")
        shop.run("deployment", "promote", f"20260101T00000{number}Z_a", "--auto-approve")
        shop.model("copy", PARSED_FROM_TABLE, "enabled false", pipeline="pl__other")
    shop.send(10)
    assert shop.value("SELECT count() FROM tbl__copy") == 10


def test_tags_of_models_and_of_pipelines_select(shop):
    shop.build()
    shop.write("pipelines/pl__other/pipeline.toml", 'tags = ["nightly"]')
    shop.edit("pipelines/pl__main/totals.sql", "MODEL (", "MODEL (tags [finance], ")
    assert actions(shop, "--changed") == {}
    assert actions(shop, "--select", "tag:nightly").keys() == {"copy"}
    assert actions(shop, "--select", "tag:finance").keys() == {"totals", "report"}
    assert "nightly" in shop.build("--select", "tag:nighty", code=1)
