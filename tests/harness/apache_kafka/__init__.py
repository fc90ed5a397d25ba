"""A real broker for the tests, which needs Java and Maven but no Docker."""
