"""Logins and roles under `serve`."""

import re
from ipaddress import ip_network
from urllib.parse import urlencode

import pytest

from streambuild.server.access import Access
from streambuild.server.app import READS, WRITES
from streambuild.server.passwords import PasswordFile
from streambuild.wording import without_values
from tests.harness.logins import OPERATOR, PASSWORDS, VIEWER, login, set_password
from tests.harness.waiting import wait_until
from tests.harness.watching import SteppedWatch
from tests.server.test_applying import digest_of
from tests.server.test_pages import text_of


@pytest.fixture
def guarded(project, serve, users):
    access = Access(frozenset([OPERATOR]), PasswordFile(users))
    return serve(project.root, access=access, watch=SteppedWatch(project.root))


@pytest.mark.parametrize(
    ("words", "code", "error"),
    [
        ("--ui-host 0.0.0.0", 1, "needs a login"),
        ("--ui-host 0.0.0.0 --public-metrics", 1, "needs a login"),
        ("--operator ada", 2, "needs a login"),
        ("--user-header X-User", 2, "go together"),
        ("--user-header X-User --trusted-proxy 0.0.0.0/0", 2, "every address"),
        ("--user-header X-User --trusted-proxy proxy", 2, "10.0.0.0/24"),
        ("--user-header X-User: --trusted-proxy ::1", 2, "header's name"),
        ("--password-file FILE --operator adda", 1, "Did you mean `ada`?"),
        ("--password-file FILE.none", 1, "Cannot read the password file"),
        ("--interval 0s", 2, "at least 1s"),
        ("--interval 5", 2, "such as 30s"),
    ],
)
def test_it_refuses_to_start(project, users, words, code, error):
    assert error in project.run("serve", *words.replace("FILE", str(users)).split(), code=code).output


def test_the_password_file_as_people_save_it(guarded, users):
    def status(*who):
        return guarded.request("GET", "/models", **login(*who)).status

    assert (users.stat().st_mode & 0o777, "wörd" in users.read_text()) == (0o600, False)
    wrong = [
        status("ada", ""),
        status("ada", "x" * 99),
        status("bob", PASSWORDS["ada"]),
        status(VIEWER, PASSWORDS["ada"]),
    ]
    assert (status(OPERATOR), status(VIEWER), wrong) == (200, 200, [401] * 4)
    assert guarded.request("GET", "/models", authorization="Basic é").status == 401
    # `htpasswd -B` writes $2y$.
    users.write_bytes(
        ("\ufeff# Team\n\n" + users.read_text().replace("$2b$", "$2y$")).replace("\n", "\r\n").encode()
    )
    set_password(users, "ada", "new")
    assert (status(OPERATOR), status(OPERATOR, "new"), status(VIEWER)) == (401, 200, 200)
    assert users.read_text().startswith("# Team")
    for name, typed in (("a:b", "x"), ("bob", ""), ("bob", "x" * 73)):
        assert set_password(users, name, typed).exit_code == 1
    users.write_text(users.read_text() + "bob:plain-secret\n")
    refusal = set_password(users, "bob", "x").output
    assert (status(VIEWER), f"{users}:5" in refusal, "plain-secret" in refusal) == (503, True, False)


def test_every_address_but_the_health_check_needs_a_login(guarded):
    for route in (*READS, "/metrics", "/static/page.js", "/healthz/"):
        answer = guarded.request("GET", re.sub(r"{.*?}", "x", route))
        assert (answer.status, answer.headers["www-authenticate"][:5]) == (401, "Basic")
    assert '"warehouse":"unknown"' in guarded.request("GET", "/healthz", host="10.1.2.3").text
    guarded.site.access.has_public_metrics = True
    assert guarded.request("GET", "/metrics").status == 200
    token = {"x_streambuild_token": guarded.site.token}
    for path in (re.sub(r"{.*?}", "x", route) for route in WRITES):
        assert guarded.request("POST", path, **token).status == 401
        assert "Only operators" in guarded.request("POST", path, **token, **login(VIEWER)).text
        assert guarded.request("POST", path, **login(OPERATOR)).status == 403
        own = {**token, **login(OPERATOR), "host": "ui.example"}
        assert guarded.request("POST", path, **own, origin="https://shop.example").status == 403
        assert guarded.request("POST", path, **own, origin="https://ui.example").status in (404, 422)


def test_a_proxys_header_counts_only_from_the_proxy(project, serve):
    access = Access(frozenset(["zoë"]), user_header="X-User", proxies=[ip_network("127.0.0.0/8")])
    ui = serve(project.root, access=access)
    assert "Operator zoë" in text_of(ui.request("GET", "/", x_user="zoë".encode()).text)
    assert "Viewer ada" in text_of(ui.request("GET", "/", x_user="ada").text)
    refused = [{}, {"x_user": " "}, {"x_user": "ada", "X_User": "bob"}, login(OPERATOR)]
    assert [ui.request("GET", "/", **headers).status for headers in refused] == [403] * 4
    access.proxies = [ip_network("192.0.2.1")]
    assert ui.request("GET", "/", x_user="ada", x_forwarded_for="192.0.2.1").status == 403


@pytest.mark.slow
def test_a_viewer_sees_no_rows_gates_hold_and_history_names_the_operator(project, guarded, serve):
    def get(path, name):
        return guarded.request("GET", path, **login(name))

    def post(path, **form):
        return guarded.request(
            "POST", path, urlencode(form), x_streambuild_token=guarded.site.token, **login(OPERATOR)
        )

    project.with_stream(adopted=True).build()
    project.send(3)
    project.write("pipelines/pl__main/pipeline.toml", "[protection]")
    project.write(
        "audits/none.sql", """AUDIT (); SELECT concat('priv', 'ate') AS note FROM __ref("parsed")"""
    )
    project.write(
        "audits/unread.sql",
        """AUDIT (); SELECT 1 FROM __ref("parsed") WHERE toUInt8(concat('priv', 'ate', toString(id)))""",
    )
    assert post("/actions/check/audits").status == 204
    (project.root / "audits/unread.sql").rename(project.root / "unread.sql")
    digest = digest_of(get("/panels/plans/build", OPERATOR).text)
    assert "is not confirmed" in post("/actions/apply/build", digest=digest).text
    run = (
        "/panels"
        + post("/actions/apply/build", digest=digest, **{"gate-protection-pl__main": "pl__main"}).headers[
            "location"
        ]
    )
    wait_until(lambda: "data-final" in get(run, OPERATOR).text)
    (project.root / "unread.sql").rename(project.root / "audits/unread.sql")
    for path in (run, "/quality", "/panels/audits", "/models/parsed"):
        assert ["private" in get(path, name).text for name in PASSWORDS] == [True, False], path
    for path in ("/panels/runs", "/panels/overview"):
        assert "private" not in get(path, VIEWER).text
    for path in (
        "/panels/rows/parsed",
        "/panels/rows/events",
        "/panels/models/parsed/preview",
        "/panels/sources/events/messages",
    ):
        assert (get(path, VIEWER).status, get(path, OPERATOR).status != 403) == (403, True)
    assert 'class="primary" disabled' in get("/panels/plans/build", VIEWER).text
    assert "Run audits</button>" not in get("/quality", VIEWER).text

    # Another process finds all of it in the warehouse.
    other = serve(project.root)
    assert "by ada, at" in text_of(other.get(run))
    assert "failed 3 ada" in text_of(other.get("/panels/audits"))


def test_what_an_error_quotes_is_hidden():
    error = (
        "The model's query: Cannot parse 'it's {\"a\": 1}' as UInt8. (CANNOT_PARSE_TEXT)\nWHERE error != ''"
    )
    assert without_values(error) == "The model's query: [value hidden] (CANNOT_PARSE_TEXT)\nWHERE error != ''"


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ("Cannot parse IPv6 ada@x.io: no. (CANNOT_PARSE_IPV6)", "[value hidden] (CANNOT_PARSE_IPV6)"),
        (
            "Shard 2: `m` throws: ada is odd. (INCORRECT_DATA)",
            "Shard 2: `m` throws: [value hidden] (INCORRECT_DATA)",
        ),
        (
            "Stalled: m throws: ada is no number (CANNOT_PARSE_TEXT)",
            "Stalled: m throws: [value hidden] (CANNOT_PARSE_TEXT)",
        ),
        (f"It failed: JSON object here: {'ada ' * 150}...", "It failed: [value hidden]..."),
        ("It failed: Out of memory. (MEMORY_LIMIT_EXCEEDED)",) * 2,
        ("The broker says: no.",) * 2,
    ],
)
def test_an_error_that_may_repeat_a_row_without_quotes_is_hidden(error, shown):
    assert without_values(error) == shown
