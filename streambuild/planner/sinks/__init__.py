"""Plans sinks: their relations, their connection to a live table, their backfill and their removal."""
