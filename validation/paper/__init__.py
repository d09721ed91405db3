"""The experiments and the theory of Hong et al. (2022)."""
