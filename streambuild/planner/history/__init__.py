"""Changes a table and keeps its rows. docs/explanation/how-a-rebuild-works.md says how and why."""
