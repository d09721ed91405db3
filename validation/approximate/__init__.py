"""Checks of the approximate engines, through the public API."""
