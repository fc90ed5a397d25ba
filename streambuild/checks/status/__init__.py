"""`status`: whether sources flow and models are as written. Start at report.py."""
