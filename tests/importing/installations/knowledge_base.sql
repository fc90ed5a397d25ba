-- In the style of Altinity's knowledge base and of Akvorado: raw JSON, a Null table in the chain, and odd SQL.
CREATE TABLE queue (raw String) ENGINE = Kafka
SETTINGS kafka_broker_list = '{broker}', kafka_topic_list = '{topic}', kafka_group_name = 'kb_{topic}',
    kafka_format = 'JSONAsString', kafka_skip_broken_messages = 10;

CREATE TABLE archive (raw String, topic String, origin Array(String)) ENGINE = MergeTree ORDER BY tuple();

CREATE TABLE flows_null (id UInt8, tags Array(String), `bytes in` Float64, kind Enum8('a' = 1, 'b' = 2)) ENGINE = Null;

CREATE TABLE `Flow-Tags` (tag String, id UInt16, tags String) ENGINE = MergeTree ORDER BY tag;

CREATE TABLE rounded (size UInt64, half Float64, at DateTime) ENGINE = Memory;

CREATE TABLE by_kind (flows UInt64) ENGINE = MergeTree ORDER BY tuple();

CREATE TABLE both_ways (id Int16) ENGINE = MergeTree ORDER BY id;

CREATE TABLE keyed (_key String, size UInt64) ENGINE = MergeTree ORDER BY _key;

CREATE TABLE allowed (id UInt8) ENGINE = ReplacingMergeTree ORDER BY id;

INSERT INTO allowed VALUES (1), (2);

CREATE TABLE filtered (id UInt8) ENGINE = MergeTree ORDER BY id;

CREATE MATERIALIZED VIEW tags_mv TO `Flow-Tags` AS
SELECT tag, id, toString(length(f.tags)) AS tags FROM flows_null AS f ARRAY JOIN f.tags AS tag;

-- The cast to UInt64 must not reach `half`.
CREATE MATERIALIZED VIEW rounded_mv TO rounded AS
SELECT `bytes in` AS size, size / 2 AS half, 0 AS at FROM flows_null WHERE size > 0.5;

CREATE MATERIALIZED VIEW by_kind_mv TO by_kind AS
WITH parsed AS (SELECT id, kind FROM flows_null) SELECT count() AS flows FROM parsed GROUP BY id, kind;

CREATE MATERIALIZED VIEW both_ways_mv TO both_ways AS SELECT arrayJoin([id, -id]) AS id FROM (SELECT DISTINCT id FROM flows_null);

CREATE MATERIALIZED VIEW filtered_mv TO filtered AS SELECT id FROM flows_null WHERE id IN (SELECT id FROM allowed FINAL);

CREATE TABLE last_seen (id UInt8, kind String) ENGINE = Join(ANY, LEFT, id);

CREATE MATERIALIZED VIEW last_seen_mv TO last_seen AS SELECT id, kind FROM flows_null;

CREATE TABLE trace (id UInt8) ENGINE = Log;

CREATE MATERIALIZED VIEW trace_mv TO trace AS SELECT id FROM flows_null;

CREATE TABLE flows_local (id UInt8) ENGINE = MergeTree ORDER BY id;

CREATE TABLE flows AS flows_local ENGINE = Distributed(sandbox, currentDatabase(), flows_local);

CREATE MATERIALIZED VIEW flows_mv TO flows AS SELECT id FROM flows_null;

CREATE TABLE tsv_queue (id UInt8) ENGINE = Kafka('{broker}', '{topic}_tsv', 'kb_tsv', 'TSV');

CREATE TABLE from_tsv (id UInt8) ENGINE = MergeTree ORDER BY id;

CREATE MATERIALIZED VIEW tsv_mv TO from_tsv AS SELECT id FROM tsv_queue;

CREATE MATERIALIZED VIEW tsv_copy ENGINE = MergeTree ORDER BY id AS SELECT id FROM from_tsv;

CREATE TABLE avro_queue (id Int64) ENGINE = Kafka('{broker}', '{topic}_avro', 'kb_avro', 'AvroConfluent')
SETTINGS format_avro_schema_registry_url = '{registry_with_login}';

CREATE MATERIALIZED VIEW from_avro ENGINE = MergeTree ORDER BY id AS SELECT * FROM avro_queue;

CREATE MATERIALIZED VIEW mv__archive TO archive AS SELECT *, _topic AS topic, _headers.value AS origin FROM queue;

CREATE MATERIALIZED VIEW keyed_mv TO keyed AS
SELECT upper(_key) AS _key, arraySum(raw -> length(raw), [queue.raw]) AS size FROM queue;

CREATE MATERIALIZED VIEW consumer TO flows_null AS
WITH JSONExtract(raw, 'Tuple(id UInt8, tags Array(String))') AS parsed
SELECT parsed.1 AS id, parsed.2 AS tags, JSONExtractFloat(raw, 'bytes') AS `bytes in`, if(id % 2, 'a', 'b') AS kind
FROM queue;
