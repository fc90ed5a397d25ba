"""Where tests run: on the sandbox or, with STREAMBUILD_TEST_SERVERS=containers, on Docker."""

import os
import tempfile
import uuid
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from streambuild.project.settings import Connection
from streambuild.sandbox.ports import reserved_port
from tests.harness.apache_kafka.cluster import Cluster
from tests.harness.apache_kafka.shared import USE_KAFKA, shared_cluster

USE_CONTAINERS = os.environ.get("STREAMBUILD_TEST_SERVERS") == "containers"
REPOSITORY = Path(__file__).parents[2]
REPLICAS = ("replica-1", "replica-2")
# Laid over docker-compose.yml. A name and ports of its own keep it apart from a developer's running servers
# and from other test processes; four partitions and quick flushes make it behave as the sandbox does.
_FOR_TESTS = """
name: streambuild-test-{id}
services:
  clickhouse: &server
    ports: !override ["127.0.0.1::8123"]
    configs: [{{source: quick, target: /etc/clickhouse-server/users.d/quick.xml}}]
  replica-1: *server
  replica-2: *server
  redpanda:
    ports: !override ["127.0.0.1:{port}:19092"]
    command:
      - redpanda
      - start
      - --mode=dev-container
      - --smp=1
      - --kafka-addr=containers://0.0.0.0:9092,host://0.0.0.0:19092
      - --advertise-kafka-addr=containers://redpanda:9092,host://127.0.0.1:{port}
      - --set
      - redpanda.default_topic_partitions=4
configs:
  quick:
    content: |
      <clickhouse><profiles><default>
        <stream_flush_interval_ms>200</stream_flush_interval_ms>
        <stream_poll_timeout_ms>100</stream_poll_timeout_ms>
      </default></profiles></clickhouse>
"""


@dataclass(frozen=True)
class Servers:
    # One per shard, or per replica.
    connections: tuple[Connection, ...]
    broker: str
    # Set where the broker is Apache Kafka.
    kafka: Cluster | None = None
    # The URL of a schema registry, where there is one.
    registry: str = ""

    @classmethod
    def of(cls, sandbox):
        servers = cls(sandbox.connections, sandbox.broker, registry=sandbox.registry)
        return servers.on(shared_cluster()) if USE_KAFKA else servers

    def on(self, kafka):
        return replace(self, broker=kafka.address, kafka=kafka)


@contextmanager
def in_containers(replicated=False):
    """One server of docker-compose.yml, or its two replicas, with the broker. Needs Compose 2.24.4."""
    from testcontainers.compose import DockerCompose

    servers = REPLICAS if replicated else ("clickhouse",)
    # The broker must tell clients its port, so Docker cannot be left to choose it.
    with reserved_port() as port, tempfile.TemporaryDirectory() as folder:
        overlay = Path(folder) / "for-tests.yml"
        overlay.write_text(_FOR_TESTS.format(id=uuid.uuid4().hex[:8], port=port))
        with DockerCompose(
            REPOSITORY,
            compose_file_name=["docker-compose.yml", str(overlay)],
            # Only what is listed is taken down again.
            services=[*servers, "redpanda", *["keeper"] * replicated],
            profiles=["replicated"] * replicated,
        ) as compose:
            connections = (
                Connection("127.0.0.1", int(compose.get_service_port(name, 8123)), "shop", "local-use-only")
                for name in servers
            )
            # ClickHouse reaches the first address, and the tests the second.
            yield Servers(tuple(connections), f"redpanda:9092,127.0.0.1:{port}")
