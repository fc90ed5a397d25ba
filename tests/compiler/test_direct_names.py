import pytest

FROM_EVENTS = 'SELECT kafka_key::String AS id FROM __source("events")'


@pytest.mark.parametrize(
    "read",
    [
        "WHERE id NOT IN (SELECT id FROM tbl__m)",
        "WHERE id NOT IN (SELECT id FROM analytics.`tbl__m` AS old FINAL)",
        "WHERE id GLOBAL NOT IN tbl__m",
        "WHERE id NOT IN (analytics.tbl__m)",
        "LEFT ANTI JOIN tbl__m USING id",
        ", tbl__m",
        "WHERE id NOT IN (SELECT id FROM dist__m)",
        "WHERE joinGet('analytics.tbl__m', 'id', id) = ''",
        "WHERE id NOT IN (SELECT id FROM merge(currentDatabase(), '^tbl__m$'))",
        "WHERE id NOT IN (SELECT id FROM cluster(main, analytics, tbl__m))",
        "WHERE id NOT IN (WITH tbl__m AS (SELECT id FROM tbl__m) SELECT id FROM tbl__m)",
    ],
)
def test_a_model_that_names_its_own_table_is_a_cycle(project, read):
    error = project.model("m", f"{FROM_EVENTS}\n{read}").error()
    assert "reads itself in a cycle" in error.message and error.location.startswith(
        "pipelines/pl__main/m.sql:3:"
    )


def test_so_is_one_that_names_a_table_below_it(project):
    project.model("child", 'SELECT id::String FROM __ref("m")', "order_by [], relation_name seen")
    error = project.model("m", f"{FROM_EVENTS} WHERE id NOT IN (SELECT id FROM seen)").error()
    assert "`seen` is the relation of `child`, which depends on it" in error.message


@pytest.mark.parametrize(
    ("table", "cure"),
    [
        ("tbl__users", '__ref("users", ref_type="reference")'),
        ("analytics.raw__rates", '__source("rates", ref_type="reference")'),
        ("old_orders", '__source("legacy", ref_type="reference")'),
    ],
)
def test_any_other_relation_of_the_project_draws_a_warning(project, table, cure):
    (warning,) = project.users().model("m", f"{FROM_EVENTS} JOIN {table} USING id").compile().warnings
    assert f"`{table}`" in warning.message and warning.hint == f"Write {cure}."


def test_a_view_is_told_to_use_no_ref_type(project):
    (warning,) = (
        project.users().model("m", "SELECT tier::String FROM tbl__users", "kind view").compile().warnings
    )
    assert warning.hint == 'Write __ref("users").'


@pytest.mark.parametrize(
    "body",
    [
        f"{FROM_EVENTS} WHERE id IN (SELECT id FROM archive.tbl__m)",
        f"WITH tbl__m AS ({FROM_EVENTS}) SELECT id::String FROM tbl__m",
        f"{FROM_EVENTS} AS tbl__m WHERE tbl__m.kafka_key != 'tbl__m' -- FROM tbl__m",
        f"{FROM_EVENTS} ARRAY JOIN a, tbl__m WHERE extract(day FROM tbl__m) = 1 ORDER BY id, tbl__m",
        f'{FROM_EVENTS} JOIN __ref("users", ref_type="reference") ON tbl__users.user_id = id',
    ],
)
def test_the_same_name_for_something_else_is_left_alone(project, body):
    assert project.users().model("m", body).compile().warnings == ()
