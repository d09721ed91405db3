"""Step 4: arrange the loadings as a tree, if they nest."""
