"""Thousands of visitors crossed with thousands of items."""
