sinks:
  # Each paid order goes on to other teams as a JSON message, at least once.
  - name: sales_feed
    kind: kafka
    model: sales
    topic: shop.sales
    key: order_id
