"""Talks to ClickHouse and Kafka."""
