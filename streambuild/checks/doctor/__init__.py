"""`doctor`: finds what is broken or left over, and names each cure. Start at report.py."""
