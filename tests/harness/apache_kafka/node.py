"""Runs Apache Kafka on loopback: one JVM that is both broker and KRaft controller."""

import json
import subprocess
import tempfile
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import trustme
from confluent_kafka import Consumer, KafkaException, TopicPartition
from cryptography.hazmat.primitives import serialization

from streambuild.sandbox.ports import reserved_port
from tests.harness.apache_kafka.cluster import PLAIN_PASSWORD, PLAIN_USER, Cluster
from tests.harness.apache_kafka.jars import classpath
from tests.harness.waiting import wait_until

_PROTOCOLS = {
    "OPEN": "PLAINTEXT",
    "SECURED": "SASL_SSL",
    "PLAINONLY": "SASL_SSL",
    "MUTUAL": "SSL",
    "CONTROLLER": "PLAINTEXT",
}
# Small, and quick to start.
_JVM = ["-Xmx384m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"]
_LOGGING = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
# The caller holds the other end of the input, so no JVM is left behind however the caller dies.
_ENDS_WITH_INPUT = 'exec 3<&0; "$@" & (read -r _ <&3; kill -9 $!) & wait %1'
_LOGIN = "org.apache.kafka.common.security"


class Node(Cluster):
    """The cluster as the process that started it sees it, which may also restart it."""

    def start(self):
        """Returns once a consumer group can be served."""
        command = ["bash", "-c", _ENDS_WITH_INPUT, "bash", *_java("kafka.Kafka", "server.properties")]
        log = self.folder / "kafka.log"
        with log.open("ab") as output:
            self._process = subprocess.Popen(
                command, cwd=self.folder, stdin=subprocess.PIPE, stdout=output, stderr=output
            )
        wait_until(lambda: self._process.poll() is not None or self._serves_groups(), patience=180)
        assert self._process.poll() is None, f"Apache Kafka did not start:\n{log.read_text()[-3000:]}"

    def kill(self):
        self._process.stdin.close()
        self._process.wait()

    def change_plain_password(self, password):
        """It is in the configuration, so this takes a restart."""
        file = self.folder / "server.properties"
        # A backslash escapes once in the file, and once more in the login's quotes.
        file.write_text(file.read_text().replace(PLAIN_PASSWORD, password.replace("\\", "\\" * 4)))
        self.kill()
        self.start()

    def _serves_groups(self):
        consumer = Consumer({"bootstrap.servers": self.address, "group.id": "probe", "log_level": 0})
        try:
            with suppress(KafkaException):
                return consumer.committed([TopicPartition("probe", 0)], timeout=1)
        finally:
            consumer.close()


@contextmanager
def running_kafka(*, creates_topics=False):
    """With `creates_topics`, a producer's first use of a topic creates it."""
    with tempfile.TemporaryDirectory(prefix="streambuild-kafka-") as scratch, ExitStack() as ports:
        folder = Path(scratch)
        addresses = {name: f"127.0.0.1:{ports.enter_context(reserved_port())}" for name in _PROTOCOLS}
        (folder / "addresses.json").write_text(json.dumps(addresses))
        node = Node(folder)
        _issue_certificates(node)
        (folder / "server.properties").write_text(_properties(addresses, creates_topics))
        storage = ["format", "--cluster-id", "streambuild-test-kafka", "--config", "server.properties"]
        subprocess.run(
            _java("kafka.tools.StorageTool", *storage), cwd=folder, check=True, stdout=subprocess.DEVNULL
        )
        try:
            node.start()
            yield node
        finally:
            node.kill()


def _java(*arguments):
    return ["java", *_JVM, _LOGGING, "-cp", classpath(), *arguments]


def _issue_certificates(node):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(node.authority)
    client, broker = (
        authority.issue_cert("client.test", common_name="client"),
        authority.issue_cert("127.0.0.1"),
    )
    client.cert_chain_pems[0].write_to_path(node.client_certificate)
    client.private_key_pem.write_to_path(node.client_key)
    # Kafka reads a key only in PKCS #8.
    key = serialization.load_pem_private_key(broker.private_key_pem.bytes(), None).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    (node.folder / "broker.pem").write_bytes(key + broker.cert_chain_pems[0].bytes())


def _properties(addresses, creates_topics):
    scram = f"{_LOGIN}.scram.ScramLoginModule required;"
    plain = f'{_LOGIN}.plain.PlainLoginModule required user_{PLAIN_USER}="{PLAIN_PASSWORD}";'
    return f"""
        process.roles=broker,controller
        node.id=1
        log.dirs=data
        controller.quorum.voters=1@{addresses["CONTROLLER"]}
        controller.listener.names=CONTROLLER
        inter.broker.listener.name=OPEN
        listeners={",".join(f"{name}://{address}" for name, address in addresses.items())}
        listener.security.protocol.map={",".join(map(":".join, _PROTOCOLS.items()))}
        auto.create.topics.enable={str(creates_topics).lower()}
        num.partitions=4

        ssl.keystore.type=PEM
        ssl.keystore.location=broker.pem
        ssl.truststore.type=PEM
        ssl.truststore.location=ca.pem
        listener.name.mutual.ssl.client.auth=required
        ssl.principal.mapping.rules=RULE:^.*CN=client.*$/client/,DEFAULT
        sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512
        listener.name.secured.plain.sasl.jaas.config={plain}
        listener.name.secured.scram-sha-256.sasl.jaas.config={scram}
        listener.name.secured.scram-sha-512.sasl.jaas.config={scram}
        listener.name.plainonly.sasl.enabled.mechanisms=PLAIN
        listener.name.plainonly.plain.sasl.jaas.config={plain}
        authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
        super.users=User:ANONYMOUS;User:client

        # One small node.
        offsets.topic.replication.factor=1
        offsets.topic.num.partitions=1
        transaction.state.log.replication.factor=1
        transaction.state.log.min.isr=1
        transaction.state.log.num.partitions=1
        num.network.threads=1
        num.io.threads=2
        log.cleaner.dedupe.buffer.size=4194304
        log.index.size.max.bytes=65536

        # What takes seconds or minutes by default.
        group.initial.rebalance.delay.ms=0
        log.initial.task.delay.ms=0
        log.retention.check.interval.ms=500
        log.cleaner.backoff.ms=500
        broker.heartbeat.interval.ms=500
        broker.session.timeout.ms=4000
        """
