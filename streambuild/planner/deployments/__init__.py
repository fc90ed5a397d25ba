"""Plans promotion, rollback and the clean-up of deployments."""
