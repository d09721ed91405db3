"""A model's Gaussian part with a clock added: four more scales, and a period in each row."""

import math
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.modelling.scales import Law, LocalLaw, Scales, Tape
from pgm_bandits.modelling.structure import Design, GaussianTerms, GaussianTree

WANDER_LASTS = 20.0  # periods


class Settings(NamedTuple):
    """What a clock learns. The sizes are sds on the scale of ``η``."""

    move: float  # of each action's own move
    lasts: float  # the periods in which a move falls to 1 / e of itself
    jump: float  # of the part of the level that is new in each period
    wander: float  # of its slow part


def settings_in(factors: Floats) -> Settings:
    return Settings(*factors[-len(Settings._fields) :].tolist())


# A size has a Cauchy prior, so that it can be nearly 0 or many times the usual one. A normal factor
# cuts its tail, under which a rate's mean would be infinite. Both widths are in the model's units.
_SIZES = [0, 2, 3]
_USUAL, _CUT = np.array([0.1, 0.1, 0.2]), np.array([0.7, 0.7, 1.2])
_USUALLY_LASTS, _LASTS_SPREAD = 3.0, 1.2  # the median and the sd of a log-normal


def _log_size_density(u: Floats) -> Floats:
    """Of the logs of ``(S, 3)`` sizes, up to a constant."""
    size = np.exp(u)
    return u - np.log1p((size / _USUAL) ** 2) - (size / _CUT) ** 2 / 2


@dataclass(frozen=True)
class _Law:
    """The model's own scales, and then the `Settings`."""

    static: Law
    unit: float

    @property
    def tape(self) -> Tape | None:
        return self.static.tape

    @cached_property
    def _log_mass(self) -> float:
        u, step = np.linspace(-25.0, 3.0, 281, retstep=True)
        masses = np.exp(_log_size_density(u[:, None])).sum(axis=0) * step
        return float(np.log(masses).sum()) + math.log(math.sqrt(2 * math.pi) * _LASTS_SPREAD)

    def _settings(self, u: Floats) -> Floats:
        return np.exp(u[:, -4:]) * [self.unit, _USUALLY_LASTS, self.unit, self.unit]

    def evaluate(self, u: Floats) -> tuple[Floats, Floats]:
        ours = u[:, -4:]
        density = _log_size_density(ours[:, _SIZES]).sum(axis=1) - self._log_mass
        density -= (ours[:, 1] / _LASTS_SPREAD) ** 2 / 2
        theirs, factors = self.static.evaluate(u[:, :-4])
        return density + theirs, np.c_[factors, self._settings(u)]

    def reported(self, u: Floats) -> dict[str, Floats]:
        ours = zip(Settings._fields, self._settings(u).T, strict=True)
        theirs = self.static.reported(u[:, :-4])
        return theirs | {f"clock.{name}": values for name, values in ours}


def _with_settings(scales: Scales | None, loading: Floats, own: Floats, unit: float) -> Scales:
    """A model's scales, followed by a clock's. Without any, its factors are 1 and its ``own``."""
    is_log = np.array([True, False, True, True])
    if scales is None:
        one, kind = np.ones(1), np.zeros(loading.shape, np.int32)
        law: Law = _Law(
            Tape((0.0, 1.0, *own.tolist()), (), 0, tuple(range(1, 2 + len(own))), {}), unit
        )
        return Scales(
            law, {"clock": 4}, is_log, kind, one, np.zeros(1, np.int32), 1 + np.arange(len(own))
        )
    law, places = scales.law, np.arange(len(scales.is_log), len(scales.is_log) + 4)
    if isinstance(law, LocalLaw):
        law = replace(law, shared=_Law(law.shared, unit), places=np.append(law.places, places))
    else:
        law = _Law(law, unit)
    sizes, is_log = scales.sizes | {"clock": 4}, np.append(scales.is_log, is_log)
    return replace(scales, law=law, sizes=sizes, is_log=is_log)


@dataclass(frozen=True)
class Timeless:
    """A design that reads the first ``width`` columns of a context, and so not its period."""

    design: Design
    width: int
    matrices = None

    def row(self, action: int, context: Floats) -> tuple[Floats, float, float]:
        return self.design.row(action, context[: self.width])

    def features(self, context: Floats) -> Floats:
        return self.design.features(context[:, : self.width])

    def offset(self, action: Ints, context: Floats) -> Floats:
        return self.design.offset(action, context[:, : self.width])

    def offsets(self, context: Floats) -> Floats:
        return self.design.offsets(context[: self.width])

    def noise(self, action: Ints, context: Floats) -> Floats:
        return self.design.noise(action, context[:, : self.width])


def timed(
    latent: GaussianTree | GaussianTerms, width: int, unit: float
) -> GaussianTree | GaussianTerms:
    """``width`` is that of its context, and ``unit`` scales the priors of the clock's sizes."""
    scales = _with_settings(latent.scales, latent.loading, latent.own, unit)
    sites = latent.site_values and partial(_sites, latent.site_values, scales.law)
    return replace(latent, design=Timeless(latent.design, width), scales=scales, site_values=sites)


def _sites(static: Any, law: Law, eps: Floats, u: Floats) -> dict[str, Floats]:
    settings = {name: x for name, x in law.reported(u).items() if name.startswith("clock.")}
    return static(eps, u[:, :-4]) | settings
