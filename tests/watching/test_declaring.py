"""Schedules, receivers and hooks as they are written. None of this needs a server."""

import pytest

from streambuild.errors import StreamBuildError
from tests.harness.watching import SECRET

URL = f"https://hooks.example/{SECRET}"


@pytest.fixture
def offline(project):
    project.kafka_source()
    project.model("parsed", 'SELECT 1::UInt8 AS id FROM __source("events")', 'order_by ["id"]')
    return project


@pytest.mark.parametrize(
    ("defaults", "own", "every"),
    [
        ("", "", None),
        ("", "every 5m", 300),
        ("", "scheduled true", 3600),
        ("", "every 5m, scheduled false", None),
        ('every = "1m"', "", 60),
        ('every = "1m"', "scheduled false", None),
        ('every = "1m", scheduled = false', "", None),
        ('every = "1m", scheduled = false', "scheduled true", 60),
        ("scheduled = true", "every 2h", 7200),
    ],
)
def test_which_audits_are_scheduled(offline, defaults, own, every):
    offline.configure(f"defaults.audits = {{{defaults}}}")
    offline.write("audits/a.sql", f'AUDIT ({own}); SELECT 1 FROM __ref("parsed")')
    graph = offline.workspace().compiled
    assert (graph.audits[0].every, graph.warnings) == (every, ())


@pytest.mark.parametrize("own", ['every "5 MINUTE"', "every 0s", "scheduled daily"])
def test_a_value_that_earlier_releases_ignored_still_compiles(offline, own):
    offline.write("audits/a.sql", f'AUDIT ({own}); SELECT 1 FROM __ref("parsed")')
    output = offline.run("compile").output
    assert "has no effect with this value" in output and 'such as "5m"' in output


@pytest.mark.parametrize(
    ("written", "error"),
    [
        (f'notifications = [{{url = "{URL}", on = ["audits"]}}]', "Did you mean `audit`?"),
        (f'notifications = [{{url = "{URL}", on = []}}]', "empty `on`"),
        (f'notifications = [{{uri = "{URL}"}}]', "Unknown key"),
        (f'notifications = ["{URL}"]', "must be a table"),
        (f"[[notifications]]\nurl = {URL}", "streambuild_project.toml:4"),
        (f'[[notifications]]\nurl = "hooks.example/{SECRET}"', "must be an http"),
        (f'[[notifications]]\nurl = "https://hooks.example:x/{SECRET}"', "must be an http"),
        ('[[notifications]]\non = ["run"]', "needs `url`"),
        ('hooks.after_build = "a.sql"', "must be a list"),
        ('hooks.after_build = ["../a.sql"]', "inside the project"),
        ('hooks.after_build = ["hooks/none.sql"]', "hooks/none.sql"),
        ("build.minimum_row_ratio = 80", "from 0 to 1"),
    ],
)
def test_a_mistake_is_named_and_shows_no_address(offline, written, error):
    offline.configure(written)
    output = offline.run("compile", code=1).output
    assert error in output and SECRET not in output


def test_the_address_is_read_only_to_send_and_a_target_has_its_own_list(offline):
    offline.configure(
        f'vars.hook = "{URL}"\nnotifications = [{{url = "${{hook}}"}}, {{url = "${{ENV:NO_SUCH_HOOK}}"}}]'
    )
    offline.run("compile")
    settings = offline.workspace().compiled.settings
    assert settings.receivers[0].url() == URL and SECRET not in repr(settings)
    assert not any(SECRET in file.read_text() for file in offline.root.glob("target/**/*.*"))
    assert "NO_SUCH_HOOK" in offline.run("serve", code=1).output
    offline.configure(f'notifications = [{{url = "{URL}"}}]', "notifications = []")
    assert offline.workspace().compiled.settings.receivers == ()


def test_a_hook_file_is_split_into_statements_with_their_lines(offline):
    offline.configure('hooks.after_build = ["hooks/grants.sql"]')
    offline.write("macros/m.py", "def role():\n    return 'analyst'\n")
    offline.model("old", "SELECT", "enabled false")
    text = """\ufeff-- Who; reads\r\nGRANT SELECT ON __ref("parsed") TO @role();;\r\n\r\nSELECT ';' -- ;\r\n;
        GRANT SELECT ON __ref("old") TO analyst"""
    (offline.root / "hooks").mkdir()
    (offline.root / "hooks/grants.sql").write_bytes(text.encode())
    found = [(hook.query.text, hook.line) for hook in offline.workspace().compiled.hooks]
    assert found == [('GRANT SELECT ON __ref("parsed") TO analyst', 2), ("SELECT ';'", 4)]
    offline.write("hooks/grants.sql", 'SELECT 1;\nGRANT SELECT ON __ref("parsde") TO analyst')
    with pytest.raises(StreamBuildError, match=r"(?s)grants.sql:2:17: Unknown model.*`parsed`"):
        offline.workspace().compile()
