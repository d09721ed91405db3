"""Gaussian trees: node algebra, path updates, draws and the argmax, as float64 numba kernels."""
