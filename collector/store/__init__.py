"""Incidents, their evidence and the watch cursors, in SQLite or PostgreSQL by one code path."""
