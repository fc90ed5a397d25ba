-- In the style of the OpenTelemetry exporter and of Sentry's Snuba: applications insert, through Null and Buffer tables.
CREATE TABLE {other}.spans (n UInt64, service String, at DateTime64(3) DEFAULT now64(3)) ENGINE = MergeTree ORDER BY at;

CREATE TABLE ingest (n UInt64, service String, tags Map(String, String), amount Nullable(UInt32)) ENGINE = Null;

CREATE TABLE ingest_buffer AS ingest ENGINE = Buffer(currentDatabase(), ingest, 1, 0, 1, 1, 50, 1, 1000000);

CREATE TABLE services (service String, team String) ENGINE = MergeTree ORDER BY service;

INSERT INTO services VALUES ('api', 'core');

CREATE TABLE parsed (n UInt64, service LowCardinality(String), team String, host String, amount UInt32 DEFAULT 7) ENGINE = Null;

CREATE TABLE logs
(
    n UInt64 CODEC(Delta, ZSTD(1)), service LowCardinality(String), team String, host String TTL seen + INTERVAL 9 YEAR,
    amount UInt32, seen DateTime DEFAULT now(), attrs Nested(key String, value String)
)
ENGINE = MergeTree PRIMARY KEY service ORDER BY (service, n);

CREATE TABLE outcomes (kind String, service String, times UInt64) ENGINE = SummingMergeTree ORDER BY (kind, service);

CREATE MATERIALIZED VIEW logs_mv TO logs AS SELECT * FROM parsed;

CREATE MATERIALIZED VIEW outcomes_a TO outcomes AS
SELECT 'log' AS kind, service, count() AS times FROM parsed GROUP BY 1, 2;

CREATE MATERIALIZED VIEW outcomes_b TO outcomes AS
SELECT service, 'span' AS kind, count() AS times FROM {other}.spans GROUP BY service;

CREATE MATERIALIZED VIEW outcomes_c TO outcomes AS
SELECT 'raw' AS kind, service, 1 AS times FROM ingest;

CREATE MATERIALIZED VIEW parsed_mv TO parsed AS
SELECT n, ingest.service AS service, team, tags['host'] AS host, amount
FROM ingest LEFT JOIN services ON ingest.service = services.service;

CREATE MATERIALIZED VIEW span_counts ENGINE = SummingMergeTree ORDER BY service AS
SELECT service, count() AS spans FROM {other}.spans GROUP BY service;

CREATE TABLE checked (n UInt64, CONSTRAINT small CHECK n < 1000000000) ENGINE = MergeTree ORDER BY n;

CREATE MATERIALIZED VIEW checked_mv TO checked AS SELECT n FROM logs;
