"""The tree of scalar nodes, for models without context."""
