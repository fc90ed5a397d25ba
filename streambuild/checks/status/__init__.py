"""`status`: whether sources are flowing, and whether live models match the project. Start at report.py."""
