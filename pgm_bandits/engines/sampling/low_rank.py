"""The default guide: a Gaussian in standard coordinates, with covariance ``Σ = diag(d²) + W Wᵀ``.

Given the inner nodes of a tree, its leaves are independent, so this family holds the posterior of
a Gaussian tree exactly once ``W`` has a column for each inner node. It is fitted by natural
gradients, which take as many steps for a leaf with a million rows as for a leaf with one.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.sampling.batches import Batches
from pgm_bandits.evidence.rows import Rows

_MIN_RANK, _MAX_RANK = 32, 128
_RATE = 0.3
_MAX_MOVE = 0.5  # of the mean or of log d in one step; standard coordinates are of order 1


class LowRankGuide:
    """Its parameters are the columns ``[mean, log d, W]``, flattened."""

    steps = 100

    def __init__(self, batches: Batches) -> None:
        program = batches.program
        self._batches, self._program = batches, program
        self._size = program.size
        inner = program.size - program.structure.n_actions
        self._rank = min(program.size, int(np.clip(inner, _MIN_RANK, _MAX_RANK)))
        self.can_hold_the_model = inner <= self._rank
        self._pairs = max(16, self._rank // 3)  # of opposite draws; fewer let noise build up in W
        self.n_parameters = self._size * (2 + self._rank)

    def start(self, rng: np.random.Generator) -> Floats:
        """At the prior's median, and narrower than it, so that early gradients are moderate."""
        low, middle, high = np.quantile(self._batches.forward(100, rng), [0.16, 0.5, 0.84], axis=0)
        spread = 0.2 * np.clip((high - low) / 2, 1e-6, 1.0)
        # W = 0 is a saddle point, but the noise of the first step leaves it.
        factor = np.zeros((self._size, self._rank))
        return np.column_stack([middle, np.log(spread), factor]).ravel()

    def _split(self, parameters: Any) -> tuple[Any, Any, Any]:
        """The mean ``(D,)``, ``d`` ``(D,)`` and ``W`` ``(D, rank)``."""
        table = parameters.reshape(self._size, -1)
        return table[:, 0], jnp.exp(table[:, 1]), table[:, 2:]

    def _noise(self, key: Any, *shape: int) -> tuple[Any, Any]:
        """Standard normal ``ε``, ``(*shape, D)``, and ``η``, ``(*shape, rank)``."""
        noise = jax.random.normal(key, (*shape, self._size + self._rank))
        return noise[..., : self._size], noise[..., self._size :]

    def draw(self, seed: Any, parameters: Any) -> Any:
        mean, d, factor = self._split(parameters)
        own, shared = self._noise(jax.random.key(seed))
        return mean + d * own + factor @ shared

    def log_weight(self, seed: Any, given: tuple[Any, Rows | None]) -> Any:
        """``log p(z, rows) - log q(z)`` at one draw, given the parameters and the rows."""
        (mean, d, factor), z = self._split(given[0]), self.draw(seed, given[0])
        return (
            self._program.log_joint(z, given[1]) - self._density((z - mean)[None], d, factor)[1][0]
        )

    def _density(self, x: Any, d: Any, factor: Any) -> tuple[Any, Any]:
        """``Σ⁻¹ x`` and ``log q`` for ``(n, D)`` deviations, by Woodbury's identity."""
        scaled = factor / d[:, None]
        root = jnp.linalg.cholesky(jnp.eye(self._rank) + scaled.T @ scaled)
        solved = jax.scipy.linalg.cho_solve((root, True), (x / d @ scaled).T)
        pull = (x / d - (scaled @ solved).T) / d
        log_det = jnp.log(d).sum() + jnp.log(jnp.diag(root)).sum()
        return pull, -0.5 * (x * pull).sum(axis=1) - log_det - 0.5 * self._size * np.log(2 * np.pi)

    def improve(self, parameters: Any, rows: Rows | None, seed: Any, pace: Any) -> tuple[Any, Any]:
        def step(carry: tuple[Any, Any], key: Any) -> tuple[Any, Any]:
            parameters, total = carry
            parameters, elbo = self._step(parameters, rows, key, _RATE * pace)
            return (parameters, total + parameters), elbo

        keys = jax.random.split(jax.random.key(seed), self.steps)
        (last, total), elbos = jax.lax.scan(step, (parameters, jnp.zeros_like(parameters)), keys)
        # Once the steps are small, their average is far less noisy than the last of them.
        return jnp.where(pace < 0.5, total / self.steps, last), elbos

    def _step(self, parameters: Any, rows: Rows | None, key: Any, rate: Any) -> tuple[Any, Any]:
        """With ``z = mean + d ε + W η`` and ``h = ∇ log p(z) - ∇ log q(z)``, move along

            Δ mean = Σ E[h],    Δ log d = d E[h ε],    Δ W = Σ E[h ηᵀ].

        ``h`` vanishes where the guide is right, and the noise of the steps vanishes with it.
        """
        mean, d, factor = self._split(parameters)
        pairs = self._pairs
        own, shared = self._noise(key, pairs)
        x = d * own + shared @ factor.T  # (pairs, D)
        log_joint = jax.value_and_grad(lambda z: self._program.log_joint(z, rows))
        log_p, gradient = jax.vmap(log_joint)(mean + jnp.concatenate([x, -x]))

        pull, log_q = self._density(x, d, factor)

        def times_covariance(a: Any) -> Any:
            return a * d**2 + a @ factor @ factor.T

        # The part of h that is odd in x measures the error in Σ; the even part, that in the mean.
        odd = (gradient[:pairs] - gradient[pairs:]) / 2 + pull
        natural = times_covariance(odd)
        # The largest relative error in curvature, roughly. Steps above its inverse would overshoot.
        stiffness = jnp.sqrt(jnp.linalg.norm(odd @ natural.T) / pairs)
        cautious = rate / jnp.maximum(1.0, stiffness)
        shift = cautious * times_covariance(gradient.mean(axis=0))
        change = jnp.column_stack(
            [
                shift / jnp.maximum(1.0, jnp.abs(shift).max() / _MAX_MOVE),
                jnp.clip(cautious * d * (odd * own).mean(axis=0), -_MAX_MOVE, _MAX_MOVE),
                cautious * natural.T @ shared / pairs,
            ]
        ).ravel()
        elbo = log_p.mean() - log_q.mean()
        is_sound = jnp.isfinite(change).all() & jnp.isfinite(elbo)
        return jnp.where(is_sound, parameters + change, parameters), elbo
