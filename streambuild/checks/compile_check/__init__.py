"""`compile --check`: has a server build the project without rows. Start at report.py."""
