# Servers for the `docker` target of example_project/. For development only: ports are on loopback.
#
#   docker compose up --wait                         ClickHouse on 8123, Redpanda on 19092
#   docker compose --profile replicated up --wait    also two replicas, on 8124 and 8125, and Keeper
#
# Inline `configs` need Compose 2.23.1 or later.
name: streambuild

x-clickhouse-image: &clickhouse-image clickhouse/clickhouse-server:26.8.36.3

x-login: &login
  CLICKHOUSE_USER: shop
  CLICKHOUSE_PASSWORD: local-use-only

x-clickhouse: &clickhouse
  image: *clickhouse-image
  environment: *login
  ulimits:
    nofile: 262144
  depends_on:
    redpanda:
      condition: service_healthy
  healthcheck:
    test: [CMD, wget, --quiet, --output-document=-, "http://127.0.0.1:8123/ping"]
    interval: 2s
    timeout: 3s
    retries: 60

x-replica: &replica
  <<: *clickhouse
  profiles: [replicated]
  configs:
    - source: replica
      target: /etc/clickhouse-server/config.d/replica.xml
  depends_on:
    redpanda:
      condition: service_healthy
    keeper:
      condition: service_healthy

services:
  clickhouse:
    <<: *clickhouse
    ports: ["127.0.0.1:8123:8123"]

  # A broker tells each client where to connect next, so each side needs a listener of its own.
  redpanda:
    image: redpandadata/redpanda:v26.1.14
    command:
      - redpanda
      - start
      - --mode=dev-container
      - --smp=1
      - --kafka-addr=containers://0.0.0.0:9092,host://0.0.0.0:19092
      - --advertise-kafka-addr=containers://redpanda:9092,host://127.0.0.1:19092
    ports: ["127.0.0.1:19092:19092"]
    healthcheck:
      test: [CMD-SHELL, "rpk cluster health | grep -q 'Healthy:.*true'"]
      interval: 2s
      timeout: 5s
      retries: 60

  replica-1:
    <<: *replica
    hostname: replica-1
    environment:
      <<: *login
      REPLICA: replica-1
    ports: ["127.0.0.1:8124:8123"]

  replica-2:
    <<: *replica
    hostname: replica-2
    environment:
      <<: *login
      REPLICA: replica-2
    ports: ["127.0.0.1:8125:8123"]

  # The server's binary holds Keeper too, so one image keeps their versions equal.
  keeper:
    image: *clickhouse-image
    profiles: [replicated]
    user: clickhouse
    entrypoint: [clickhouse, keeper, --config-file=/etc/keeper.xml]
    configs:
      - source: keeper
        target: /etc/keeper.xml
    healthcheck:
      test: [CMD, bash, -c, "exec 3<>/dev/tcp/127.0.0.1/9181 && printf ruok >&3 && grep -q imok <&3"]
      interval: 2s
      timeout: 3s
      retries: 60

configs:
  replica:
    content: |
      <clickhouse>
        <interserver_http_host from_env="REPLICA"/>
        <macros>
          <cluster>replicated</cluster>
          <shard>1</shard>
          <replica from_env="REPLICA"/>
        </macros>
        <zookeeper>
          <node><host>keeper</host><port>9181</port></node>
        </zookeeper>
        <!-- A Replicated database that names no collection logs in to its replicas as `default`, which the
             image removes. Create one with SETTINGS collection_name = 'replicas'. -->
        <named_collections>
          <replicas><cluster_secret>local-use-only</cluster_secret></replicas>
        </named_collections>
        <remote_servers>
          <replicated>
            <secret>local-use-only</secret>
            <shard>
              <internal_replication>true</internal_replication>
              <replica><host>replica-1</host><port>9000</port></replica>
              <replica><host>replica-2</host><port>9000</port></replica>
            </shard>
          </replicated>
        </remote_servers>
      </clickhouse>
  keeper:
    content: |
      <clickhouse>
        <logger><level>warning</level><console>true</console></logger>
        <listen_host>0.0.0.0</listen_host>
        <keeper_server>
          <tcp_port>9181</tcp_port>
          <server_id>1</server_id>
          <storage_path>/var/lib/clickhouse/coordination</storage_path>
          <raft_configuration>
            <server><id>1</id><hostname>keeper</hostname><port>9234</port></server>
          </raft_configuration>
        </keeper_server>
      </clickhouse>
