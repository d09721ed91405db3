"""What the regret experiments share: a Gaussian prior, and figures with standard errors."""

import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb
from validation.report import Row, judged

AGENTS = {"HierTS": pb.HierTS, "FlatTS": pb.FlatTS, "TS": pb.TS}


def gaussian_prior(tree: pb.Hierarchy, *, noise=1.0, context_dim=None, **nodes) -> pb.Posterior:
    """The paper's model. ``nodes`` are the keywords of ``tree_normal``."""

    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", tree, **nodes)[action]
        mean = theta if context_dim is None else (theta * context).sum(-1)
        numpyro.sample("reward", dist.Normal(mean, noise), obs=reward)

    return pb.compile(model, actions=tree, context_dim=context_dim, method="exact")


def playing(prior: pb.Posterior):
    """A factory of HierTS agents that start from ``prior``, whatever the truth is drawn from."""
    return lambda _, seed: pb.HierTS(prior, seed=seed)


def mean_and_error(values: np.ndarray) -> tuple[float, float]:
    return float(np.mean(values)), float(np.std(values, ddof=1) / np.sqrt(len(values)))


def plus_minus(values: np.ndarray) -> str:
    mean, error = mean_and_error(values)
    decimals = 0 if error >= 3 else 1
    return f"{mean:,.{decimals}f} ± {error:,.{decimals}f}"


def finals(result) -> dict[str, np.ndarray]:
    """Each agent's regret at the last round, by run."""
    return {name: regret[:, -1] for name, regret in result.regrets.items()}


def listed(values: dict[str, np.ndarray]) -> str:
    return ", ".join(f"{name} {plus_minus(each)}" for name, each in values.items())


def ratio(top: np.ndarray, bottom: np.ndarray) -> tuple[float, float]:
    """The ratio of the means of paired runs, and its standard error by the delta method."""
    value = top.mean() / bottom.mean()
    return value, mean_and_error(top - value * bottom)[1] / bottom.mean()


def lead(ours: np.ndarray, theirs: np.ndarray) -> float:
    """By how many paired standard errors ``ours`` is the lower regret."""
    mean, error = mean_and_error(theirs - ours)
    return mean / error


def first_is_lowest(name: str, final: dict[str, np.ndarray], margin: int) -> Row:
    """Whether the first agent leads every other by ``margin`` standard errors, on shared runs."""
    (first, ours), *others = final.items()
    least = min(lead(ours[: len(other)], other) for _, other in others)
    target = f"{first} lowest" + (f", by {margin} standard errors" if margin else "")
    return judged(name, listed(final), target, least > margin)
