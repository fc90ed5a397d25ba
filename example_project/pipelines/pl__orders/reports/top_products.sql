MODEL (
  description "The five products with the most revenue. A ranking needs all sales at once, so it has a schedule.",
  refresh "5 MINUTE",
  order_by ["place"],
);

SELECT
  (row_number() OVER (ORDER BY sum(amount) DESC, product_id))::UInt8 AS place,
  dictGet(__ref("product_names"), 'product_name', product_id)::String AS product,
  sum(amount)::Decimal(18, 2) AS revenue
FROM __ref("sales")
GROUP BY product_id
ORDER BY place
LIMIT 5
