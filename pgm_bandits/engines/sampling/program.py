"""The user's model as pure JAX functions of the vector in `latents`.

The model is traced with a single row. The contract makes rows independent, so mapping over them
gives the likelihood of any batch, with weights and padding.
"""

from collections.abc import Callable
from functools import cached_property, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
from numpyro import handlers

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import ModelError
from pgm_bandits.base.float64 import float64, freeze, model_lock
from pgm_bandits.engines.sampling import latents
from pgm_bandits.engines.sampling.latents import (
    Centring,
    LatentVector,
    Messages,
    chart,
    is_latent,
    unwrap,
)
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.structure import Structure

_QUANTILES = 512  # for the mean of a reward whose distribution does not state one


class LogTerms(NamedTuple):
    """Log densities at one point and one row."""

    prior: Any
    likelihood: Any
    formula: Any  # the likelihood without regard to its support, which may move with the point


class Program:
    """Call the methods inside ``float64()``. A ``row`` is `Rows` with scalar columns."""

    def __init__(self, structure: Structure) -> None:
        if structure.model is None:
            raise ValueError("This engine runs the model itself, so it needs model=.")
        self.structure, self._model, self._reward = structure, structure.model, structure.reward
        low, high = self._reward.lower, self._reward.upper
        reward = np.clip(1.0, low, high) if self._reward.integer else _inside(low, high)
        context = np.full(structure.context_dim or 0, 0.5)
        self.example = Rows(np.int64(0), reward, context, np.float64(1), np.float64(1))  # type: ignore[arg-type]
        self._frozen: dict[str, Callable[..., Any]] = {}
        with float64():
            jax.eval_shape(self._survey, self.example)
        self.size = self.layout.size
        if not self.size:
            raise ModelError("The model has no latent site, so there is nothing to learn.")

    def _survey(self, row: Rows) -> None:
        """Sort the sites, from their shapes alone, into latent, observed and worth reporting."""
        trace = self._run(latents.at_origin, row)
        self.layout = LatentVector(trace)
        self._observed = [n for n, s in trace.items() if s["type"] == "sample" and s["is_observed"]]
        self._factors = [n for n in self._observed if n not in self._reward.likelihood_sites]
        self._reweighted = any(
            site["scale"] is not None or latents.is_masked(site["fn"])
            for site in filter(is_latent, trace.values())
        )
        # What depends on the data has an axis of rows.
        longer = self._run(latents.at_origin, row, count=2)
        self._named = [
            name
            for name, site in trace.items()
            if (is_latent(site) or site["type"] == "deterministic")
            and name in longer
            and jnp.shape(site["value"]) == jnp.shape(longer[name]["value"])
        ]

    def arguments(self, row: Rows, count: int = 1) -> dict[str, Any]:
        """The model's keywords for ``count`` copies of a row."""
        action, reward, context, _, trials = (jnp.stack([column] * count) for column in row)
        # Ratings and the like are used as indices. Pooled counts may be fractions.
        is_index = self._reward.integer and self._reward.family.keeps == "rows"
        return {
            "action": action,
            "context": None if self.structure.context_dim is None else context,
            "reward": reward.astype(int) if is_index else reward,
            "trials": trials,
        }

    def _run(self, place: Callable[..., Any], row: Rows, count: int = 1, seed: Any = 0) -> Messages:
        seeded = handlers.seed(self._model, jax.random.key(seed))
        model = handlers.substitute(seeded, substitute_fn=place)
        with numpyro.validation_enabled(False):
            return handlers.trace(model).get_trace(**self.arguments(row, count))

    def _at(self, u: Any, row: Rows, centring: Centring | None = None) -> Messages:
        return self._run(partial(self.layout.place, u, centring), row)

    def _call(self, name: str, function: Callable[..., Any], *arguments: Any) -> Any:
        """Every use of the model passes here, so that it is traced once and then left alone."""
        if name not in self._frozen:
            shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype), arguments)
            with numpyro.validation_enabled(False):
                self._frozen[name] = freeze(function, *shapes)
        return self._frozen[name](*arguments)

    def log_joint(self, u: Any, rows: Rows | None, centring: Centring | None = None) -> Any:
        """The log prior density of ``u`` plus the rows' weighted log likelihood."""
        if rows is None:
            return self.terms(u, self.example, centring).prior
        terms = jax.vmap(lambda row: self.terms(u, row, centring))(rows)
        return terms.prior[0] + rows.weight @ terms.likelihood

    def terms(self, u: Any, row: Rows, centring: Centring | None = None) -> LogTerms:
        """At one ``(D,)`` point. The prior includes ``log |dz/du|`` and the data-free factors."""

        def terms(u: Any, row: Rows, centring: Centring | None) -> LogTerms:
            trace = self._at(u, row, centring)
            prior = likelihood = formula = jnp.zeros(())
            for name in self.layout.shapes:
                z, log_slope = self.layout.decentre(trace[name], u, centring)
                prior += chart(trace[name]).log_prior(z) + log_slope
            for name in self._observed:
                site = trace[name]
                term = latents.log_density(site, site["value"])
                checked = jnp.where(latents.is_possible(site), term, -jnp.inf)
                if name in self._factors:
                    prior += checked
                else:
                    formula += term
                    # The rows of the other families are checked already, and may be pooled.
                    likelihood += checked if self._reward.family.keeps == "rows" else term
            return LogTerms(prior, likelihood, formula)

        return self._call("terms" if centring is None else "centred terms", terms, u, row, centring)

    def frames(self, u: Any, centring: Centring) -> tuple[Any, Any, Any]:
        """The standard coordinates of ``u``, and each element's ``loc`` and ``scale``."""

        def frames(u: Any, centring: Centring, row: Rows) -> tuple[Any, ...]:
            trace, layout = self._at(u, row, centring), self.layout
            z = {name: layout.decentre(trace[name], u, centring)[0] for name in layout.shapes}
            loc = {name: chart(trace[name]).loc for name in z}
            scale = {name: chart(trace[name]).scale for name in z}
            return layout.join(z), layout.join(loc), layout.join(scale)

        return self._call("frames", frames, u, centring, self.example)

    def sites(self, z: Any) -> dict[str, Any]:
        """The latent and deterministic sites that are free of data."""

        def sites(z: Any, row: Rows) -> dict[str, Any]:
            trace = self._at(z, row)
            return {name: jnp.asarray(trace[name]["value"]) for name in self._named}

        found = self._call("sites", sites, z, self.example)
        return {name: found[name] for name in self._named}

    def standardise(self, values: dict[str, Any]) -> tuple[Any, Any]:
        """The ``z`` at which the latent sites have these values, and ``log |d values / dz|``."""

        def standardise(values: dict[str, Any], row: Rows) -> tuple[Any, Any]:
            trace = self._run(lambda site: values.get(site["name"]), row)
            z, log_jacobian = self._read(trace)
            is_possible = jnp.array([latents.is_possible(trace[name]) for name in values]).all()
            return z, jnp.where(is_possible, log_jacobian, jnp.nan)

        return self._call("standardise", standardise, values, self.example)

    def _read(self, trace: Messages) -> tuple[Any, Any]:
        charts = {name: chart(trace[name]) for name in self.layout.shapes}
        z = {name: found.standardise(trace[name]["value"]) for name, found in charts.items()}
        return self.layout.join(z), sum(charts[name].log_jacobian(z[name]) for name in z)

    def run_forward(self, seed: Any) -> Any:
        """The ``z`` of one run of the model, which takes no notice of factors."""

        def forward(seed: Any, row: Rows) -> Any:
            return self._read(self._run(latents.quick_draw, row, seed=seed))[0]

        return self._call("forward", forward, seed, self.example)

    def renewed(self, z: Any, is_fresh: Any, seed: Any) -> Any:
        """``z`` with some entries, ``(D,)``, drawn again from the prior given the others."""

        def renewed(z: Any, is_fresh: Any, seed: Any, row: Rows) -> Any:
            def place(site: Any) -> Any:
                if not is_latent(site):
                    return None
                own, fresh = (self.layout.decentre(site, x, None)[0] for x in (z, is_fresh))
                drawn = chart(site).standardise(site["fn"](**site["kwargs"]))
                return chart(site).value(jnp.where(fresh, drawn, own))

            return self._read(self._run(place, row, seed=seed))[0]

        return self._call("renewed", renewed, z, is_fresh, seed, self.example)

    @cached_property
    def can_run_forward(self) -> bool:
        try:
            with float64(), model_lock:
                jax.eval_shape(self.run_forward, np.int64(0))
        except NotImplementedError:  # an improper prior, or a distribution with no sampler
            return False
        return True

    @property
    def forward_is_prior(self) -> bool:
        """Whether running the model draws from its prior, so that the prior needs no sampler."""
        return self.can_run_forward and not self._factors and not self._reweighted

    def expected(self, z: Any, action: Any, context: Any) -> tuple[Any, Any]:
        """The expected reward of one trial, and whether it really has a finite mean."""

        def expected(z: Any, row: Rows) -> tuple[Any, Any]:
            fn = unwrap(self._at(z, row)[self._reward.site]["fn"])
            mean = _mean(fn).reshape(()).astype(float)
            # Most priors on the degrees of freedom let a few draws fall below 1.
            centre = fn.loc.reshape(()) if type(fn) is dist.StudentT else mean
            return centre, jnp.isfinite(mean)

        row = self.example._replace(action=action, context=context)
        return self._call("expected", expected, z, row)

    def draw_reward(self, z: Any, action: Any, context: Any, seed: Any, trials: Any = None) -> Any:
        def draw(z: Any, row: Rows, seed: Any) -> Any:
            return self._at(z, row)[self._reward.site]["fn"].sample(jax.random.key(seed)).sum()

        row = self.example._replace(action=action, context=context)
        row = row if trials is None else row._replace(trials=trials)
        return self._call("reward", draw, z, row, seed)

    def single_trials(self, rows: Rows) -> Rows:
        """Rows with the same likelihood that any model of this family can take."""
        family = self._reward.family
        if (family.keeps, family.trials) == ("totals", "count"):
            weight = np.concatenate([rows.reward, rows.trials - rows.reward])
            both = rows.take(np.tile(np.arange(rows.size), 2))
            reward = np.repeat([1.0, 0.0], rows.size)
            rows = both._replace(reward=reward, weight=both.weight * weight)
        elif family.keeps == "totals":
            rows = rows._replace(reward=rows.reward / rows.trials, weight=rows.weight * rows.trials)
        else:
            return rows
        return rows._replace(trials=np.ones(rows.size)).take(rows.weight > 0)


def pad(rows: Rows, size: int) -> Rows:
    """A copy that is filled up to ``size`` with weightless repeats of the first row."""
    index = np.arange(size)
    is_real = index < rows.size
    padded = rows.take(index * is_real)
    return padded._replace(action=padded.action.astype(np.int64), weight=padded.weight * is_real)


def _inside(low: float, high: float) -> Floats:
    """A point strictly between two bounds, either of which may be infinite."""
    margin = min(0.5, (high - low) / 2)
    return np.clip(0.5, low + margin, high - margin)


def _mean(fn: Any) -> Any:
    """A distribution's stated mean, else the average of its quantiles, else that of draws."""
    if latents.is_masked(fn):
        return _mean(unwrap(unwrap(fn).base_dist))
    if isinstance(fn, dist.CategoricalProbs | dist.CategoricalLogits):
        return fn.probs @ jnp.arange(fn.probs.shape[-1])
    try:
        return jnp.asarray(fn.mean)
    except NotImplementedError:
        pass
    try:
        levels = (jnp.arange(_QUANTILES) + 0.5) / _QUANTILES
        return jax.vmap(fn.icdf)(levels).mean()
    except NotImplementedError:
        return fn.sample(jax.random.key(0), (_QUANTILES,)).mean()
