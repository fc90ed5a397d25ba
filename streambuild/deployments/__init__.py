"""Reports on deployments: the list, the difference between two, and readiness to promote."""
