"""`deployment diff` compares SQL, columns and merged data."""

import pytest

from streambuild.deployments import diff as deployment_diff
from tests.deployments.shop import PARSED, TOTALS_FILE


def compare(shop, sides):
    return {model["model"]: model for model in shop.project.json("deployment", "diff", sides)["models"]}


def differing(model):
    return [column["name"] for column in model["columns"] if column["differs"]]


def test_a_changed_sum_in_equally_many_rows_shows(shop):
    shop.scale_totals(2)
    second = shop.stage()
    models = compare(shop, second)
    totals = models["totals"]
    assert models["parsed"]["change"] == "shared"
    assert (totals["rows_before"], totals["rows_after"], differing(totals)) == (7, 7, ["total"])
    assert [totals["columns"][2][side]["total"] for side in ("before", "after")] == ["4950", "9900"]
    assert any(line.startswith("+") and "* 2" in line for line in totals["sql_diff"])
    assert differing(models["report"]) == ["total"]
    assert ["total", "4950", "9900", "differs"] in map(str.split, shop.command("diff", second).splitlines())
    assert compare(shop, f"{second}:{shop.first}")["totals"]["columns"][2]["after"]["total"] == "4950"
    shop.promote(second)
    assert compare(shop, second) == models


def test_unmerged_parts_and_a_new_column_are_not_a_difference_in_data(shop):
    shop.project.execute(f"SYSTEM STOP MERGES tbl__totals__{shop.first}")
    shop.project.send(20)
    shop.add_column()
    models = compare(shop, shop.stage())
    assert shop.project.value(f"SELECT count() FROM tbl__totals__{shop.first}") == 14
    assert not any(model["data_differs"] for model in models.values())
    assert models["parsed"]["column_diff"] == ["+ doubled UInt64"]


def test_values_that_moved_between_rows_show(shop):
    shop.project.edit(PARSED, "amount::UInt64", "(99 - amount)::UInt64")
    second = shop.stage()
    parsed = compare(shop, second)["parsed"]
    assert parsed["data_differs"] and differing(parsed) == []
    assert "they are in other rows" in shop.command("diff", second)


@pytest.mark.slow
def test_columns_of_every_kind_are_compared(unbuilt):
    project = unbuilt.project
    outputs = {
        "uniqState(id)": "AggregateFunction(uniq, UInt64)",
        "avgState(amount / 7)": "AggregateFunction(avg, Float64)",
        "groupUniqArrayState(amount)": "AggregateFunction(groupUniqArray, UInt64)",
        "sum(amount / 7)": "SimpleAggregateFunction(sum, Float64)",
        "max(toString(amount))": "SimpleAggregateFunction(max, String)",
        "max(amount + 18446744073709551000)": "SimpleAggregateFunction(max, UInt64)",
        "key / 4": "Decimal(9, 2)",
        "nullIf(key, 1)": "Nullable(Int8)",
        "key / 0": "Float64",
        "map('k', [key])": "Map(String, Array(UInt8))",
        "(key, 'x')": "Tuple(a UInt8, b String)",
        "key > 3": "Bool",
    }
    listed = ", ".join(f"CAST({sql} AS {type_}) AS `c {n}`" for n, (sql, type_) in enumerate(outputs.items()))
    header = (
        'engine "AggregatingMergeTree()", order_by ["key"], settings (allow_dimensions_outside_sorting_key 1)'
    )
    project.model("kinds", f'SELECT key::UInt64 AS key, {listed} FROM __ref("parsed") GROUP BY key', header)
    unbuilt.release()
    for _ in range(3):
        project.send(40)
    same = compare(unbuilt, unbuilt.stage("--select", "kinds"))["kinds"]
    assert (differing(same), same["data_differs"]) == ([], False)
    assert int(same["columns"][6]["after"]["total"]) > 7 * 18446744073709551000
    project.edit(PARSED, "amount::UInt64", "(amount + 1)::UInt64")
    assert differing(compare(unbuilt, unbuilt.stage())["kinds"]) == ["c 1", "c 2", "c 3", "c 5"]


def test_added_and_removed_models_are_listed(shop):
    for file in (TOTALS_FILE, "pipelines/pl__main/report.sql"):
        (shop.project.root / file).unlink()
    shop.project.model("child", 'SELECT id::UInt64 AS id FROM __ref("parsed")', 'order_by ["id"]')
    models = compare(shop, shop.stage("--prune")).values()
    assert {
        model["model"]: (model["change"], model["rows_before"], model["rows_after"]) for model in models
    } == {
        "parsed": ("shared", None, None),
        "child": ("added", None, 100),
        "totals": ("removed", 7, None),
        "report": ("removed", 1, None),
    }


def test_rows_that_arrive_between_the_readings_are_not_taken_for_a_difference(shop, monkeypatch):
    second, read_totals = shop.stage("--select", "totals"), deployment_diff.read_totals
    arrivals = [1]

    def read_then_send(*arguments):
        profile = read_totals(*arguments)
        if arrivals:
            shop.project.send(arrivals.pop())
        return profile

    monkeypatch.setattr(deployment_diff, "read_totals", read_then_send)
    assert not compare(shop, second)["totals"]["data_differs"]
    arrivals += [1] * 8
    assert compare(shop, second)["totals"]["moving"]
