"""`streambuild generate`: writes a source or a parsing model from what the messages look like."""
