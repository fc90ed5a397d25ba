"""Takes over an installation that was written by hand. Its tables stay where they are."""
