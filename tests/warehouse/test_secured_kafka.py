"""A managed source on a broker that wants TLS and SASL/PLAIN."""

import json
import os
import signal
from contextlib import suppress

import pytest

from streambuild.errors import StreamBuildError
from streambuild.sandbox import control
from streambuild.warehouse.client import Client
from tests.harness.project import Project, event
from tests.harness.secured import Authority, SecuredBroker
from tests.harness.servers import USE_CONTAINERS, Servers
from tests.harness.waiting import wait_until

FIRST, SECOND, WRONG = "first-s3cret", "it's \\ the s3cret, 2nd", "wrong-s3cret"
SETTINGS = {
    "kafka_security_protocol": "sasl_ssl",
    "kafka_sasl_mechanism": "PLAIN",
    "kafka_sasl_username": "shop",
    "kafka_sasl_password": "${ENV:KAFKA_PASSWORD}",
    "kafka_ssl_ca_location": "ca.pem",
}
UPDATE = ("source", "update", "events", "--auto-approve")


class SecuredProject(Project):
    """It sends events with `streambuild produce`, and keeps all that its commands print."""

    def __init__(self, root, servers, authority):
        super().__init__(root, servers)
        self.printed = []
        self.write("ca.pem", authority.file.read_text())

    def reads_from(self, broker, **changes):
        settings = {key: value for key, value in (SETTINGS | changes).items() if value is not None}
        self.with_stream().kafka_source(broker_list=broker.address, settings=settings)
        return self

    def run(self, *arguments, **options):
        result = super().run(*arguments, **options)
        self.printed.append(result.output)
        return result

    def produce(self, messages, code=0):
        self.write("messages.jsonl", "\n".join(map(json.dumps, messages)))
        output = self.run(
            "produce", "events", self.root / "messages.jsonl", "--auto-approve", code=code
        ).output
        return " ".join(output.split())

    def source_status(self):
        return self.json("status", code=None)["sources"][0]

    def wait_for_error(self, words):
        def found():
            problems = self.source_status()["problems"]
            return [each for each in problems if each["severity"] == "error" and words in each["message"]]

        return wait_until(found)[0]

    def assert_no_secret_shows(self):
        texts = [path.read_text() for path in self.root.rglob("*") if path.is_file()]
        for table in ("_streambuild_runs", "system.tables", "system.kafka_consumers"):
            texts.append(str(self.rows(f"SELECT * FROM {table}")))
        assert not [text for text in self.printed + texts if "s3cret" in text]


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("authority") / "ca.pem")


@pytest.fixture(scope="module")
def trusting_server(tmp_path_factory, authority):
    """A sandbox with the server configuration that the manual gives."""
    folder = tmp_path_factory.mktemp("trusting") / "sandbox"
    sandbox = control.start(folder, ends_with_caller=True)
    home = folder / "shard0"
    (home / "config.d").mkdir()
    (home / "config.d" / "kafka.xml").write_text(
        f"<clickhouse><kafka><ssl_ca_location>{authority.file}</ssl_ca_location></kafka></clickhouse>"
    )
    first = (home / "pid").read_text()
    os.kill(int(first), signal.SIGKILL)

    def is_back():
        with suppress(StreamBuildError):
            return (home / "pid").read_text() != first and Client(sandbox.connections[0], "default")

    wait_until(is_back)
    yield Servers.of(sandbox)
    control.stop(folder)


@pytest.fixture
def broker(authority, monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", FIRST)
    with SecuredBroker(authority.server(), {"shop": FIRST}) as broker:
        yield broker


@pytest.fixture
def shop(trusting_server, authority, broker, tmp_path):
    with SecuredProject(tmp_path / "shop", trusting_server, authority) as shop:
        broker.create_topic(shop.topic)
        yield shop.reads_from(broker)


def test_rows_flow_and_the_password_shows_nowhere(shop):
    shop.run("compile")
    shop.run("plan", "--json")
    assert "under <kafka> in its server configuration" in " ".join(shop.build("--verbose").split())
    shop.send(40)
    shop.assert_exact()
    status = wait_until(lambda: (found := shop.source_status())["lag"] == 0 and found)
    assert (status["health"], sum(each["end"] for each in status["partitions"])) == ("ok", 40)
    assert "Nothing to do" in shop.run(*UPDATE).stdout
    assert "Found nothing wrong" in shop.run("doctor").stdout
    shop.assert_no_secret_shows()


@pytest.mark.slow
def test_a_revoked_password_is_reported_and_the_new_one_resumes_the_stream(shop, broker, monkeypatch):
    shop.build()
    shop.send(40)
    shop.assert_exact()
    wait_until(lambda: shop.source_status()["lag"] == 0)
    broker.passwords["shop"] = SECOND
    broker.hang_up()
    monkeypatch.setenv("KAFKA_PASSWORD", SECOND)
    shop.send(30)
    assert "source update events" in shop.wait_for_error("Invalid username or password")["hint"]
    wait_until(lambda: shop.source_status()["lag"] == 30)
    assert shop.value("SELECT count() FROM raw__events") == 40
    assert "kafka_sasl_password: rotated" in shop.run(*UPDATE).stdout
    shop.send(20)
    shop.assert_exact()
    wait_until(lambda: (found := shop.source_status())["lag"] == 0 and found["health"] == "ok")
    shop.assert_tidy()
    shop.assert_no_secret_shows()


def test_a_wrong_password_is_named_by_the_plan_and_by_status(shop, monkeypatch):
    assert "refused the login" not in shop.run("plan").output
    monkeypatch.setenv("KAFKA_PASSWORD", WRONG)
    assert "refused the login: Authentication failed" in " ".join(shop.build().split())
    assert "source update events" in shop.wait_for_error("Invalid username or password")["hint"]
    wait_until(lambda: "Check `kafka_sasl_username`" in shop.source_status()["problems"][0]["message"])
    shop.assert_no_secret_shows()


@pytest.mark.slow
@pytest.mark.skipif(USE_CONTAINERS, reason="A container cannot reach this machine's loopback.")
def test_status_says_when_clickhouse_does_not_trust_the_broker(servers, authority, broker, tmp_path):
    with SecuredProject(tmp_path / "shop", servers, authority) as shop:
        broker.create_topic(shop.topic)
        shop.reads_from(broker).build()
        shop.send(3)
        assert "<ssl_ca_location>" in shop.wait_for_error("certificate verify failed")["hint"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"kafka_sasl_password": WRONG}, "refused the login: Authentication failed"),
        ({"kafka_sasl_mechanism": "SCRAM-SHA-256"}, "supported mechanisms: PLAIN"),
        ({"kafka_ssl_ca_location": None}, "Set `kafka_ssl_ca_location`"),
        ({"kafka_ssl_ca_location": "lost.pem"}, "names no file"),
        ({"kafka_ssl_ca_location": "streambuild_project.toml"}, "ssl.ca.location failed"),
        pytest.param({"kafka_security_protocol": "ssl"}, "`kafka_security_protocol`", marks=pytest.mark.slow),
        pytest.param({"kafka_security_protocol": None}, "`kafka_security_protocol`", marks=pytest.mark.slow),
        ({"kafka_security_protocol": "sasl-ssl"}, "Did you mean `sasl_ssl`?"),
        ({"kafka_sasl_mechanism": "plain"}, "Did you mean `PLAIN`?"),
        ({"kafka_ssl_ca_locaton": "ca.pem"}, "Did you mean `kafka_ssl_ca_location`?"),
    ],
)
def test_a_wrong_setting_is_named(shop, broker, changes, said):
    output = shop.reads_from(broker, **changes).produce([event(0)], code=1)
    assert said in output and "s3cret" not in output


def test_a_topic_that_the_user_may_not_use_is_not_called_missing(shop, broker):
    broker.deny_topic(shop.topic)
    assert "denies access: Topic authorization failed" in shop.produce([event(0)], code=1)


def test_a_client_certificate_serves_produce_and_stays_out_of_the_plan(shop, authority):
    authority.write_client(shop.root / "client.pem", shop.root / "client.key")
    with SecuredBroker(authority.server(checks_clients=True), {"shop": FIRST}) as strict:
        key = (shop.root / "client.key").read_text()
        shop.reads_from(strict, kafka_ssl_certificate_location="client.pem", kafka_ssl_key_pem=key)
        assert "Sent 1 message" in shop.produce([event(0)])
        statements = shop.run("plan", "--verbose").output
    assert "kafka_sasl_username =" in statements
    assert "kafka_ssl_key_pem =" not in statements and key.splitlines()[1] not in statements
