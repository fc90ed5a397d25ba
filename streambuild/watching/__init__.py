"""What `serve` does while nobody looks: readings, scheduled audits and notifications. Start at watch.py."""
