MODEL (
  description "One row for each step in the life of an order.",
  order_by ["order_id", "occurred_at"],
  partition_by "toYYYYMM(occurred_at)",
  columns (
    order_id (description "Such as ORD-10001.", audits [length (min 1, max 20)]),
    status (audits [accepted_values (values ["placed", "paid", "shipped", "cancelled"])]),
    country (description "ISO code of the delivery address."),
    quantity (audits [between (min 1, max 50, severity warning)]),
  ),
);

-- Nothing here can throw: a model that fails on one message stalls the whole stream.
-- One call parses the whole message. A missing or mistyped field gives its type's default.
WITH JSONExtract(kafka_value, 'Tuple(
  order_id String,
  status String,
  customer_id String,
  country String,
  product_id String,
  quantity UInt16,
  unit_price_cents UInt32,
  occurred_at String
)') AS message
SELECT
  message.order_id::String AS order_id,
  message.status::LowCardinality(String) AS status,
  message.customer_id::String AS customer_id,
  message.country::LowCardinality(String) AS country,
  message.product_id::String AS product_id,
  message.quantity::UInt16 AS quantity,
  message.unit_price_cents::UInt32 AS unit_price_cents,
  @event_time("message.occurred_at")::DateTime64(3, 'UTC') AS occurred_at,
  coalesce(_replay_timestamp, _replay_landed_at)::DateTime64(3) AS _replay_timestamp
FROM __source("order_events")
WHERE order_id != ''
