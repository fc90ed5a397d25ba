"""`test`: runs the project's SQL tests. Start at report.py."""
