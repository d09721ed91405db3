"""Any other Gaussian graph, by a sparse Cholesky factor of the columns' posterior precision.

The columns have the prior ``N(0, I)``, and ``η - offset = A eps``. With the rows' precisions ``D``
and targets ``y``, the posterior has precision ``Q = I + AᵀDA = RᵀR`` and mean ``Q⁻¹AᵀDy``.
"""
