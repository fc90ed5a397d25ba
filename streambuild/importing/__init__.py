"""`streambuild import`: reads a database, and writes the project that describes it."""
