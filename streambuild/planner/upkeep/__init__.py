"""Plans dropping and repairing: `destroy`, `--prune` and `doctor --fix`."""
