"""NumPyro's NUTS transition under a driver that compiles once for each shape of data.

The data, the metric, the number of steps and whether to adapt are all arguments of one jitted
function. Warm-up is steered from Python, so a long fit shows progress and can be interrupted.
"""

import time
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer import hmc_util

from pgm_bandits.base.arrays import Arrays, Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.float64 import float64
from pgm_bandits.base.progress import steps
from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.engines.sampling.convergence import diagnose
from pgm_bandits.engines.sampling.metric import (
    LARGE,
    Metric,
    diagonal_metric,
    fit_metric,
    probe_metric,
)

LogDensity = Callable[[Any, Any], Any]

SHORTER = "A smaller draws=, or a model that is Gaussian given its scales, would make it short."
MIN_DRAWS = 10  # per chain; fewer cannot be diagnosed
_BLOCK, _BLOCK_VALUES = 50, 100_000  # the most transitions, and numbers, in one jitted call
_MAX_DEPTH = 10
# Transitions and tree depth between estimates of the metric. Under the early, poor metrics a deep
# tree costs much and teaches little.
_COLD_WINDOWS = ((15, 5), (15, 6), (20, 7), (30, 8), (50, 9), (100, _MAX_DEPTH))
_TUNING = 40  # transitions that adapt only the step size
_PROBES = 200  # earlier draws from which a warm run takes its metric
_ACCEPT, _CAREFUL_ACCEPT = 0.85, 0.98
_UNKNOWN = 1e300  # the potential energy of a point that has not been evaluated
_STATS = ("lp", "energy", "diverging", "acceptance_rate", "n_steps", "step_size")


class Sampled(NamedTuple):
    """The kept transitions of all chains."""

    draws: Floats  # (chains, draws, D)
    stats: Arrays  # each (chains, draws), under ArviZ's names
    diagnostics: Diagnostics


class _Point(NamedTuple):
    """A position in whitened coordinates, with its potential energy and that one's gradient."""

    position: Any
    energy: Any
    gradient: Any


class Nuts:
    """A sampler for ``log_density(u, data)``, a JAX function of ``(D,)`` values and a pytree."""

    def __init__(self, log_density: LogDensity) -> None:
        self._advance = jax.jit(partial(_advance, log_density))

    def run(
        self,
        data: Any,
        start: Floats,
        *,
        seed: int,
        chains: int,
        draws: int,
        warm: bool = False,
        brief: bool = False,
        max_depth: int = _MAX_DEPTH,
        description: str = "NUTS",
        report: Callable[[int], None] | None = None,
    ) -> Sampled:
        """Take ``draws`` draws in each chain, after warming up.

        ``start``, ``(S, D)``, holds candidate starting points, such as draws from the prior. If
        ``warm``, they are draws from a posterior close to this one, which also give the metric,
        and only the step size is adapted. Nothing else survives from one run to the next.

        A ``brief`` run, which every warm one is, is short on purpose and reports only grave
        trouble. Any other run that mixes but diverges is repeated once with smaller steps.
        ``report`` counts the transitions, if the run is part of a longer fit.
        """
        draws, brief = max(draws, MIN_DRAWS), brief or warm
        total = transitions(chains, draws, warm)
        with float64(), steps(description, total, None, SHORTER) as own_report:
            advance = partial(self._advance, jax.device_put(data))
            team = [
                _Chain(advance, start, stream, max_depth, report or own_report)
                for stream in np.random.default_rng(seed).spawn(chains)
            ]
            metric = team[0].metric_near(start) if warm else None
            for chain in team:
                chain.begin(start, metric)
                if not warm:
                    chain.warm_up()
            run = _collect(team, draws, _ACCEPT, brief)
            can_be_helped = not brief and run.diagnostics.figures["r_hat"] < 1.5
            if run.stats["diverging"].any() and can_be_helped:
                run = _collect(team, draws, _CAREFUL_ACCEPT, brief)
        return run


def transitions(chains: int, draws: int, warm: bool = False) -> int:
    """How many a run makes, with those that it does not keep."""
    warm_up = _TUNING + (0 if warm else sum(length for length, _ in _COLD_WINDOWS))
    return chains * (warm_up + draws)


def _collect(team: list["_Chain"], draws: int, target_accept: float, brief: bool) -> Sampled:
    """Tune each chain's step size for ``target_accept``, then keep its next ``draws`` points."""
    positions, figures = [], []
    for chain in team:
        chain.move(_TUNING, target_accept)
        position, _, figure = chain.move(draws)
        positions.append(position)
        figures.append(figure)
    stats: Arrays = dict(zip(_STATS, np.moveaxis(np.stack(figures), 2, 0), strict=True))
    stats["diverging"] = stats["diverging"].astype(bool)
    stats["n_steps"] = stats["n_steps"].astype(np.int64)
    kept = np.stack(positions)
    return Sampled(kept, stats, diagnose(kept, stats, brief=brief))


class _Chain:
    """One chain on one set of data."""

    def __init__(
        self,
        advance: Callable[..., Any],
        start: Floats,
        rng: np.random.Generator,
        max_depth: int,
        report: Callable[[int], Any],
    ) -> None:
        self._advance, self._max_depth, self._report = advance, max_depth, report
        # Apart, so that the draws do not depend on how the transitions are cut into blocks.
        self._rng, self._momenta, self._keys = rng.spawn(3)
        self._size = start.shape[1]
        self._room = int(np.clip(_BLOCK_VALUES // self._size, 5, _BLOCK))
        self._block = 5
        with np.errstate(invalid="ignore"):
            spread = np.subtract(*np.quantile(start[:_PROBES], [0.84, 0.16], axis=0)) / 2
        self._metric = diagonal_metric(np.where(np.isfinite(spread) & (spread > 0), spread, 1.0))
        self._step = self._size**-0.25

    def metric_near(self, draws: Floats) -> Metric:
        """The metric that the present density has around ``draws``."""
        spaced = draws[:: -(-len(draws) // _PROBES)]
        points = [point for point in map(self._evaluate, spaced) if point is not None]
        if not points:
            return self._metric
        positions, _, gradients = map(np.array, zip(*points, strict=True))
        metric = self._metric
        return self._new_metric(metric.colour(positions), metric.colour_gradient(gradients))

    def _new_metric(self, positions: Floats, gradients: Floats) -> Metric:
        if self._size <= LARGE:
            return fit_metric(positions, gradients, self._metric)

        def gradient_at(u: Floats) -> Floats:
            point = self._evaluate(u)
            return u * np.nan if point is None else self._metric.colour_gradient(point.gradient)

        return probe_metric(positions, gradients, self._metric, gradient_at)

    def begin(self, start: Floats, metric: Metric | None) -> None:
        """Start at the likeliest of a few candidates, taken at random."""
        self._metric = metric or self._metric
        points = []
        for index in self._rng.permutation(len(start)):
            if (point := self._evaluate(start[index])) is not None:
                points.append(point)
            if len(points) == 8:
                break
        if not points:
            raise FitError(
                "The log density or its gradient is not finite at any starting point. Check that "
                "the model can produce these rewards, and that its priors are not absurdly wide."
            )
        self._point = min(points, key=lambda point: float(point.energy))

    def warm_up(self) -> None:
        """Estimate the metric afresh from the last three quarters of each of the windows."""
        for length, depth in _COLD_WINDOWS:
            positions, gradients, _ = self.move(length, 0.8, depth)
            settled = slice(length // 4, None)
            old, new = self._metric, self._new_metric(positions[settled], gradients[settled])
            self._metric = new
            if (point := self._evaluate(positions[-1])) is None:  # rounded over a boundary
                self._metric = old
            elif new is not old:
                self._point, self._step = point, self._size**-0.25

    def move(
        self, count: int, target_accept: float = 0.0, depth: int = _MAX_DEPTH
    ) -> tuple[Floats, Floats, Floats]:
        """Positions and gradients, each ``(count, D)``, and a row of `_STATS` for each.

        A ``target_accept`` adapts the step size. Blocks are sized to take about half a second.
        """
        tuner, depth = _new_tuner(np.log(self._step)), min(depth, self._max_depth)
        parts, done = [], 0
        while done < count:
            n, began = min(self._block, count - done), time.monotonic()
            momenta, keys = self._blanks()
            momenta[:n] = self._momenta.standard_normal((n, self._size))
            keys[:n] = self._keys.integers(2**32, size=(n, 2), dtype=np.uint32)
            self._point, tuner, *record = self._advance(
                self._metric, self._point, tuner, momenta, keys, n, depth, float(target_accept)
            )
            parts.append([np.asarray(column)[:n] for column in record])
            self._block = int(np.clip(0.5 * n / (time.monotonic() - began + 1e-9), 1, self._room))
            done += n
            self._report(n)
        if target_accept:
            self._step = float(np.exp(tuner[1]))
        positions, gradients, stats = map(np.concatenate, zip(*parts, strict=True))
        return self._metric.colour(positions), self._metric.colour_gradient(gradients), stats

    def _blanks(self) -> tuple[Floats, Any]:
        """Room for a block's momenta and keys, whose shapes never change."""
        return np.zeros((self._room, self._size)), np.zeros((self._room, 2), np.uint32)

    def _evaluate(self, u: Floats) -> _Point | None:
        """The point at ``u``, if the density and its gradient are finite there.

        A leapfrog step of length zero away from an enormous energy is always accepted. Evaluating
        that way spares a second compilation of the gradient.
        """
        if not np.isfinite(u).all():
            return None
        unknown = _Point(self._metric.whiten(u), np.float64(_UNKNOWN), np.zeros(self._size))
        still, keys = self._blanks()
        found = self._advance(self._metric, unknown, _new_tuner(-np.inf), still, keys, 1, 1, 0.0)[0]
        point = _Point(*map(np.asarray, found))
        return point if abs(point.energy) < _UNKNOWN and np.isfinite(point.gradient).all() else None


def _new_tuner(log_step: float) -> Floats:
    """The state of `hmc_util.dual_averaging`: value, its average, mean gradient, count, centre."""
    return np.array([log_step, log_step, 0.0, 0.0, log_step])


def _advance(
    log_density: LogDensity,
    data: Any,
    metric: Metric,
    point: _Point,
    tuner: Any,
    momenta: Any,
    keys: Any,
    count: Any,
    depth: Any,
    target_accept: Any,
) -> tuple[Any, ...]:
    """Make ``count`` transitions, and record them in the first rows of fixed-size arrays.

    The chain moves in whitened coordinates ``v``, under ``H = -log p(colour(v)) + ½ |momentum|²``.
    ``momenta`` is ``(room, D)`` and ``keys`` is ``(room, 2)``. Returns the last point, the
    tuner, and the positions, gradients and statistics.
    """

    def kinetic(_: Any, momentum: Any) -> Any:
        return 0.5 * jnp.sum(momentum**2)

    _, leapfrog = hmc_util.velocity_verlet(lambda v: -log_density(metric.colour(v), data), kinetic)
    _, tune = hmc_util.dual_averaging()
    unit_mass = jnp.ones_like(point.position)

    def transition(i: Any, carry: tuple[Any, ...]) -> tuple[Any, ...]:
        point, tuner, positions, gradients, stats = carry
        step = jnp.exp(tuner[0])
        state = hmc_util.IntegratorState(point.position, momenta[i], point.energy, point.gradient)
        key = jax.random.wrap_key_data(keys[i], impl="threefry2x32")
        tree = hmc_util.build_tree(
            leapfrog, kinetic, state, unit_mass, step, key, max_tree_depth=(depth, _MAX_DEPTH)
        )
        point = _Point(tree.z_proposal, tree.z_proposal_pe, tree.z_proposal_grad)
        accept = tree.sum_accept_probs / tree.num_proposals
        tuned = jnp.stack(tune(target_accept - accept, tuple(tuner)))
        row = [-point.energy, tree.z_proposal_energy, tree.diverging, accept, tree.num_proposals]
        return (
            point,
            jnp.where(target_accept > 0, tuned, tuner),
            positions.at[i].set(point.position),
            gradients.at[i].set(point.gradient),
            stats.at[i].set(jnp.array([*row, step])),
        )

    empty = jnp.zeros_like(momenta)
    stats = jnp.zeros((len(momenta), len(_STATS)))
    return jax.lax.fori_loop(0, count, transition, (point, tuner, empty, empty, stats))
