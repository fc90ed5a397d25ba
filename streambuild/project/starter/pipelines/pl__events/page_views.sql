MODEL (
  description "One row for each page that a visitor opened.",
  order_by ["viewed_at"],
);

-- One call parses the whole message, which is faster than one call for each field.
-- Use functions that cannot throw: a model that fails on one message stalls the stream.
WITH JSONExtract(kafka_value, 'Tuple(type String, visitor_id String, path String, at String)') AS message
SELECT
  message.visitor_id::String AS visitor_id,
  message.path::String AS path,
  parseDateTimeBestEffortOrZero(message.at, 'UTC')::DateTime('UTC') AS viewed_at
FROM __source("events")
WHERE message.type = 'page_view'
