"""The clock against a dense Kalman filter, and against NUTS on the same model written by hand."""

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

import pgm_bandits as pb
from pgm_bandits.posterior.posterior import inference_of
from validation.approximate.reference import PlainNuts
from validation.oracles.kalman import WANDER_LASTS, filtered

TREE, SCALES, NOISE = pb.Hierarchy.balanced(3, 2), (1.0, 0.5, 0.3), 1.0
SETTINGS = 0.5, 2.5, 0.3, 0.6
_CATEGORY = np.arange(9) // 3
LASTING = SCALES[0] ** 2 + SCALES[1] ** 2 * np.equal.outer(_CATEGORY, _CATEGORY)
LASTING += SCALES[2] ** 2 * np.eye(9)


def prior() -> pb.Posterior:
    model = pb.presets.gaussian(TREE, scales=SCALES, noise=NOISE)
    return pb.compile(model, actions=TREE, period=1)


def given(posterior: pb.Posterior, settings=SETTINGS):
    """Its one component at these settings, which users cannot fix."""
    inference = inference_of(posterior)
    builder = inference.compiled.engine.builder(inference.evidence, None, False)
    return builder.build(np.array([1.0, *settings]))


def kalman_error(seed: int) -> float:
    """The largest in a mean or a variance, for a log with gaps, in its last period and later."""
    rng = np.random.default_rng(seed)
    action, period = rng.integers(8, size=300), rng.choice(rng.choice(200, 40), 300)
    reward = rng.normal(size=300)
    component, errors = given(prior().condition(action, reward, time=period)), []
    for until in period.max() + np.array([0, 1, 30]):
        mean, covariance, _ = filtered(LASTING, SETTINGS, action, period, reward, NOISE, until)
        ours = component.cumulants(np.array([until], float))
        errors += [ours[0] - mean, ours[1] - covariance.diagonal()]
    return float(np.abs(errors).max())


def _size(name: str, usual: float, cut: float):
    size = numpyro.sample(name, dist.HalfCauchy(usual))
    numpyro.factor(f"{name}_cut", -((size / cut) ** 2) / 2)
    return size * np.hypot(NOISE, SCALES[2])


def _process(name: str, periods: int, lasts, shape=()):
    gaps = np.abs(np.subtract.outer(np.arange(periods), np.arange(periods)))
    root = jnp.linalg.cholesky(jnp.exp(-gaps / lasts))
    return root @ numpyro.sample(name, dist.Normal().expand([periods, *shape]))


def by_hand(periods: int, action, period, reward):
    move, jump, wander = _size("move", 0.1, 0.7), _size("jump", 0.1, 0.7), _size("wander", 0.2, 1.2)
    lasts = numpyro.sample("lasts", dist.LogNormal(np.log(3.0), 1.2))
    eta = pb.tree_normal("theta", TREE, scale=list(SCALES)) + move * _process(
        "m", periods, lasts, [9]
    )
    level = wander * _process("slow", periods, WANDER_LASTS)
    level += jump * numpyro.sample("jumps", dist.Normal().expand([periods]))
    eta = numpyro.deterministic("eta", eta + level[:, None])
    numpyro.sample("reward", dist.Normal(eta[period, action], NOISE), obs=reward)


def nuts_errors(draws: int, periods: int = 12) -> tuple[float, float]:
    """The largest gap of a mean in sds, and of an sd as a share, over all periods and the next."""
    rng = np.random.default_rng(0)
    action, period = rng.integers(9, size=400), rng.integers(periods, size=400)
    truth = rng.normal(0, 0.6, 9) + rng.normal(0, 0.3, (periods, 9)).cumsum(axis=0)
    reward = (truth + rng.normal(0, 0.4, (periods, 1)))[period, action] + rng.normal(size=400)
    nuts = PlainNuts(
        lambda **rows: by_hand(periods + 1, **rows), ["eta"], chains=4, warm_up=500, draws=draws,
        target_accept_prob=0.9,
    )  # fmt: skip
    eta = nuts.run(action=action, period=period, reward=reward).sites["eta"]
    mean, sd = eta.mean(axis=(0, 1)), eta.std(axis=(0, 1))
    ours = prior().condition(action, reward, time=period)
    means, sds = np.swapaxes(
        [(ours.mean(time=t), ours.std(time=t)) for t in range(periods + 1)], 0, 1
    )
    return float(np.abs((means - mean) / sd).max()), float(np.abs(sds / sd - 1).max())
