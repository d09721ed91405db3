"""Step 4, for loadings that do not nest: keep them term by term."""
