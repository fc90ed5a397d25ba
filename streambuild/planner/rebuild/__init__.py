"""Plans `build`: which models get a new table, and how each is filled and switched."""
