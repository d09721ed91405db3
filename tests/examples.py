"""Small models on one tree, T: root → A → {a1, a2}, root → B → {b1}."""

from functools import cache

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb
import tests.families.toy  # noqa: F401
from pgm_bandits.evidence.moments import Moments
from pgm_bandits.evidence.regression import Regression
from pgm_bandits.evidence.row_log import RowLog
from pgm_bandits.evidence.totals import Totals
from pgm_bandits.families.table import OTHER, named

PATHS = [("A", "a1"), ("A", "a2"), ("B", "b1")]
T = pb.Hierarchy.from_paths(PATHS)
T_COVARIANCE = np.array([[3.0, 2, 1], [2, 3, 1], [1, 1, 3]])  # of the actions, with unit scales


def normal_on(tree, scale=1.0, noise=1.0):
    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", tree, scale=scale)
        numpyro.sample("reward", dist.Normal(theta[action], noise), obs=reward)

    return model


normal = normal_on(T)


def centred_t(action, context=None, reward=None):
    root = numpyro.sample("root", dist.Normal(0, 1))
    with numpyro.plate("groups", 2):
        group = numpyro.sample("group", dist.Normal(root, 1))
    with numpyro.plate("items", 3):
        item = numpyro.sample("item", dist.Normal(group[jnp.array([0, 0, 1])], 1))
    numpyro.sample("reward", dist.Normal(item[action], 1), obs=reward)


def _mean(action, context, scale, tails=None):
    if context is None:
        return pb.tree_normal("theta", T, scale=scale, tails=tails)[action]
    theta = pb.tree_normal("theta", T, loc=np.zeros(2), scale=scale)[action]
    return theta[:, 0] + theta[:, 1] * context[:, 0]


def _unknown():
    return numpyro.sample("scale", dist.HalfNormal(1.0))


def linear(action, context=None, reward=None):
    numpyro.sample("reward", dist.Normal(_mean(action, context, 1.0), 1.0), obs=reward)


def curved(action, context=None, reward=None):
    numpyro.sample("reward", dist.Normal(_mean(action, jnp.log(context), 1.0), 1.0), obs=reward)


def normal_learned(action, context=None, reward=None):
    numpyro.sample("reward", dist.Normal(_mean(action, context, _unknown()), 1.0), obs=reward)


def clicks(action, context=None, reward=None):
    numpyro.sample("reward", dist.Bernoulli(logits=_mean(action, context, 1.0)), obs=reward)


def clicks_learned(action, context=None, reward=None):
    numpyro.sample("reward", dist.Bernoulli(logits=_mean(action, context, _unknown())), obs=reward)


def counts(action, context=None, reward=None):
    numpyro.sample("reward", dist.Poisson(jnp.exp(_mean(action, context, 0.5))), obs=reward)


def outliers(action, context=None, reward=None):
    numpyro.sample("reward", dist.StudentT(4.0, _mean(action, context, 1.0), 1.0), obs=reward)


BRAND = np.array([0, 1, 0])  # which cuts across the categories


def _branded(action, context, scale):
    brand = numpyro.sample("brand", dist.Normal(0.0, scale).expand([2]))
    return _mean(action, context, scale) + brand[BRAND][action]


def branded(action, context=None, reward=None):
    numpyro.sample("reward", dist.Normal(_branded(action, context, 1.0), 1.0), obs=reward)


def branded_learned(action, context=None, reward=None):
    numpyro.sample("reward", dist.Normal(_branded(action, context, _unknown()), 1.0), obs=reward)


def branded_clicks_learned(action, context=None, reward=None):
    logits = _branded(action, context, _unknown())
    numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)


def scattered(action, context=None, reward=None):
    concentration = numpyro.sample("concentration", dist.Gamma(4.0, 0.5))
    mean = jnp.exp(_mean(action, context, 0.5))
    numpyro.sample("reward", dist.NegativeBinomial2(mean, concentration), obs=reward)


def branded_ratings(action, context=None, reward=None):
    rating = dist.OrderedLogistic(_branded(action, context, 1.0), np.array([0.0, 2.5]))
    numpyro.sample("reward", rating, obs=reward)


def student_learned(action, context=None, reward=None):
    numpyro.sample("reward", dist.Normal(_mean(action, context, _unknown(), 6), 1.0), obs=reward)


def laplace_clicks(action, context=None, reward=None):
    logits = _mean(action, context, 0.7, "laplace")
    numpyro.sample("reward", dist.Bernoulli(logits=logits), obs=reward)


def toy_family(action, context=None, reward=None):
    numpyro.sample("reward", dist.Logistic(_mean(action, context, 1.0), 1.0), obs=reward)


# name: (model, context_dim, the engine)
CASES = {
    "exact": (normal, None, "exact"),
    "exact-context": (linear, 1, "exact"),
    "exact-curved": (curved, 1, "exact"),
    "marginal": (normal_learned, None, "marginal"),
    "marginal-context": (normal_learned, 1, "marginal"),
    "ep": (clicks, None, "ep"),
    "ep-context": (clicks, 1, "ep"),
    "ep-learned": (clicks_learned, None, "ep"),
    "ep-learned-context": (clicks_learned, 1, "ep"),
    "ep-counts": (counts, None, "ep"),
    "exact-sparse": (branded, None, "exact"),
    "marginal-sparse-context": (branded_learned, 1, "marginal"),
    "ep-sparse": (branded_clicks_learned, None, "ep"),
    "ep-rows": (scattered, None, "ep"),
    "ep-rows-sparse-context": (branded_ratings, 1, "ep"),
    "ep-toy": (toy_family, None, "ep"),
    "gibbs": (student_learned, None, "gibbs"),
    "gibbs-clicks": (laplace_clicks, None, "gibbs"),
    "nuts": (outliers, None, "nuts"),
    "svi": (normal, None, "svi"),
}


KINDS = "moments", "binomial", "poisson", "rows", "regression"


def evidence_of(kind, n_actions, n_columns):
    """Empty evidence of one of `KINDS`."""
    if kind in ("binomial", "poisson"):
        return Totals(n_actions, n_columns, named(kind))
    if kind == "rows":
        return RowLog(n_actions, n_columns, OTHER)
    return {"moments": Moments, "regression": Regression}[kind](n_actions, n_columns)


@cache
def prior(case="exact"):
    model, context_dim, engine = CASES[case]
    method = engine if engine in ("nuts", "svi") else "auto"
    return pb.compile(model, actions=T, context_dim=context_dim, method=method)


def log_for(case):
    """Rows that every case can take: actions, 0/1 rewards, and contexts if it has them."""
    actions = ["a1", "a1", "a1", "a2", "a2", "b1", "a1", "a2"]
    rewards = np.array([1.0, 1, 0, 0, 1, 0, 1, 0])
    contexts = np.linspace(0.3, 1.7, 8)[:, None] if CASES[case][1] else None
    return actions, rewards, contexts


def context_for(case):
    return np.array([0.8]) if CASES[case][1] else None


def play(agent, case, rounds, seed=0):
    """The agent's choices against seeded 0/1 rewards."""
    rng, chosen = np.random.default_rng(seed), []
    for _ in range(rounds):
        context = rng.uniform(0.5, 1.5, 1) if CASES[case][1] else None
        chosen.append(agent.select(context))
        agent.update(chosen[-1], float(rng.random() < 0.5), context)
    return chosen
