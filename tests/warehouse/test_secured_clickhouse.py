"""ClickHouse over HTTPS, through a TLS relay in front of the sandbox."""

import json

import pytest

from tests.harness.secured import Authority, TlsFront

TRUSTING = {"secure": True, "ca_cert": "ca.pem"}


@pytest.fixture
def authority(project):
    return Authority(project.root / "ca.pem")


@pytest.fixture
def plain_port(servers):
    return servers.connections[0].port


@pytest.fixture
def tls_port(authority, plain_port):
    with TlsFront(plain_port, authority.server()) as front:
        yield front.port


def connect(project, port, **keys):
    lines = [f"{key} = {json.dumps(value)}" for key, value in {"port": port, **keys}.items()]
    project.configure(target="\n".join(["[targets.test.connection]", *lines]))


def complaint(project):
    output = project.run("query", "SELECT 1", code=1).output
    assert project.servers.connections[0].password not in output
    return " ".join(output.split())


def test_plans_builds_loads_and_exports_go_over_https(project, tls_port):
    project.with_stream(adopted=True).send(50)
    project.write("labels.csv", "key,label\n1,one\n2,two\n")
    project.write(
        "sources/labels.yml",
        "sources: [{name: labels, kind: file, path: labels.csv, columns: {key: UInt64, label: String}}]",
    )
    labelled = """SELECT label::String AS label, events::UInt64 AS events
        FROM __ref("totals") JOIN __source("labels") USING key"""
    project.model("labelled", labelled, "kind view")
    connect(project, tls_port, **TRUSTING)
    assert "tbl__totals" in project.run("plan").stdout
    project.build()
    project.assert_exact()
    select, export = 'SELECT * FROM __ref("labelled") ORDER BY label', project.root / "out.csv"
    assert "two" in project.run("query", select).stdout
    project.run("query", select, "--output", export)
    assert export.read_text().replace('"', "").split() == ["label,events", "one,7", "two,7"]


@pytest.mark.filterwarnings("ignore:Unverified HTTPS request")
@pytest.mark.parametrize("keys", [{"secure": True, "verify": False}, {"ca_cert": "ca.pem"}])
def test_no_check_needs_no_authority_and_an_authority_implies_tls(project, tls_port, keys):
    connect(project, tls_port, **keys)
    assert "42" in project.run("query", "SELECT 6 * 7").stdout


@pytest.mark.parametrize("keys", [{}, {"ca_cert": "other.pem"}])
def test_an_unknown_authority_is_refused(project, tls_port, keys):
    Authority(project.root / "other.pem")
    connect(project, tls_port, secure=True, **keys)
    said = complaint(project)
    assert "is not trusted" in said and "Set `connection.ca_cert`" in said


def test_a_certificate_for_another_name_is_refused(project, authority, plain_port):
    with TlsFront(plain_port, authority.server("other.test")) as front:
        connect(project, front.port, **TRUSTING)
        said = complaint(project)
    assert "not valid for '127.0.0.1'" in said and "Set `connection.host`" in said


def test_a_file_without_a_certificate_is_named(project, tls_port):
    project.write("ca.pem", "oops")
    connect(project, tls_port, **TRUSTING)
    assert "No certificate can be read from `connection.ca_cert`" in complaint(project)


def test_tls_and_plain_ports_are_told_apart(project, tls_port, plain_port):
    connect(project, tls_port)
    assert "set `connection.secure` to true" in complaint(project)
    connect(project, plain_port, **TRUSTING)
    assert "does not speak TLS on that port" in complaint(project)
    connect(project, plain_port, secure=False, ca_cert="ca.pem")
    project.run("query", "SELECT 1")
