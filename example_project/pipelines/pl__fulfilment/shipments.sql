MODEL (
  description "One row for each parcel that left the warehouse.",
  order_by ["shipped_at", "order_id"],
  columns (
    carrier (audits [accepted_values (values ["post", "courier", "locker"], severity warning)]),
  ),
);

WITH JSONExtract(kafka_value, 'Tuple(
  order_id String,
  carrier String,
  country String,
  quantity UInt16,
  status String,
  occurred_at String
)') AS message
SELECT
  message.order_id::String AS order_id,
  message.carrier::LowCardinality(String) AS carrier,
  message.country::LowCardinality(String) AS country,
  message.quantity::UInt16 AS quantity,
  @event_time("message.occurred_at")::DateTime64(3, 'UTC') AS shipped_at,
  -- A bounded replay cuts the history at this column.
  coalesce(_replay_timestamp, _replay_landed_at)::DateTime64(3) AS _replay_timestamp
FROM __source("order_events")
WHERE message.status = 'shipped'
