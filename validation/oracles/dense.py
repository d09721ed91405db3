"""The textbook posterior: one joint Gaussian over all nodes and rewards, conditioned at once."""

from typing import NamedTuple

import numpy as np

from validation.oracles.arithmetic import Arithmetic
from validation.oracles.problem import Problem


class Joint(NamedTuple):
    mean: np.ndarray  # (M, d)
    cov: np.ndarray  # (M, d, M, d)
    log_evidence: float

    def along(self, context, nodes) -> tuple[np.ndarray, np.ndarray]:
        """The mean and the joint covariance of ``xᵀθ_i`` over ``nodes``."""
        cov = np.einsum("i,aibj,j->ab", context, self.cov, context)
        return self.mean[nodes] @ context, cov[np.ix_(nodes, nodes)]


def dense(problem: Problem, *, digits: int | None = None, onto=None) -> Joint:
    """Condition in the space of the rewards, which inverts no covariance of the prior.

    The cost is cubic in the rows, so give repeated rows as weights. ``onto``, ``(q, d)``, asks for
    the posterior of ``onto @ θ_i`` in place of ``θ_i``: a variance far smaller than the others is
    lost if it is projected after rounding to float64.
    """
    calc = Arithmetic(digits)
    n, (m, d, _) = len(problem.action), problem.factor.shape
    factor, x, mean = map(calc.array, (problem.factor, problem.context, problem.mean))
    variance = calc.array(np.broadcast_to(problem.noise, n)) ** 2
    weight = calc.array(np.broadcast_to(problem.weight, n))
    onto = calc.array(np.eye(d) if onto is None else onto)

    # Two nodes covary through the edges above both of them.
    prior = calc.array(np.zeros((m, m, d, d)))
    for node, above in enumerate(problem.parent):
        if above >= 0:
            prior[node, :node] = prior[:node, node] = prior[above, :node]
            prior[node, node] = prior[above, above]
        prior[node, node] += factor[node] @ factor[node].T

    leaf, q = problem.leaves[problem.action], len(onto)
    cross = (prior[leaf] @ x[:, None, :, None])[..., 0]  # (n, M, d): Cov(y_r, θ_i)
    gram = (cross[:, leaf] * x).sum(-1) + np.diag(variance / weight)
    residual = calc.array(problem.reward) - x @ mean
    right = np.column_stack([residual, (cross @ onto.T).reshape(n, m * q)])
    white, diagonal = calc.whiten(gram, right)
    surprise, gain = white[:, 0], white[:, 1:]

    shift = (surprise @ gain).reshape(m, q)
    cov = (onto @ prior @ onto.T).transpose(0, 2, 1, 3) - (gain.T @ gain).reshape(m, q, m, q)
    # N(y; μ, σ²)^w is N(y; μ, σ²/w) times a constant, whose log is in the last two terms.
    log_evidence = -(surprise @ surprise) / 2 - calc.log(diagonal).sum()
    log_evidence += calc.log(variance / weight).sum() / 2
    log_evidence -= (weight * calc.log(2 * np.pi * variance)).sum() / 2
    return Joint((onto @ mean + shift).astype(float), cov.astype(float), float(log_evidence))
