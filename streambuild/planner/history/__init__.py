"""Changes a table and keeps its rows. docs/explanation/how-history-is-kept.md says how and why."""
