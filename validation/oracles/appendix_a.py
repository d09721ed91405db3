"""The recursion of Hong et al. (2022), as their section 4 and Appendix A state it.

It inverts each prior covariance and the Gram matrix of each leaf that has data, so it needs those
to be regular. A node with no data below it sends no message.
"""

from typing import NamedTuple

import numpy as np

from validation.oracles.arithmetic import Arithmetic
from validation.oracles.problem import Problem


class Marginals(NamedTuple):
    mean: np.ndarray  # (M, d)
    cov: np.ndarray  # (M, d, d)
    conditional_cov: np.ndarray  # (M, d, d): Σ̂_i, given the parent's value


def appendix_a(problem: Problem, *, digits: int | None = None) -> Marginals:
    """Each node's posterior. Raises ``LinAlgError`` where one of the inverses does not exist."""
    calc = Arithmetic(digits)
    inverse = calc.inverse
    n, (m, d, _) = len(problem.action), problem.factor.shape
    factor, x, y = map(calc.array, (problem.factor, problem.context, problem.reward))
    prior = factor @ factor.transpose(0, 2, 1)
    noise, weight = (calc.array(np.broadcast_to(v, n)) for v in (problem.noise, problem.weight))
    if np.any(np.linalg.matrix_rank(problem.factor) < d):
        raise np.linalg.LinAlgError("A prior covariance is singular")

    # At a leaf these are G and σ⁻² Σ x y; above, M and the sum of the children's Σ̃⁻¹ θ̃.
    precision, shift = calc.array(np.zeros((m, d, d))), calc.array(np.zeros((m, d)))
    for action in np.unique(problem.action):
        rows = problem.action == action
        if np.linalg.matrix_rank(problem.context[rows]) < d:
            raise np.linalg.LinAlgError(f"The Gram matrix of action {action} is singular")
        scaled = x[rows].T * (weight / noise**2)[rows]
        precision[problem.leaves[action]] = scaled @ x[rows]
        shift[problem.leaves[action]] = scaled @ y[rows]

    # (8), (9), (11) and (12), which are Lemmas 6 and 7: the aggregate observation N(θ̃, Σ̃).
    aggregate = calc.array(np.zeros((m, d)))
    for node in reversed(range(m)):
        if np.any(precision[node] != 0):
            aggregate[node] = inverse(precision[node]) @ shift[node]
            aggregate_cov = prior[node] + inverse(precision[node])
            if (above := problem.parent[node]) >= 0:
                precision[above] += inverse(aggregate_cov)
                shift[above] += inverse(aggregate_cov) @ aggregate[node]

    # (7) and (10), the posterior given the parent, averaged over the parent's posterior.
    mean, cov, conditional = shift.copy(), precision.copy(), precision.copy()
    for node, above in enumerate(problem.parent):
        conditional[node] = inverse(inverse(prior[node]) + precision[node])
        slope = conditional[node] @ inverse(prior[node])
        mean[node] = slope @ (mean[above] if above >= 0 else calc.array(problem.mean))
        mean[node] += conditional[node] @ precision[node] @ aggregate[node]
        cov[node] = conditional[node] + (slope @ cov[above] @ slope.T if above >= 0 else 0)
    return Marginals(mean.astype(float), cov.astype(float), conditional.astype(float))
