"""The few operations that the oracles need, in float64 or on NumPy arrays of mpmath numbers."""

import mpmath
import numpy as np


class Arithmetic:
    """float64 if ``digits`` is None, else that many decimal digits."""

    def __init__(self, digits: int | None) -> None:
        self.mp = None
        if digits is not None:
            self.mp = mpmath.MPContext()
            self.mp.dps = digits

    def array(self, values) -> np.ndarray:
        values = np.array(values, np.float64)
        return values if self.mp is None else np.vectorize(self.mp.mpf, [object])(values)

    def log(self, values: np.ndarray) -> np.ndarray:
        return np.log(values) if self.mp is None else np.vectorize(self.mp.log, [object])(values)

    def whiten(self, cov: np.ndarray, right: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """``L⁻¹ right`` and the diagonal of ``L``, where ``L Lᵀ = cov``."""
        if self.mp is None:
            lower = np.linalg.cholesky(cov)
            return np.linalg.solve(lower, right), np.diag(lower)
        n, rows = len(cov), np.concatenate([cov, right], axis=1)
        for i in range(n):
            rows[i, i:] -= rows[:i, i] @ rows[:i, i:]
            if not rows[i, i] > 0:
                raise np.linalg.LinAlgError("Matrix is not positive definite")
            rows[i, i:] /= self.mp.sqrt(rows[i, i])
        return rows[:, n:], np.diag(rows)

    def inverse(self, cov: np.ndarray) -> np.ndarray:
        half, _ = self.whiten(cov, self.array(np.eye(len(cov))))
        return half.T @ half
