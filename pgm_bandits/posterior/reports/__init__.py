"""A posterior for people and for other tools: as text, as a table, and as ArviZ data."""
