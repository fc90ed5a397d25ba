"""The UI's previews, messages and charts. Every query is limited in rows and in time."""
