-- In the style of PostHog: typed JSON, Kafka's virtual columns, a dead-letter view, materialized properties.
CREATE TABLE kafka_events
(
    uuid UUID, event String, properties String, timestamp DateTime64(6, 'UTC'), team_id Int64, distinct_id String, n UInt64
)
ENGINE = Kafka('{broker}', '{topic}', 'clickhouse_{topic}', 'JSONEachRow')
SETTINGS kafka_handle_error_mode = 'stream', kafka_max_block_size = 5000, kafka_sasl_password = 'hunter2';

CREATE TABLE events
(
    uuid UUID,
    event LowCardinality(String) COMMENT 'What the "user" did; it\'s \\free text',
    browser String MATERIALIZED JSONExtractString(properties, '$browser'),
    properties String CODEC(ZSTD(3)),
    timestamp DateTime64(6, 'UTC'),
    team_id Int64,
    distinct_id String,
    n UInt64,
    inserted_at DateTime64(6) DEFAULT now64(6),
    `$session_id` String MATERIALIZED JSONExtractString(properties, '$session_id') COMMENT 'column_materializer',
    day Date ALIAS toDate(timestamp),
    is_deleted Bool,
    _timestamp DateTime,
    _offset UInt64,
    _partition UInt64,
    INDEX by_session `$session_id` TYPE bloom_filter(0.01) GRANULARITY 4,
    PROJECTION by_user (SELECT * ORDER BY distinct_id)
)
ENGINE = MergeTree
PARTITION BY toYYYYMM(timestamp)
ORDER BY (team_id, toDate(timestamp), event, cityHash64(distinct_id))
SAMPLE BY cityHash64(distinct_id)
TTL toDateTime(timestamp) + INTERVAL 30 YEAR
SETTINGS ttl_only_drop_parts = 1
COMMENT 'Every captured event';

CREATE TABLE events_dead_letter (topic String, partition UInt64, offset UInt64, raw String, error String)
ENGINE = MergeTree ORDER BY (topic, partition, offset);

CREATE TABLE sessions
(
    team_id Int64, browser String, day Date, events SimpleAggregateFunction(sum, UInt64),
    users AggregateFunction(uniq, String), first_seen SimpleAggregateFunction(min, DateTime64(6, 'UTC'))
)
ENGINE = AggregatingMergeTree ORDER BY (team_id, browser, day);

CREATE MATERIALIZED VIEW sessions_mv TO sessions AS
SELECT team_id, browser, toDate(timestamp) AS day, count() AS events, uniqState(distinct_id) AS users,
    min(timestamp) AS first_seen
FROM events GROUP BY team_id, browser, day;

CREATE MATERIALIZED VIEW events_by_name ENGINE = SummingMergeTree ORDER BY event AS
SELECT event, count() AS events FROM events GROUP BY event;

CREATE MATERIALIZED VIEW events_mv TO events AS
SELECT uuid, event, properties, timestamp, team_id, distinct_id, n, _timestamp, _offset, _partition
FROM kafka_events WHERE length(_error) = 0;

CREATE MATERIALIZED VIEW events_dead_letter_mv TO events_dead_letter AS
SELECT _topic AS topic, _partition AS partition, _offset AS offset, _raw_message AS raw, _error AS error
FROM kafka_events WHERE length(_error) > 0;

CREATE VIEW sessions_v AS SELECT team_id, sum(events) AS events, uniqMerge(users) AS users FROM sessions_mv GROUP BY team_id;
