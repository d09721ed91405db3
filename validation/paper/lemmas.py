"""The paper's Lemmas 2, 3, 8 and 9.

Each is tried on 500 random ragged trees with uneven data, at every node on the path to a random
action. All posterior quantities come from dense conditioning, so the paper's recursion is not
assumed. Lemmas 2 and 8 split an action's variance along its path. Lemmas 3 and 9 bound from below
the precision that one more reward adds at each node of that path. Lemma 9 holds under the
assumptions of Theorem 5, which are `‖x‖ ≤ 1` and isotropic covariances, and the last row shows that
it needs the first. The tests run the same properties under Hypothesis.
"""

from dataclasses import replace
from itertools import pairwise

import numpy as np

from validation.oracles import Problem, dense, random_problem
from validation.report import Setup, at_most, judged


def along_path(problem: Problem, action: int):
    """The leaf's marginal covariance, and ``Σ̂_i`` and ``S_i`` for each node from the root down."""
    cov, path = dense(problem).cov, problem.path(problem.leaves[action])
    conditional = [cov[0, :, 0]]
    for above, node in pairwise(path):
        cross = cov[above, :, node]
        conditional.append(
            cov[node, :, node] - cross.T @ np.linalg.solve(cov[above, :, above], cross)
        )
    # S_i = Π_{j>i} Σ_j⁻¹ Σ̂_j
    products = [np.eye(len(problem.mean))]
    for node, hat in zip(path[:0:-1], conditional[:0:-1], strict=True):
        prior = problem.factor[node] @ problem.factor[node].T
        products.insert(0, np.linalg.solve(prior, hat) @ products[0])
    return cov[path[-1], :, path[-1]], conditional, products


def decomposition_error(problem: Problem, action: int) -> float:
    """Lemmas 2 and 8: the relative error of ``V_leaf = Σ_i S_iᵀ Σ̂_i S_i``."""
    marginal, conditional, products = along_path(problem, action)
    total = sum(s.T @ hat @ s for s, hat in zip(products, conditional, strict=True))
    return np.abs(total - marginal).max() / np.abs(marginal).max()


def shortfall(problem: Problem, action: int, x: np.ndarray) -> float:
    """Lemmas 3 and 9: how far ``ΔΣ̂_i⁻¹ ⪰ σ⁻² c^(i−L) S_i x xᵀ S_iᵀ`` fails, in units of ``σ⁻²``."""
    after = replace(
        problem,
        action=np.append(problem.action, action),
        context=np.vstack([problem.context, x]),
        reward=np.append(problem.reward, 0.0),
    )
    _, old, products = along_path(problem, action)
    _, new, _ = along_path(after, action)
    c = 1 + np.linalg.norm(problem.factor, 2, axis=(1, 2)).max() ** 2 / problem.noise**2
    worst = 0.0
    for i, s in enumerate(products):
        gain = (np.linalg.inv(new[i]) - np.linalg.inv(old[i])) * problem.noise**2
        bound = c ** (i + 1 - len(products)) * np.outer(s @ x, s @ x)
        worst = max(worst, -np.linalg.eigvalsh(gain - bound)[0])
    return worst


def random_case(seed: int, d: int, *, isotropic: bool):
    """A problem, an action and a context in the unit ball."""
    rng = np.random.default_rng(seed)
    problem = random_problem(rng, nodes=rng.integers(1, 12), d=d, rows=rng.integers(15))
    if isotropic:
        problem = replace(problem, factor=problem.factor[:, :1, :1] * np.eye(d))
    x = rng.normal(size=d)
    x *= (rng.uniform() ** 0.2 if d > 1 else 1) / np.linalg.norm(x)
    return problem, rng.integers(len(problem.leaves)), x


def long_context_shortfall() -> float:
    """A root, one leaf, unit variances and ``x = 2``: the root gains 4/5, and the bound is 2."""
    return shortfall(Problem.scalar([-1, 0], [1], 1.0, [], []), 0, np.array([2.0]))


def run(setup: Setup):
    seeds = range(setup.size(quick=50, full=500))
    for name, d in (("Lemma 2", 1), ("Lemma 8, d = 3, full covariances", 3)):
        errors = [decomposition_error(*random_case(s, d, isotropic=False)[:2]) for s in seeds]
        yield at_most(f"{name}: worst relative error", np.max(errors), 1e-8)
    for name, d in (("Lemma 3", 1), ("Lemma 9, d = 3", 3)):
        gaps = [shortfall(*random_case(seed, d, isotropic=True)) for seed in seeds]
        yield at_most(f"{name}: worst shortfall, in noise precisions", np.max(gaps), 1e-7)
    gap = long_context_shortfall()
    name = "Lemma 9 with ‖x‖ = 2 (a root over one leaf, unit variances): shortfall"
    yield judged(name, f"{gap:.3g}", "2 − 4/5", bool(np.isclose(gap, 1.2)))
