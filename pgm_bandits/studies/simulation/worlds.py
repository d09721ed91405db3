"""The user's ways to describe a truth and its contexts, brought to one form each."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.random import Generator

from pgm_bandits.base.arrays import Floats
from pgm_bandits.engines.protocol import World
from pgm_bandits.families.links import LOG
from pgm_bandits.families.table import NORMAL
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior.posterior import Posterior, inference_of

Worlds = Callable[[Generator], World]
Contexts = Callable[[Generator], Floats]


def worlds(prior: Posterior, truth: Any, noise: float | None, environment: Any) -> Worlds:
    """A function that gives one run's world."""
    if environment is not None:
        if truth is not None or noise is not None:
            raise ValueError("an environment makes its own rewards, so leave out truth and noise")
        if not callable(environment):
            raise ValueError("environment must be a function: rng -> a new environment for a run")
        return _Own(prior, environment)
    if noise is not None and not 0 <= noise < np.inf:
        raise ValueError(f"noise is a standard deviation, so it cannot be {noise}")
    truth = prior if truth is None else truth
    if not isinstance(truth, Posterior):
        return _Fixed(prior, truth, noise)
    if noise is not None:
        raise ValueError("noise goes with a fixed truth; a drawn truth has its model's rewards")
    if truth.context_dim != prior.context_dim:
        dims = f"{truth.context_dim} and {prior.context_dim}"
        raise ValueError(f"truth and prior must have the same context_dim, but have {dims}")
    if _spec(truth) != _spec(prior):
        raise ValueError("truth and prior must list the same context names and levels, in order")
    order = (
        None if truth is prior else _positions(inference_of(prior).compiled.labels, truth.actions)
    )
    return _Drawn(truth, order)


def _spec(posterior: Posterior) -> ContextSpec:
    return inference_of(posterior).compiled.structure.context


def context_sampler(prior: Posterior, contexts: Any) -> Contexts | None:
    """A function that gives one round's checked context, or None for a model without one."""
    width, checks = prior.context_dim, inference_of(prior).compiled.checks
    if width is None:
        if contexts is not None:
            raise ValueError("contexts were given, but the prior was compiled without context_dim")
        return None
    if callable(contexts):
        return lambda rng: inference_of(prior).compiled.checks.context(contexts(rng)).copy()
    if contexts is None:
        return _default_contexts(prior)
    if names := _spec(prior).names:
        is_columns = isinstance(contexts, Mapping)
        n = max(np.size(contexts.get(name)) for name in names) if is_columns else len(contexts)
        table = checks.contexts(contexts, (n,))
    else:
        table = np.array(contexts, np.float64, order="C")
    if table.shape[1:] != (width,) or not len(table) or not np.isfinite(table).all():
        raise ValueError(
            f"contexts must be a function rng -> ({width},), or a finite table (n, {width}) to "
            f"draw rows from; it has shape {table.shape}"
        )
    return lambda rng: table[rng.integers(len(table))].copy()


def _default_contexts(prior: Posterior) -> Contexts:
    spec, recipe = _spec(prior), inference_of(prior).compiled.recipe
    settings, sizes = recipe.settings if recipe else {}, np.array(spec.sizes)
    if not sizes.any() and (not spec.names or "context_size" in settings):
        centre, size = settings.get("context_centre", 0.0), settings.get("context_size", 1.0)
        width = spec.width
        return lambda rng: centre + size * ((x := rng.standard_normal(width)) / np.linalg.norm(x))
    if not sizes.all():
        raise ValueError(
            f"the model does not say what values {spec.names[sizes.argmin()]!r} takes; give "
            "contexts= a frame to draw rows from, such as your log, or a function rng -> context"
        )
    return lambda rng: rng.integers(sizes).astype(float)


@dataclass
class _Drawn:
    """A new draw from a compiled model for each run."""

    source: Posterior
    order: Any  # the source's code for each of ours; None if they are the same

    def __call__(self, rng: Generator) -> World:
        world, order = inference_of(self.source).fit.world(rng), self.order
        if order is None:
            return world
        return world._replace(
            expected=lambda context: world.expected(context)[order],
            reward=lambda code, context, rng: world.reward(int(order[code]), context, rng),
        )


class _Fixed:
    """The same expected rewards in every run, with rewards of the model's family."""

    def __init__(self, prior: Posterior, truth: Any, noise: float | None) -> None:
        self.prior, self.noise = prior, noise
        structure = inference_of(prior).compiled.structure
        self.family = structure.reward.family if noise is None else NORMAL
        latent = structure.latent
        is_known = self.family.keeps == "totals" or (latent and not latent.scales)
        self.own = latent.own if latent else np.empty(0)
        if noise is None and not (is_known and self.family.link.code is not None):
            raise ValueError(
                "the model does not fix the distribution of a reward around its mean; give noise= "
                "for Gaussian rewards, or environment= for any other"
            )
        self.truth = truth if callable(truth) else self._checked(truth)

    def __call__(self, rng: Generator) -> World:
        means: Any = self.truth

        def expected(context: Floats) -> Floats:
            nonlocal means  # a round's reward comes after this call, and has the same context
            if callable(self.truth):
                means = self._checked(self.truth(_spec(self.prior).decode(context)))
            return means

        return World(expected, lambda code, *rest: self._reward(means[code], code, *rest))

    def _reward(self, mean: float, code: int, context: Floats, rng: Generator) -> float:
        family, own, latent = (
            self.family,
            self.own,
            inference_of(self.prior).compiled.structure.latent,
        )
        if self.noise is not None:
            own = np.array([self.noise])
        elif family is NORMAL and latent:
            own = latent.design.noise(np.array([code]), context[None])
        eta = family.link.inverse(np.array([mean / family.gain(own)]))
        return family.draw(eta, np.ones(1), own, rng).item()

    def _checked(self, values: Any) -> Floats:
        means = _by_action("truth", values, inference_of(self.prior).compiled.labels)
        if self.family.trials == "count" and not 0 <= means.min() <= means.max() <= 1:
            raise ValueError("the truth of a click model is probabilities, from 0 to 1")
        if self.family.link.code == LOG and means.min() < 0:
            raise ValueError("the truth of a count model is rates, which cannot be negative")
        return means


@dataclass
class _Own:
    """The user's environment, which speaks in labels."""

    prior: Posterior
    build: Callable[[Generator], Any]

    def __call__(self, rng: Generator) -> World:
        environment, labels = self.build(rng), inference_of(self.prior).compiled.labels
        decode = _spec(self.prior).decode
        if not all(callable(getattr(environment, name, None)) for name in ("expected", "reward")):
            raise ValueError(
                "an environment needs the methods expected(context) and "
                f"reward(action, context, rng), which {type(environment).__name__} lacks"
            )

        def expected(context: Floats) -> Floats:
            values = environment.expected(decode(context))
            return _by_action("environment.expected()", values, labels)

        def reward(code: int, context: Floats, rng: Generator) -> float:
            return environment.reward(labels.values[code], decode(context), rng)

        return World(expected, reward)


def _by_action(name: str, values: Any, labels: Labels) -> Floats:
    if hasattr(values, "items"):  # a mapping or a pandas Series
        by_label = dict(values.items())
        values = np.array(list(by_label.values()))[_positions(labels, by_label)]
    means = np.array(values, np.float64)
    if means.shape != (len(labels),):
        raise ValueError(
            f"{name} must give one expected reward per action, {len(labels)} in all, "
            f"but has shape {means.shape}"
        )
    if not np.isfinite(means).all():
        label = labels.values[int(np.isfinite(means).argmin())]
        raise ValueError(f"{name} must be finite, but is not for the action {label!r}")
    return means


def _positions(labels: Labels, others: Any) -> Any:
    """Where each of ``labels`` stands in ``others``, which must be the same labels."""
    positions = np.full(len(labels), -1)
    for position, label in enumerate(others):
        positions[labels.code(label)] = position
    if positions.min() < 0:
        raise ValueError(f"the truth lacks the action {labels.values[int(positions.argmin())]!r}")
    return positions
