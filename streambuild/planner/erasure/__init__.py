"""Plans the removal of rows from sources and models, and says what builds and checks must know of it."""
