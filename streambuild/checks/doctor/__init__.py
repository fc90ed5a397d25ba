"""`doctor`: what has come apart, each with its cure. Start at report.py."""
