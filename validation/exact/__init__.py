"""The exact engine against independent answers."""
