"""Saved agents. ``docs/format.md`` describes the file."""
