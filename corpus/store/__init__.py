"""The SQLite file: its schema, the JSON in its rows, and merging."""
