"""Markov chains over the scales, run for a finished fit, a running one, or one more draw."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.progress import Advance, steps
from pgm_bandits.engines.mixtures.mixture import KEPT_DRAWS, Mixture
from pgm_bandits.engines.mixtures.walkers import Likelihood, Reference, Walkers
from pgm_bandits.engines.protocol import Diagnostics

if TYPE_CHECKING:
    from pgm_bandits.engines.mixtures.engine import MixtureEngine

Sweep = Callable[[], object]

NO_LIKELIHOOD = (
    "The rewards have no finite likelihood at any value of the scales that was tried; "
    'give the scales priors that suit the data, or compile with method="nuts"'
)
RUNNING_SWEEPS = 16  # of a refit
_FEW_CHAINS, _MANY_CHAINS = 4, 16  # many share the cost of Python, where a sweep is cheap
_CHEAP, _QUICK = 2.5e5, 3e8  # work: of a sweep, and of a rough fit
_MOST_DRAWS, _FEWEST_DRAWS, _BUDGET = 4_000, 600, 4e9  # the last is the work that buys draws
_ENOUGH, _PATIENCE = 250, 3e10  # effective draws, and the work that may go into reaching them
_PRIOR_SHARE = 0.2  # of those, since few read more of a prior than one draw
_SETTLING, _TUNING = 12, 16  # sweeps
_OFTEN = 0.5  # a share of leaps that are taken, above which slicing adds little
_FEW_SHARED = 6  # but among more, leaps stick when one scale strays
_KEPT_VALUES = 2**24
_WATCHED = 16  # local scales
_REMEDY = "A smaller draws=, or Gaussian tails, would make it short."


def finished(
    engine: "MixtureEngine", likelihood: Likelihood | None, size: int, rng: np.random.Generator
) -> Mixture:
    """``size`` draws from new chains. If that is 0, as many as are cheap, or are needed."""
    law = engine.scales.parts
    start = np.zeros((_MANY_CHAINS, len(law.places)))
    start[:, law.places[: law.n_local]] = rng.normal(0.0, 0.5, (_MANY_CHAINS, law.n_local))
    work = Walkers(engine, likelihood, start[:1], rng).work
    n_chains = _MANY_CHAINS if work < _CHEAP and (size or _MOST_DRAWS) > 2000 else _FEW_CHAINS
    walkers = Walkers(engine, likelihood, start[:n_chains], rng)
    share = 1.0 if likelihood else _PRIOR_SHARE
    draws = size or int(np.clip(share * _BUDGET / work, share * _FEWEST_DRAWS, _MOST_DRAWS))
    length = -(-draws // n_chains)
    total = 2 * _SETTLING + _TUNING + length
    work = n_chains * work + walkers.overhead
    with steps("MCMC", total, work, _REMEDY) as advance:
        sweep, thinning = _warm_up(walkers, advance), 1
        while True:
            mixture = _collect(walkers, sweep, length, thinning, advance)
            sweep, thinning = partial(walkers.sweep, leaps=True), 3 * thinning
            figures = mixture.diagnostics.figures
            is_enough = figures["ess"] >= min(_ENOUGH, draws / 5) and figures["r_hat"] <= 1.05
            if size or is_enough or thinning * length * work > share * _PATIENCE:
                return mixture


def running(
    engine: "MixtureEngine", likelihood: Likelihood, previous: Mixture, rng: np.random.Generator
) -> Mixture:
    """One chain goes on from the ``previous`` fit, once it has found where the scales now lie."""
    walkers = Walkers(engine, likelihood, previous.u[previous.weight.argmax()][None], rng)
    walkers.aim(jump=True)
    _require_finite(walkers)
    x = _record(walkers, RUNNING_SWEEPS)[0][:, 0]
    chain = walkers.reference._asdict() | {
        "shared": x[RUNNING_SWEEPS // 4 :, : len(walkers.shared)]
    }
    diagnostics = Diagnostics({"sweeps": RUNNING_SWEEPS})
    return Mixture(walkers.u(), np.ones(1), diagnostics, work=_refit_work(walkers), chain=chain)


def advanced(
    engine: "MixtureEngine", likelihood: Likelihood | None, mixture: Mixture,
    rng: np.random.Generator,
) -> Mixture:  # fmt: skip
    """A player's chain, one sweep on."""
    walkers, chain = Walkers(engine, likelihood, mixture.u, rng), mixture.chain
    walkers.reference = Reference(chain["centre"], chain["root"])
    walkers.sweep()
    shared = np.concatenate([chain["shared"][1 - KEPT_DRAWS :], walkers.shared.T])
    return replace(mixture, u=walkers.u(), chain=chain | {"shared": shared})


def continued(
    engine: "MixtureEngine", likelihood: Likelihood | None, mixture: Mixture,
    rng: np.random.Generator,
) -> Mixture:  # fmt: skip
    """As many more draws of a player's chain as are quick, since its one would be a poor fit."""
    walkers, draws = Walkers(engine, likelihood, mixture.u, rng), []
    walkers.reference = Reference(mixture.chain["centre"], mixture.chain["root"])
    for _ in range(int(np.clip(_QUICK / (walkers.work + walkers.overhead), 4, KEPT_DRAWS))):
        walkers.sweep()
        draws.append(walkers.u()[0])
    return replace(mixture, u=np.array(draws), weight=np.full(len(draws), 1 / len(draws)))


def _warm_up(walkers: Walkers, advance: Advance) -> Sweep:
    """Laplace's approximation finds the shared scales, and the chains' own spread refines it."""
    for _ in range(2):
        walkers.aim(jump=True)
        _require_finite(walkers)
        x = _record(walkers, _SETTLING, advance)[0]
    _retune(walkers, x[_SETTLING // 4 :])
    x, leapt = _record(walkers, _TUNING, advance, slices=False, leaps=True)
    _retune(walkers, x)
    return partial(
        walkers.sweep,
        slices=leapt < _OFTEN or len(walkers.x) > _FEW_SHARED,
        leaps=leapt > _OFTEN / 3,
    )


def _record(
    walkers: Walkers, length: int, advance: Advance = lambda _: None, **moves: bool
) -> tuple[Floats, float]:
    """Each chain's ``x`` after each of so many sweeps, ``(length, C, D)``; how often it leapt."""
    x, leapt = np.empty((length, *walkers.x.T.shape)), 0.0
    for each in x:
        leapt += walkers.sweep(**moves) / length
        each[:] = walkers.x.T
        advance(1)
    return x, leapt


def _retune(walkers: Walkers, x: Floats) -> None:
    """Move the reference to these draws' moments, as far as their number deserves."""
    n, (centre, root) = x.shape[0] * x.shape[1], walkers.reference
    x, trust = x.reshape(n, -1), n / (n + 2 * len(centre) ** 2)
    gap = x - x.mean(axis=0)
    covariance = trust * gap.T @ gap / n + (1 - trust) * root @ root.T
    walkers.reference = Reference(x.mean(axis=0), np.linalg.cholesky(covariance))


def _collect(
    walkers: Walkers, sweep: Sweep, length: int, thinning: int, advance: Advance
) -> Mixture:
    """``length`` draws from each chain, of which as many are kept whole as fit in memory."""
    from pgm_bandits.engines.sampling.convergence import diagnose  # which imports SciPy

    (n_local, n_chains), n_shared = walkers.v.shape, len(walkers.shared)
    stride = min(-(-length * n_chains * (n_local + n_shared) // _KEPT_VALUES), length // 4 or 1)
    u = np.empty((n_chains, len(range(0, length, stride)), n_local + n_shared))
    # The local scales that lie furthest out are outliers', which are the slowest to mix.
    centres = walkers.v.mean(axis=1)
    watched = np.argsort(-np.abs(centres - centres.sum() / max(n_local, 1)))[:_WATCHED]
    seen = np.empty((n_chains, length, len(walkers.x) + len(watched)))
    for i in range(length):
        for _ in range(thinning):
            sweep()
            advance(1)
        seen[:, i] = np.vstack([walkers.x, walkers.v[watched]]).T
        if i % stride == 0:
            u[:, i // stride] = walkers.u()
    _retune(walkers, seen[..., : len(walkers.x)])
    found = diagnose(seen, {})
    chain: Arrays = walkers.reference._asdict()
    chain["shared"] = seen[..., :n_shared].swapaxes(0, 1).reshape(n_chains * length, n_shared)
    return Mixture(
        u := u.reshape(-1, u.shape[2]),
        np.full(len(u), 1 / len(u)),
        Diagnostics({"chains": n_chains} | found.figures, found.problems),
        stats={"sweep": np.tile(np.arange(0, length, stride) * thinning, (n_chains, 1))},
        work=_refit_work(walkers),
        chain=chain,
    )


def _refit_work(walkers: Walkers) -> float:
    return RUNNING_SWEEPS * (walkers.work + walkers.overhead)


def _require_finite(walkers: Walkers) -> None:
    if not np.isfinite(walkers.log_density).any():
        raise FitError(NO_LIKELIHOOD)
