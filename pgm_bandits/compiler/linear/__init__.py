"""Step 3: prove the predictor affine in the Gaussian sites, and pull out its loadings."""
