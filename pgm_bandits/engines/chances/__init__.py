"""The chances that `decide` logs."""
