"""The station's storage: rows in SQLite or PostgreSQL, and content-addressed files."""
