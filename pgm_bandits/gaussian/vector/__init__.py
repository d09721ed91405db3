"""The tree of vector nodes, for contextual models."""
