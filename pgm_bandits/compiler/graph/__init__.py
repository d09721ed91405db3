"""Step 1: a JAX function as a graph of array operations, and the ways to run that graph."""
