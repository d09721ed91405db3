"""Expectation propagation: Gaussian potentials that stand in for clicks and counts."""
