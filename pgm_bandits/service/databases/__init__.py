"""SQLite and PostgreSQL behind one interface, with all that differs between the two."""
