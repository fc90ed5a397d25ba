"""Runs chdb's embedded ClickHouse as an HTTP server. The only use of chdb's private module."""

import hashlib
import importlib
import importlib.util
import os
import sys
import threading
import types
from pathlib import Path

from streambuild.frozen import frozen

CLUSTER = "sandbox"
USERNAME = "streambuild"

# HTTP starts last, so a server that answers there is ready. The listeners live as long as the last query,
# which never ends and returns nothing.
_SERVE = (
    "SYSTEM START LISTEN TCP; SYSTEM START LISTEN HTTP; "
    "SELECT number FROM numbers() WHERE sleep(1) = 1 SETTINGS max_block_size = 1"
)


@frozen
class Ports:
    http: int
    native: int


def configure(folder: Path, ports: Ports, cluster: list[Ports], password: str) -> None:
    folder.mkdir(exist_ok=True)
    shards = "".join(
        f"<shard><replica><host>127.0.0.1</host><port>{shard.native}</port>"
        f"<user>{USERNAME}</user><password>{password}</password></replica></shard>"
        for shard in cluster
    )
    (folder / "config.xml").write_text(f"""<clickhouse>
  <listen_host>127.0.0.1</listen_host>
  <http_port>{ports.http}</http_port>
  <tcp_port>{ports.native}</tcp_port>
  <users_config>users.xml</users_config>
  <default_session_user>{USERNAME}</default_session_user>
  <max_server_memory_usage from_env="STREAMBUILD_SANDBOX_MEMORY" replace="replace">0</max_server_memory_usage>
  <keep_alive_timeout>30</keep_alive_timeout>
  <background_pool_size>8</background_pool_size>
  <background_schedule_pool_size>16</background_schedule_pool_size>
  <background_message_broker_schedule_pool_size>64</background_message_broker_schedule_pool_size>
  <background_distributed_schedule_pool_size>4</background_distributed_schedule_pool_size>
  <remote_servers><{CLUSTER}>{shards}</{CLUSTER}></remote_servers>
  <!-- The mock broker makes a returning consumer wait for a whole session timeout. -->
  <kafka><consumer>
    <session_timeout_ms>6000</session_timeout_ms>
    <heartbeat_interval_ms>1000</heartbeat_interval_ms>
    <fetch_wait_max_ms>100</fetch_wait_max_ms>
  </consumer></kafka>
</clickhouse>
""")
    # The engine signs itself in as `default`, and cannot give a password. To keep anyone else from using that
    # account, it allows one session and one query, which the engine takes up, and its only right is to
    # listen.
    (folder / "users.xml").write_text(f"""<clickhouse>
  <profiles>
    <default>
      <stream_flush_interval_ms>200</stream_flush_interval_ms>
      <stream_poll_timeout_ms>100</stream_poll_timeout_ms>
      <query_profiler_real_time_period_ns>0</query_profiler_real_time_period_ns>
      <query_profiler_cpu_time_period_ns>0</query_profiler_cpu_time_period_ns>
      <memory_profiler_step>0</memory_profiler_step>
      <log_queries>0</log_queries>
    </default>
    <engine>
      <max_sessions_for_user>1</max_sessions_for_user>
      <max_concurrent_queries_for_user>1</max_concurrent_queries_for_user>
      <constraints>
        <max_concurrent_queries_for_user><const/></max_concurrent_queries_for_user>
      </constraints>
    </engine>
  </profiles>
  <quotas><default/></quotas>
  <users>
    <default>
      <password></password>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>engine</profile>
      <grants><query>GRANT SYSTEM LISTEN ON *.*</query></grants>
    </default>
    <{USERNAME}>
      <password_sha256_hex>{hashlib.sha256(password.encode()).hexdigest()}</password_sha256_hex>
      <networks><ip>127.0.0.1</ip></networks>
      <profile>default</profile>
      <access_management>1</access_management>
    </{USERNAME}>
  </users>
</clickhouse>
""")


def serve(folder: Path) -> None:
    os.chdir(folder)
    load_chdb().query(_SERVE, "TSV", path=str(folder / "data"))


def load_chdb() -> types.ModuleType:
    spec = importlib.util.find_spec("chdb")
    assert spec and spec.submodule_search_locations
    # chdb/__init__.py starts and stops an engine, after which no Kafka table can be created.
    package = types.ModuleType("chdb")
    package.__path__ = list(spec.submodule_search_locations)
    sys.modules["chdb"] = package
    return importlib.import_module("chdb._chdb")


def end_with_input() -> None:
    """Exits when standard input closes.

    The parent holds that pipe, so the server ends however the parent dies.
    """

    def watch(pipe: int) -> None:
        os.read(pipe, 1)
        os._exit(0)

    threading.Thread(target=watch, args=[os.dup(0)], daemon=True).start()
    # Otherwise the engine would wait there for more rows of an INSERT.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)


if __name__ == "__main__":
    end_with_input()
    serve(Path(sys.argv[1]))
