"""`compile`, the `Posterior` that it gives, and the ways to feed and read one."""
