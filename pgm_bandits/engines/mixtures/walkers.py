"""One sweep of the Markov chain over the scales, for ``C`` chains side by side.

1. Move the shared scales with the Gaussian part integrated out, since given it they would crawl.
2. Draw the Gaussian part exactly, given all the scales.
3. Draw each local scale given that, as ``local.py`` does.

Step 1 leans on a Student-t *reference*, which may make it slow, but never wrong. A *slice* along an
ellipse always moves, and needs no gradient and no step size. A *leap* to a new draw of the
reference mixes about twice as fast, where the reference is good enough for most to be taken.

Local scales whose law reads a shared one pin that down, as ``HalfCauchy(τ)`` pins ``τ``. So step 1
also shifts and stretches each such block: its point ``x`` holds the shared scales, and then each
block's mean and log spread.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.jit import kernel, plain
from pgm_bandits.engines.mixtures.peak import find_peak
from pgm_bandits.gaussian.protocol import Batch, Potentials, Solver
from pgm_bandits.gaussian.scalar.batch import ScalarBatch
from pgm_bandits.modelling.structure import GaussianTree

if TYPE_CHECKING:
    from pgm_bandits.engines.mixtures.engine import MixtureEngine

_DF = 5.0  # of the reference
_SCALES_PER_STEP = 5  # a sweep takes one more step on the shared scales for each so many
_MOST_SHRINKS, _TRIES = 30, 3
_CALL_WORK = 40_000.0
_FEWEST_STRETCHED = 8  # local scales in a block


class Likelihood(ABC):
    """The rewards, as a function of the scales' factors, ``(S, J)``."""

    batch: Batch
    work: float  # of one log evidence
    saving = 1.0  # how many times less that takes on average, where a shortcut serves most
    sweep_work: tuple[float, float]  # in a chain: of `settle`, and of one log evidence
    # Where the noise has local scales: each row's weight, and the kind of its noise.
    noises: tuple[Floats, Ints] = np.empty(0), np.empty(0, np.int32)

    @abstractmethod
    def log_evidences(self, factors: Floats, chains: Ints | None = None) -> Floats:
        """``(S,)``. Within a sweep, ``chains`` says whose each value is."""

    def settle(self, factors: Callable[[], Floats]) -> None:  # noqa: B027
        """A sweep begins, with each chain at its row of ``factors()``."""

    @abstractmethod
    def draws(self, factors: Floats, rng: np.random.Generator) -> tuple[Ints, Floats]:
        """The columns that matter, and their squares under each chain's new draw, ``(m, C)``.

        With `noises`, a row follows for each: the sum of its rewards' squared errors, in sds.
        """


def drawn(
    solver: Solver, batch: Batch, factors: Floats, rows: Potentials, noise_kind: Ints,
    rng: np.random.Generator,
) -> tuple[Ints, Floats, Floats]:  # fmt: skip
    """`ScalarBatch.draws`, by any solver."""
    if isinstance(batch, ScalarBatch):
        return batch.draws(factors, *rows[2:], noise_kind, rng.integers(2**63, dtype=np.uint64))
    eps, eta = [], []
    for each in factors:
        scaled = rows._replace(precision=rows.precision / each[noise_kind] ** 2)
        gaussian = solver.gaussian(each, scaled, batch)
        eps.append(gaussian.columns(draw := gaussian.sample(1, rng), rng)[0])
        eta.append(gaussian.row_values(draw, *rows[:2])[0])
    return np.arange(len(eps[0])), np.transpose(eps), np.transpose(eta)


class Reference(NamedTuple):
    """Where ``x`` lies: about ``centre + root z``, for standard normal ``z``."""

    centre: Floats
    root: Floats


class Walkers:
    """Chains that start at ``u``, ``(C, H)``. Without a ``likelihood`` they sample the prior."""

    def __init__(
        self, engine: "MixtureEngine", likelihood: Likelihood | None, u: Floats,
        rng: np.random.Generator,
    ) -> None:  # fmt: skip
        self._engine, self._likelihood, self._rng = engine, likelihood, rng
        self._law = law = engine.scales.parts
        self.v, shared = np.split(u.T[law.places], [law.n_local])
        self._n_shared, self._scale, self._chains = len(shared), self.v.copy(), np.arange(len(u))
        for block in law.blocks:
            rows = slice(block.start, block.stop)
            self._scale[rows] = block.evaluate(shared, self.v[rows])[1]
        self._coupled = [block for block in law.blocks if block.is_coupled]
        self._stretched = [x for x in self._coupled if x.stop - x.start >= _FEWEST_STRETCHED]
        self.x = np.vstack([shared, np.empty((2 * len(self._stretched), len(u)))])
        self._steps = -(-len(self.x) // _SCALES_PER_STEP)
        self.reference = Reference(np.zeros(len(self.x)), np.eye(len(self.x)))
        self._owners: Ints | None = None

        # A sweep's work for each chain, and that of the Python which all chains share.
        evaluations, local = 1 + 3 * self._steps, engine.local_sampler
        once, evaluation = likelihood.sweep_work if likelihood else (0.0, 0.0)
        evaluation += 3.0 * len(law.source) + sum(20.0 * (x.stop - x.start) for x in self._coupled)
        self.work = once + evaluations * evaluation + local.work
        self.overhead = _CALL_WORK * (local.calls + evaluations * (2 + len(self._coupled)))
        if likelihood and law.n_local:
            is_quick = isinstance(likelihood.batch, ScalarBatch)
            self.work += 10 * likelihood.batch.work if is_quick else 3 * engine.solver.work
        self._summarise()

    @property
    def shared(self) -> Floats:
        return self.x[: self._n_shared]

    def u(self) -> Floats:
        """Each chain's scales, ``(C, H)``."""
        u = np.empty((len(self._law.places), len(self._chains)))
        u[self._law.places] = np.concatenate([self.v, self.shared])
        return u.T

    @np.errstate(all="ignore")  # a proposal may lie anywhere
    def sweep(self, slices: bool = True, leaps: bool = False) -> float:
        """Returns the share of the chains that leapt."""
        if self._likelihood:
            self._likelihood.settle(self._factors)
        if leaps and len(self.x):
            before = self.x
            self._move(self._leap())
            share = (self.x != before).any(axis=0).mean()
        else:
            self.log_density, share = self._density(self.x, self._chains), 0.0
        for _ in range(self._steps * slices):
            self._move(self._slice())
        if self._law.n_local:
            count, squares = self._squares()
            squares *= self._scale**2
            self._engine.local_sampler.move(
                self.shared, self.v, self._scale, count, squares, self._rng
            )
            self._summarise()
        return float(share)

    def _factors(self) -> Floats:
        """Each chain's, ``(C, J)``."""
        return self._law.joined(self._law.shared.evaluate(self.shared.T)[1].T, self._scale).T

    @np.errstate(all="ignore")
    def aim(self, jump: bool) -> None:
        """Take as the reference Laplace's approximation, given the first chain's local scales."""
        start = np.median(self.x, axis=1)
        if len(start) and (peak := find_peak(self._first_density, start)):
            root = np.linalg.cholesky(np.linalg.inv(peak.precision))
            self.reference = Reference(peak.u, root)
            if jump:
                self._move(peak.u[:, None] + root @ self._rng.standard_normal(self.x.shape) / 2)
        self.log_density = self._density(self.x, self._chains, False)

    def _first_density(self, x: Floats) -> Floats:
        step = max(1, int(1e7 / self.work))
        parts = np.split(x, range(step, len(x), step))
        return np.concatenate(
            [self._density(part.T, np.zeros(len(part), int), False) for part in parts]
        )

    def _summarise(self) -> None:
        """Bring ``x`` up to date with the local scales."""
        for i, block in enumerate(self._stretched):
            v, row = self.v[block.start : block.stop], self._n_shared + 2 * i
            self.x[row], self.x[row + 1] = v.mean(axis=0), np.log(v.std(axis=0))

    def _coupled_at(self, x: Floats, chains: Ints) -> list[tuple[slice, Floats, Floats, Floats]]:
        """For each coupled block: its rows, its ``v`` and ``λ`` at ``x``, and their log density."""
        found = []
        for block in self._coupled:
            v, log_jacobian = self.v[rows := slice(block.start, block.stop), chains], 0.0
            if block in self._stretched:
                row = self._n_shared + 2 * self._stretched.index(block)
                v = x[row] + (v - self.x[row, chains]) * np.exp(
                    x[row + 1] - self.x[row + 1, chains]
                )
                log_jacobian = (len(v) - 1) * x[row + 1]
            log_prior, scale = block.evaluate(x[: self._n_shared], v)
            found.append((rows, v, scale, log_prior.sum(axis=0) + log_jacobian))
        return found

    def _move(self, x: Floats) -> None:
        for rows, v, scale, _ in self._coupled_at(x, self._chains):
            self.v[rows], self._scale[rows] = v, scale
        self.x = x

    def _density(self, x: Floats, chains: Ints, in_sweep: bool = True) -> Floats:
        """The log density of ``(D, S)`` points, given the rest of these chains' local scales."""
        total, shared = self._law.shared.evaluate(x[: self._n_shared].T)
        scale = self._scale.take(chains, axis=1)
        for rows, _, theirs, log_prior in self._coupled_at(x, chains):
            scale[rows], total = theirs, total + log_prior
        is_fine = np.isfinite(total) & (np.abs(shared) < 1e100).all(axis=1)
        if self._likelihood and is_fine.any():
            fine = slice(None) if is_fine.all() else is_fine
            factors = self._law.joined(shared.T, scale).T
            whose = chains[fine] if in_sweep else None
            total[fine] += self._likelihood.log_evidences(factors[fine], whose)
        return np.where(is_fine & np.isfinite(total), total, -np.inf)

    def _leap(self) -> Floats:
        """Each chain's next ``x``: one of several new draws of the reference, or its present one.

        It picks a new one by its importance weight, and accepts as in multiple-try Metropolis.
        """
        (centre, root), rng, (size, n) = self.reference, self._rng, self.x.shape
        z = rng.standard_normal((size, _TRIES * n)) * np.sqrt(_DF / rng.chisquare(_DF, _TRIES * n))
        z = np.hstack([np.linalg.solve(root, self.x - centre[:, None]), z])
        x = np.hstack([self.x, centre[:, None] + root @ z[:, n:]])
        density = self._density(x, np.tile(self._chains, 1 + _TRIES))
        weight = (density - _log_reference(z)).reshape(-1, n)
        weight = np.exp(weight - weight.max(axis=0))
        pick = 1 + (weight[1:] / rng.standard_exponential((_TRIES, n))).argmax(axis=0)
        rest = weight.sum(axis=0) - weight[pick, self._chains]
        pick = n * pick * (rng.random(n) * rest < weight[1:].sum(axis=0)) + self._chains
        self.log_density = density[pick]
        return x[:, pick]

    def _slice(self) -> Floats:
        """Each chain's next ``x``, on an ellipse through its present one."""
        (centre, root), rng, (size, n), found = (
            self.reference,
            self._rng,
            self.x.shape,
            self.x.copy(),
        )
        here = np.linalg.solve(root, self.x - centre[:, None])
        # Given its own scale, which is drawn here, the reference is Gaussian.
        width = np.sqrt((_DF + (here * here).sum(axis=0)) / rng.chisquare(_DF + size, n))
        other = width * rng.standard_normal((size, n))
        level = self.log_density - _log_reference(here) - rng.standard_exponential(n)
        angle: Any = rng.uniform(0, 2 * np.pi, n)
        low, high, waiting = angle - 2 * np.pi, angle, self._chains
        for _ in range(_MOST_SHRINKS):
            z = here[:, waiting] * np.cos(angle) + other[:, waiting] * np.sin(angle)
            density = self._density(x := centre[:, None] + root @ z, waiting)
            is_inside = density - _log_reference(z) > level[waiting]
            taken, left = waiting[is_inside], ~is_inside
            found[:, taken], self.log_density[taken] = x[:, is_inside], density[is_inside]
            if not len(waiting := waiting[left]):
                break
            low, high = (
                np.where(angle < 0, angle, low)[left],
                np.where(angle < 0, high, angle)[left],
            )
            angle = low + (high - low) * rng.random(len(waiting))
        return found

    def _squares(self) -> tuple[Floats, Floats]:
        """How many values each local scale multiplies, and their squares in sds, in a new draw."""
        law, likelihood = self._law, self._likelihood
        if likelihood is None:
            return np.zeros(law.n_local), np.zeros(self.v.shape)
        columns, squares = likelihood.draws(self._factors(), self._rng)
        if self._owners is None:
            weight, noise_kind = likelihood.noises
            kinds = np.append(self._column_kinds()[columns], noise_kind).clip(max=len(law.source))
            self._owners = np.append(law.source, law.n_local)[kinds]  # the last stands for none
            weight = np.append(np.ones(len(columns)), weight)
            self._count = np.bincount(self._owners, weight, law.n_local + 1)[:-1].astype(float)
        return self._count, _sums(self._owners, plain(squares), law.n_local + 1)[:-1]

    def _column_kinds(self) -> Ints:
        """For each column the first of its factors, which is a local one if any is."""
        latent = self._engine.latent
        kind = np.where(latent.loading != 0, latent.kind, len(self._law.source))
        if isinstance(latent, GaussianTree):
            return kind.min(axis=1)
        first = np.full(latent.n_columns, len(self._law.source))
        np.minimum.at(first, latent.column, kind)
        return first


def _log_reference(z: Floats) -> Floats:
    """Up to a constant, at ``(D, S)`` standardised points."""
    return -(_DF + len(z)) / 2 * np.log1p((z * z).sum(axis=0) / _DF)


@kernel
def _sums(owners: Ints, values: Floats, size: int) -> Floats:
    """The sums of ``(m, C)`` values by their rows' owners, ``(size, C)``."""
    sums = np.zeros((size, values.shape[1]))
    for i, owner in enumerate(owners):
        for s in range(values.shape[1]):
            sums[owner, s] += values[i, s]
    return sums
