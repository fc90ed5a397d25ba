"""A managed source on a broker that wants TLS, a login and rights."""

import json
import shutil

import pytest

from streambuild.sandbox import control
from tests.harness.apache_kafka.cluster import PLAIN_PASSWORD, PLAIN_USER
from tests.harness.apache_kafka.node import running_kafka
from tests.harness.apache_kafka.shared import shared_cluster
from tests.harness.project import Project, event
from tests.harness.reconfigured import QUICK_METADATA, restart
from tests.harness.servers import Servers
from tests.harness.waiting import wait_until

pytestmark = pytest.mark.only_on_kafka

SECOND, WRONG = "it's \\ the s3cret, 2nd", "wrong-s3cret"
SETTINGS = {
    "kafka_security_protocol": "sasl_ssl",
    "kafka_sasl_mechanism": "PLAIN",
    "kafka_sasl_username": PLAIN_USER,
    "kafka_sasl_password": "${ENV:KAFKA_PASSWORD}",
    "kafka_ssl_ca_location": "ca.pem",
}
UPDATE = ("source", "update", "events", "--auto-approve")


class SecuredProject(Project):
    """It sends events with `streambuild produce`, and keeps all that its commands print."""

    def __init__(self, root, servers):
        super().__init__(root, servers)
        self.printed = []
        self.kafka = servers.kafka
        self.group = f"streambuild_events_events_{self.database}"
        self.write("ca.pem", self.kafka.authority.read_text())
        self.admit(PLAIN_USER)
        self.logs_in()

    def admit(self, user):
        self.kafka.allow(user, "topic", self.topic)
        self.kafka.allow(user, "group", self.group)

    def logs_in(self, address=None, **changes):
        self.with_stream().kafka_source(
            broker_list=address or self.kafka.secured_address,
            settings={key: value for key, value in (SETTINGS | changes).items() if value is not None},
        )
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


def trusting(sandbox, kafka):
    """With the server configuration that the manual gives."""
    files = {"ca": kafka.authority, "certificate": kafka.client_certificate, "key": kafka.client_key}
    tls = "".join(f"<ssl_{kind}_location>{file}</ssl_{kind}_location>" for kind, file in files.items())
    restart(sandbox, f"<kafka>{tls}{QUICK_METADATA}</kafka>")
    return Servers.of(sandbox).on(kafka)


@pytest.fixture(scope="module")
def trusting_server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trusting") / "sandbox"
    yield trusting(control.start(folder, ends_with_caller=True), shared_cluster())
    control.stop(folder)


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("KAFKA_PASSWORD", PLAIN_PASSWORD)


@pytest.fixture
def shop(trusting_server, tmp_path):
    with SecuredProject(tmp_path / "shop", trusting_server) as shop:
        yield shop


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


@pytest.mark.parametrize("mechanism", ["SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_scram_serves_our_own_connections_and_status_says_that_the_sandbox_lacks_it(
    shop, monkeypatch, mechanism
):
    user = shop.database
    shop.kafka.set_password(user, SECOND)
    shop.admit(user)
    shop.logs_in(kafka_sasl_mechanism=mechanism, kafka_sasl_username=user)
    assert "refused the login: Authentication failed" in shop.produce([event(0)], code=1)
    monkeypatch.setenv("KAFKA_PASSWORD", SECOND)
    shop.send(10)
    assert "refused" not in shop.build()
    problem = shop.wait_for_error("reports: Failed to create consumer handle: No provider for SASL")
    assert "built without that mechanism" in problem["hint"]
    wait_until(lambda: shop.source_status()["lag"] == 10)
    shop.assert_no_secret_shows()


@pytest.fixture
def own_shop(own_sandbox, tmp_path):
    """On a broker that the test may restart."""
    with running_kafka() as kafka:
        yield SecuredProject(tmp_path / "shop", trusting(own_sandbox(), kafka))


def test_a_revoked_password_is_reported_and_the_new_one_resumes_the_stream(own_shop, monkeypatch):
    shop = own_shop
    shop.build()
    shop.send(40)
    shop.assert_exact()
    wait_until(lambda: shop.source_status()["lag"] == 0)
    shop.kafka.change_plain_password(SECOND)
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


def test_status_says_when_clickhouse_does_not_trust_the_broker(servers, tmp_path):
    with SecuredProject(tmp_path / "shop", servers) as shop:
        shop.build()
        shop.send(3)
        assert "<ssl_ca_location>" in shop.wait_for_error("certificate verify failed")["hint"]


@pytest.mark.parametrize(
    ("changes", "said"),
    [
        ({"kafka_sasl_password": WRONG}, "refused the login: Authentication failed"),
        ({"kafka_ssl_ca_location": None}, "Set `kafka_ssl_ca_location`"),
        ({"kafka_ssl_ca_location": "lost.pem"}, "names no file"),
        ({"kafka_ssl_ca_location": "streambuild_project.toml"}, "ssl.ca.location failed"),
        ({"kafka_security_protocol": "ssl"}, "`kafka_security_protocol`"),
        ({"kafka_security_protocol": None}, "`kafka_security_protocol`"),
        ({"kafka_security_protocol": "sasl-ssl"}, "Did you mean `sasl_ssl`?"),
        ({"kafka_sasl_mechanism": "plain"}, "Did you mean `PLAIN`?"),
        ({"kafka_ssl_ca_locaton": "ca.pem"}, "Did you mean `kafka_ssl_ca_location`?"),
    ],
)
def test_a_wrong_setting_is_named(shop, changes, said):
    output = shop.logs_in(**changes).produce([event(0)], code=1)
    assert said in output and "s3cret" not in output


def test_a_mechanism_that_the_broker_lacks_is_named(shop):
    shop.logs_in(shop.kafka.plain_only_address, kafka_sasl_mechanism="SCRAM-SHA-256")
    assert "supported mechanisms: PLAIN" in shop.produce([event(0)], code=1)


def test_a_topic_that_the_user_may_not_use_is_not_called_missing(shop):
    shop.kafka.revoke(PLAIN_USER, "topic", shop.topic)
    assert "denies access: Topic authorization failed" in shop.produce([event(0)], code=1)


@pytest.mark.parametrize("resource", ["topic", "group"])
def test_a_denied_right_is_named_and_giving_it_starts_the_stream(shop, resource):
    name, denial = getattr(shop, resource), f"{resource.title()} authorization failed"
    shop.send(10)
    shop.kafka.revoke(PLAIN_USER, resource, name)
    wait_until(lambda: f"denies access: {denial}" in " ".join(shop.run("plan").stdout.split()))
    shop.build()
    assert f"group {shop.group}" in shop.wait_for_error(denial)["hint"]
    assert "Found nothing wrong" not in shop.run("doctor").stdout
    shop.kafka.allow(PLAIN_USER, resource, name)
    shop.assert_exact()
    wait_until(lambda: shop.source_status()["health"] == "ok")


def test_a_client_certificate_serves_produce_and_clickhouse_and_stays_out_of_the_plan(shop):
    strict, key = shop.kafka.mutual_address, shop.kafka.client_key.read_text()
    shop.logs_in(strict, kafka_security_protocol="ssl")
    assert "whether it wants a client certificate" in shop.produce([event(0)], code=1)
    shutil.copy(shop.kafka.client_certificate, shop.root)
    own = {"kafka_ssl_certificate_location": "client.pem", "kafka_ssl_key_pem": key}
    assert "Sent 1 message" in shop.logs_in(strict, kafka_security_protocol="ssl", **own).produce([event(0)])
    statements = shop.run("plan", "--verbose").output
    assert "kafka_sasl_username =" in statements
    assert "kafka_ssl_key_pem =" not in statements and key.splitlines()[1] not in statements
    shop.sent = 1
    shop.build()
    shop.assert_exact()
