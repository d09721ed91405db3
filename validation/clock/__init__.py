"""Models with a clock."""
