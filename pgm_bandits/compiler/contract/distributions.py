"""Reading NumPyro's distributions, by exact type: a subclass may have a density of its own."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.table import FAMILIES
from pgm_bandits.modelling.primitives import scale_mixture

_WRAPPERS = (dist.Independent, dist.ExpandedDistribution)
_AFFINE = (
    transforms.AffineTransform,
    transforms.IdentityTransform,
    transforms.LowerCholeskyAffine,
    transforms.ReshapeTransform,
    transforms.ZeroSumTransform,
)
_CORRELATED = (dist.MultivariateNormal, dist.LowRankMultivariateNormal, dist.MultivariateStudentT)
_GAUSSIAN = (
    dist.Normal,
    dist.MultivariateNormal,
    dist.LowRankMultivariateNormal,
    dist.GaussianRandomWalk,
)
_HEAVY = (dist.StudentT, dist.Cauchy, dist.Laplace, dist.MultivariateStudentT)
_TRANSFORMED = (dist.TransformedDistribution, dist.ZeroSumNormal)


def spellings_of(kind: type) -> list[tuple[Family, Spelling]]:
    """The families that a reward of exactly this class may be."""
    ours = ((family, spelling) for family in FAMILIES for spelling in family.spellings)
    return [pair for pair in ours if getattr(dist, pair[1].distribution) is kind]


def unwrapped(fn: Any, masks: bool = False) -> Any:
    """The distribution beneath ``expand`` and ``to_event``, and beneath masks if asked."""
    kinds = (*_WRAPPERS, dist.MaskedDistribution) if masks else _WRAPPERS
    while type(fn) in kinds and "log_prob" not in vars(fn):
        fn = fn.base_dist
    return fn


def is_gaussian(fn: Any) -> bool:
    return type(_core(fn)) in _GAUSSIAN


def is_heavy(fn: Any) -> bool:
    """Whether it is Gaussian given local scales."""
    return type(_core(fn)) in _HEAVY


def _core(fn: Any) -> Any:
    """The distribution beneath affine transforms, or None if a density has been replaced."""
    fn = unwrapped(fn)
    if "log_prob" in vars(fn):
        return None
    is_affine = type(fn) in _TRANSFORMED and all(map(_is_affine, fn.transforms))
    return _core(fn.base_dist) if is_affine else fn


def mixing(fn: Any, shape: tuple[int, ...]) -> tuple[Any, Callable[[Any], Any]]:
    """For heavy-tailed noise of this shape: a distribution, and the local scales from its draw."""
    fn = _core(fn)
    law, to_scale = scale_mixture("laplace" if type(fn) is dist.Laplace else getattr(fn, "df", 1.0))
    if fn.event_shape:  # a vector has one scale
        return law.expand(shape[:-1]), lambda value: to_scale(value)[..., None]
    return law.expand(shape), to_scale


def _is_affine(step: Any) -> bool:
    # A narrower domain would truncate the distribution.
    domain = getattr(step.domain, "base_constraint", step.domain)
    return type(step) in _AFFINE and type(domain) is type(constraints.real)


def is_proper(fn: Any) -> bool:
    """Whether it and all beneath it have samplers, which an improper distribution lacks."""
    has_sampler = type(fn).sample is not dist.Distribution.sample
    return has_sampler and (not hasattr(fn, "base_dist") or is_proper(fn.base_dist))


def is_discrete(fn: Any) -> bool:
    support = unwrapped(fn, masks=True).support
    return support is not None and not constraints.is_dependent(support) and support.is_discrete


def noise_shape(fn: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the standard normal values behind a Gaussian draw of this shape."""
    for step in reversed(getattr(unwrapped(fn), "transforms", ())):
        shape = step.inverse_shape(shape)
    return tuple(shape)


def from_noise(fn: Any, eps: Any) -> Any:
    """The draw that ``eps`` gives, which is standard normal, times any local scales."""
    fn = unwrapped(fn)
    if type(fn) in _TRANSFORMED:
        value = from_noise(fn.base_dist, eps)
        for step in fn.transforms:
            is_matrix = type(step) is transforms.LowerCholeskyAffine
            value = _correlated(step, value) if is_matrix else step(value)
        return value
    if not fn.event_shape:
        return fn.loc + fn.scale * eps
    if type(fn) is dist.GaussianRandomWalk:
        return jnp.expand_dims(fn.scale, -1) * jnp.cumsum(eps, -1)
    return _correlated(fn, eps)


def _correlated(fn: Any, eps: Any) -> Any:
    # The density reads only the lower triangle.
    return fn.loc + jnp.einsum("...ij,...j->...i", jnp.tril(fn.scale_tril), eps)


def scales_of(fn: Any) -> list[Any]:
    """The distribution's parameters that must not be negative, as far as we know them."""
    fn = unwrapped(fn, masks=True)
    if type(fn) in _TRANSFORMED:
        steps = [step for step in fn.transforms if type(step) is transforms.LowerCholeskyAffine]
        return scales_of(fn.base_dist) + [jnp.diagonal(step.scale_tril) for step in steps]
    if type(fn) in _CORRELATED:
        return [jnp.diagonal(fn.scale_tril, axis1=-2, axis2=-1)]
    return [fn.scale] if "scale" in (fn.arg_constraints or {}) else []
