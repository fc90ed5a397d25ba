"""`verify`: recomputes each live model and compares it with its table. Start at report.py."""
