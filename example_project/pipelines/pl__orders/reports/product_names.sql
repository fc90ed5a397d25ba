MODEL (
  kind dictionary,
  description "Each product's name, for lookups by its id.",
  key ["product_id"],
);

SELECT product_id::String AS product_id, product_name::String AS product_name
FROM __source("products")
