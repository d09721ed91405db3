"""The exact posterior against dense conditioning and Appendix A.

Random ragged trees of up to 10 nodes, with `d` = 1, 3 and 10 features, go through `compile` and
`condition`. Both oracles work in mpmath at 60 digits and do not import the package. *Ordinary*
problems have scales near 1. *Singular* ones have covariances of random rank, zero included.
*Extreme* ones spread the node variances over 1e-8 to 1e4, and the rows' weights up to 1e8.
Appendix A is compared where all its inverses exist. A mean may be off by `1000 ε sqrt(k)` posterior
sds plus 100 ulp, where `ε` is float64's precision and `k` is 1 plus the data's precision times the
prior variance.
"""

from dataclasses import replace

import numpy as np

import pgm_bandits as pb
from validation.oracles import Problem, appendix_a, dense, random_problem
from validation.regret import gaussian_prior
from validation.report import Setup, at_most

DIGITS, EPSILON = 60, np.finfo(float).eps
KINDS = ("ordinary", "singular", "extreme")


def make_problem(seed: int, d: int, kind: str) -> Problem:
    rng = np.random.default_rng([seed, d])
    nodes = rng.integers(2, 11 if d < 10 else 6)
    problem = random_problem(rng, nodes=nodes, d=d, rows=12 + 2 * d, singular=kind == "singular")
    if kind == "extreme":
        factor = problem.factor * 10 ** rng.uniform(-4, 2, size=(nodes, 1, 1))
        problem = replace(problem, factor=factor, weight=10 ** rng.uniform(0, 8, 12 + 2 * d))
        # Rewards are drawn again, or they would lie thousands of sds from what this model expects.
        steps = (factor @ rng.normal(size=(nodes, d, 1)))[..., 0]
        theta = np.array([problem.mean + steps[problem.path(i)].sum(0) for i in problem.leaves])
        error = rng.normal(0, problem.noise / np.sqrt(problem.weight))
        problem = replace(problem, reward=(theta[problem.action] * problem.context).sum(-1) + error)
    return problem


def regular_part(problem: Problem) -> Problem:
    """The problem without the rows of actions whose Gram matrix is singular."""
    keep = np.bincount(problem.action)[problem.action] >= len(problem.mean)
    rows = {key: getattr(problem, key)[keep] for key in ("action", "context", "reward")}
    return replace(problem, **rows, weight=np.broadcast_to(problem.weight, len(keep))[keep])


def compile_prior(problem: Problem) -> pb.Posterior:
    """The library's prior, with each action labelled by its node."""
    edges = [(None, 0), *((above, node) for node, above in enumerate(problem.parent) if node)]
    tree, d = pb.Hierarchy.from_edges(edges), len(problem.mean)
    if d == 1:
        nodes = {"loc": problem.mean[0], "node_scale": problem.factor.ravel()}
    else:
        nodes = {"loc": problem.mean, "scale_tril": problem.factor, "context_dim": d}
    return gaussian_prior(tree, noise=problem.noise, **nodes)


def condition(prior: pb.Posterior, problem: Problem) -> pb.Posterior:
    context = problem.context if prior.context_dim else None
    weight = np.broadcast_to(problem.weight, len(problem.action))
    return prior.condition(problem.leaves[problem.action], problem.reward, context, weight=weight)


def errors(posterior: pb.Posterior, problem: Problem, directions, mean, cov) -> tuple[float, float]:
    """The worst mean's error as a share of its tolerance, and the worst sd's relative error.

    ``mean`` is ``(M, q)`` and ``cov`` is ``(M, q, q)``, for the projections on ``q`` directions.
    """
    leaves = list(posterior.actions)
    mean, sd = mean[leaves].T, np.sqrt(np.einsum("aii->ia", cov[leaves]).clip(0))
    contexts = directions if posterior.context_dim else [None]
    ours_mean = np.array([posterior.mean(x) for x in contexts])
    ours_sd = np.array([posterior.std(x) for x in contexts])
    precision = np.sum(problem.weight * (problem.context**2).sum(-1)) / problem.noise**2
    k = 1 + precision * max((problem.factor[problem.path(leaf)] ** 2).sum() for leaf in leaves)
    allowed = EPSILON * (1000 * np.sqrt(k) * sd + 100 * np.abs(mean))
    # An action whose whole path has zero variance has an sd of 0, and must be given exactly that.
    sd_error = np.abs(ours_sd - sd) / np.maximum(sd, 1e-300)
    return np.max(np.abs(ours_mean - mean) / allowed), np.max(sd_error)


def compare(problem: Problem) -> dict[str, float]:
    """The errors against each oracle that applies."""
    prior, d = compile_prior(problem), len(problem.mean)
    directions = np.vstack([np.eye(d)[0], problem.context[:2]]) if d > 1 else np.ones((1, 1))
    posterior, joint = condition(prior, problem), dense(problem, digits=DIGITS, onto=directions)
    found = {"evidence": abs(posterior.log_evidence() / joint.log_evidence - 1)}
    marginal = np.einsum("aiaj->aij", joint.cov)
    found["dense mean"], found["dense sd"] = errors(
        posterior, problem, directions, joint.mean, marginal
    )
    if np.all(np.linalg.matrix_rank(problem.factor) == d):
        problem = regular_part(problem)
        paper = appendix_a(problem, digits=DIGITS)
        found["paper mean"], found["paper sd"] = errors(
            condition(prior, problem), problem, np.eye(d), paper.mean, paper.cov
        )
    return found


LIMITS = {
    "dense mean": ("Dense conditioning: worst mean, as a share of its tolerance", 1.0),
    "dense sd": ("Dense conditioning: worst sd, relative", 1e-12),
    "evidence": ("Dense conditioning: worst log evidence, relative", 1e-8),
    "paper mean": ("Appendix A: worst mean, as a share of its tolerance", 1.0),
    "paper sd": ("Appendix A: worst sd, relative", 1e-12),
}


def run(setup: Setup):
    cases = [(seed, d, kind) for seed in range(5) for d in (1, 3, 10) for kind in KINDS]
    cases = setup.size(quick=cases[:9:4], full=cases)
    found = [compare(make_problem(*case)) for case in cases]
    for key, (name, limit) in LIMITS.items():
        values = [each[key] for each in found if key in each]
        yield at_most(f"{name} ({len(values)} trees)", np.max(values), limit)
