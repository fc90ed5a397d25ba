"""The local development server."""
