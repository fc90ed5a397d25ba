import pytest

from streambuild.errors import StreamBuildError
from streambuild.project.load import find_root
from streambuild.project.settings import AuditDefaults, ReadinessLimits

TARGETS = "[targets.dev]\n[targets.mine]\n[targets.prod]\n"


def test_defaults(folder):
    project = folder.load()
    settings = project.settings
    assert (settings.name, settings.target, settings.database) == ("shop", "dev", None)
    assert (settings.pipeline_mode, settings.pipeline_prefix) == ("direct", "pl__")
    assert (settings.delivery, settings.reference_scope) == ("exactly_once", "project")
    assert (settings.sandbox, settings.production, settings.max_pipelines) == (False, False, None)
    assert settings.readiness == ReadinessLimits(30, 0.5)
    assert project.audit_defaults == AuditDefaults("error", 0)


def test_every_setting_is_read(folder):
    project = folder.write("""
        adapter = "clickhouse"
        [defaults]
        pipeline_mode = "virtual"
        audits = {severity = "warning", warmup = "5m"}
        deployment_readiness = {maximum_lag = "1h", minimum_staged_row_ratio = 1}
        [naming]
        pipeline_prefix = "pl_"
        pipeline_naming_macro = "name_it"
        [dependencies]
        model_reference_scope = "pipeline"
        allowed_cross_pipeline_references = [{upstream_pipeline = "pl__a", downstream_pipeline = "pl__a"}]
        [targets.dev]
        production = true
        cluster = "main"
        destruction.max_table_size_to_drop = "100GiB"
    """).load()
    settings = project.settings
    assert (settings.pipeline_mode, settings.pipeline_prefix) == ("virtual", "pl_")
    assert (settings.pipeline_naming_macro, settings.reference_scope) == ("name_it", "pipeline")
    assert settings.allowed_cross_pipeline_references == {("pl__a", "pl__a")}
    assert (settings.production, settings.cluster) == (True, "main")
    assert settings.max_table_size_to_drop == 100 * 2**30
    assert settings.readiness == ReadinessLimits(3600, 1.0)
    assert project.audit_defaults == AuditDefaults("warning", 300)


def test_a_target_overrides_build_and_delivery(folder):
    folder.write("""
        build.max_pipelines = 5
        delivery.require = "at_least_once"
        [targets.dev]
        [targets.prod]
        build.max_pipelines = 1
        delivery.require = "exactly_once"
    """)
    dev, prod = folder.load().settings, folder.load(target="prod").settings
    assert (dev.max_pipelines, dev.delivery) == (5, "at_least_once")
    assert (prod.max_pipelines, prod.delivery) == (1, "exactly_once")


@pytest.mark.parametrize(
    ("line", "message", "hint"),
    [
        ('adaptor = "clickhouse"', "Unknown key `adaptor`", "`adapter`"),
        ('adapter = "duckdb"', "must be `clickhouse`", ""),
        ('defaults.pipeline_mode = "virtul"', "`direct` or `virtual`", "Did you mean `virtual`"),
        ('defaults = "x"', "must be a table", ""),
        ("defaults.audits.warmup = 5", "must be a duration", "30s"),
        ('defaults.audits.severity = "fatal"', "`error` or `warning`", ""),
        ('defaults.replay_on_change.breaking = "7d"', "bounded-<duration>", "bounded-7d"),
        ('defaults.bounded_replay_fallback = "none"', "bounded_without_history", ""),
        ("defaults.deployment_readiness.minimum_staged_row_ratio = 2", "from 0 to 1", ""),
        ('defaults.freshness = {warn_after = "2h", error_after = "1h"}', "longer than", ""),
        ('defaults.model_ttl = "a; DROP TABLE b"', "one SQL expression", ""),
        ('defaults.models.retention = {duration = "1d"}', "needs `timestamp_column`", ""),
        ("defaults.models.retention = true", "or false", "duration"),
        ('defaults = {model_ttl = "a", models.retention = false}', "exclude each other", ""),
        ('defaults = {managed_source_ttl = "a", sources.kafka.retention.duration = "1d"}', "exclude", ""),
        ('naming.table_prefix = "a b"', "not a valid prefix", ""),
        ("build.max_pipelines = 0", "above zero", ""),
        ("build.max_pipelines = true", "whole number", ""),
        ('delivery.require = "once"', "exactly_once", ""),
        ("connection.port = 70000", "port number", ""),
        ('connection.host = "https://example.test"', "host name", "scheme"),
        ('connection.settings."a = 1, b" = 2', "not a valid name", ""),
        ("connection.settings.a = [1]", "text, a number or a boolean", ""),
        ('targets.dev.destruction.max_table_size_to_drop = "big"', "must be a size", "100GiB"),
        ('targets.dev.production = "yes"', "true or false", ""),
        ('targets.dev.shards = {host = "a"}', "must be a list", ""),
        ('targets = {dev = {}, other = {databse = "x"}}', "targets.other.databse", "`database`"),
        ('dependencies.allowed_cross_pipeline_references = [{upstream_pipeline = "pl__a"}]', "needs", ""),
        (
            "dependencies.allowed_cross_pipeline_references"
            ' = [{upstream_pipeline = "pl__a", downstream_pipeline = "pl__aa"}]',
            "no pipeline `pl__aa`",
            "`pl__a`",
        ),
        ("adapter = clickhouse", "Invalid TOML", "quotes"),
        ('adapter =\xa0"clickhouse"', "Invalid TOML", "no-break"),
        ("adapter = \u201cclickhouse\u201d", "Invalid TOML", "curly"),
        ('name = "again"', "Invalid TOML", "twice"),
    ],
)
def test_mistakes(folder, line, message, hint):
    found = folder.write(line).problem()
    assert (found.file, found.line) == ("streambuild_project.toml", 3)
    assert message in found.message
    assert hint in found.hint


@pytest.mark.parametrize(
    ("text", "key"), [('name = "a"', "default_target"), ('default_target = "a"', "name")]
)
def test_required_keys(folder, text, key):
    assert f"needs `{key}`" in folder.write(files={"streambuild_project.toml": text}).problem().message


def test_mistakes_in_every_file_come_at_once(folder):
    folder.write("a = 1\nb = 2", local="c = 3", source="- {name: s, kind: kafak}", pipeline="d = 4")
    assert [found.location for found in folder.attempt()[1]] == [
        "pipelines/pl__a/pipeline.toml:1:1",
        "sources/a.yml:2:13",
        "streambuild_local.toml:1:1",
        "streambuild_project.toml:3:1",
        "streambuild_project.toml:4:1",
    ]


def test_lines_are_found_past_strings_arrays_and_repeated_tables(folder):
    folder.write('''\
        [vars]
        note = """
        [connection]
        wrong = 1 # \\""" still inside
        """
        list = [  # ]
          {wrong = 1}, [1.5, 2026-01-01 10:00:00],
        ]
        [[targets.dev.shards]]
        host = 'a'
        [[ targets . "dev" . shards ]]
        host = "b"
        'wrong' = 1
        [targets.dev.shards.settings]
        "not plain" = 1
    ''')
    assert [found.line for found in folder.attempt()[1]] == [15, 17]


def test_target_layers(folder):
    assert folder.write(TARGETS).load().settings.target == "dev"
    assert folder.write(TARGETS, local='target = "mine"').load().settings.target == "mine"
    assert folder.load(target="prod").settings.target == "prod"


def test_unknown_target(folder):
    assert folder.write(TARGETS).problem(target="prd").hint == "Did you mean `prod`?"
    assert folder.write(TARGETS, local='target = "x"').problem().file == "streambuild_local.toml"


def test_a_project_with_no_targets_table_knows_only_its_default(folder):
    assert "no target `prod`" in folder.problem(target="prod").message


def test_the_local_file_may_add_a_target(folder):
    folder.write("[targets.dev]", local='target = "own"\ntargets.own.database = "mine"')
    assert folder.load().settings.database == "mine"


def test_database_layers(folder):
    assert folder.write('targets.dev.database = "a"').load().settings.database == "a"
    folder.write('targets.dev.database = "a"', local='targets.dev.database = "b"')
    assert folder.load().settings.database == "b"
    assert folder.load(database="c").settings.database == "c"


def test_the_local_file_sets_the_default_mode(folder):
    assert (
        folder.write(local='defaults.pipeline_mode = "virtual"').load().pipelines["pl__a"].mode == "virtual"
    )


@pytest.mark.parametrize(
    "line",
    [
        "build.max_pipelines = 99",
        'delivery.require = "at_least_once"',
        "targets.dev.production = false",
        'targets.dev.destruction.max_table_size_to_drop = "1PB"',
        'defaults.audits.severity = "warning"',
    ],
)
def test_the_local_file_cannot_loosen_a_gate(folder, line):
    assert "cannot be set in the local file" in folder.write(local=line).problem().message


def test_keys_with_no_effect_give_one_warning(folder):
    folder.write(
        """\
        sensors = {anything = "${undefined}"}
        audit_scheduler.enabled = true
        ui.theme = "dark"
        defaults = {run_presumed_failed_after = "1h", audits.every = "often"}
        """,
        pipeline="audit_defaults.scheduled = 3",
    )
    found = folder.problem("warning")
    assert found.line == 3
    for key in ("sensors", "audit_scheduler", "`ui`", "run_presumed_failed_after", "every", "scheduled"):
        assert key in found.message


@pytest.mark.parametrize(("name", "database"), [("shop", "shop"), ("My shop-1", "My_shop_1"), ("1a", "_1a")])
def test_the_sandbox_names_a_database_after_the_project(folder, name, database):
    folder.write(files={"streambuild_project.toml": f'name = "{name}"\ndefault_target = "dev"'})
    assert folder.load(sandbox=True).settings.database == database


def test_the_sandbox_needs_nothing_from_the_environment(folder):
    folder.kafka(
        "settings: {kafka_sasl_username: '${ENV:SHOP_USER}'}",
        broker="broker_list: ${ENV:SHOP_BROKERS}",
        project="""
            connection = {host = "${ENV:SHOP_HOST}", settings.max_threads = 2}
            targets.dev = {sandbox = true, database = "${ENV:SHOP_DATABASE}", cluster = "main"}
        """,
    )
    settings = folder.load().settings
    assert (settings.sandbox, settings.database, settings.cluster) == (True, "shop", None)
    assert settings.connections()[0].settings == {"max_threads": 2}


def test_the_root_is_found_by_walking_up(folder):
    assert find_root(folder.root / "pipelines" / "pl__a") == folder.root
    with pytest.raises(StreamBuildError, match="streambuild init"):
        find_root(folder.root.parent)
    with pytest.raises(StreamBuildError, match="no folder"):
        find_root(folder.root / "missing")


def test_a_misnamed_project_file_is_pointed_out(folder):
    (folder.root / "streambuild_project.toml").rename(folder.root / "streambuild-project.toml")
    with pytest.raises(StreamBuildError, match="Rename streambuild-project"):
        find_root(folder.root)
