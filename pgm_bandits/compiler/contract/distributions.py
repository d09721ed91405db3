"""Reading NumPyro's distributions, by exact type: a subclass may have a density of its own."""

from collections.abc import Container
from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import constraints, transforms

from pgm_bandits.families.family import Family, Spelling
from pgm_bandits.families.table import FAMILIES

_WRAPPERS = (dist.Independent, dist.ExpandedDistribution)
_AFFINE = (
    transforms.AffineTransform,
    transforms.IdentityTransform,
    transforms.LowerCholeskyAffine,
    transforms.ReshapeTransform,
    transforms.ZeroSumTransform,
)
_GAUSSIAN = (
    dist.Normal,
    dist.MultivariateNormal,
    dist.LowRankMultivariateNormal,
    dist.GaussianRandomWalk,
)
_TRANSFORMED = (dist.TransformedDistribution, dist.ZeroSumNormal)


def spellings_of(kind: type) -> list[tuple[Family, Spelling]]:
    """The families that a reward of exactly this class may be."""
    ours = ((family, spelling) for family in FAMILIES for spelling in family.spellings)
    return [pair for pair in ours if getattr(dist, pair[1].distribution) is kind]


def unwrapped(fn: Any, masks: bool = False) -> Any:
    """The distribution beneath ``expand`` and ``to_event``, and beneath masks if asked."""
    while type(fn) in _WRAPPERS or (masks and type(fn) is dist.MaskedDistribution):
        fn = fn.base_dist
    return fn


def is_gaussian(fn: Any) -> bool:
    fn = unwrapped(fn)
    if type(fn) in _TRANSFORMED:
        return all(map(_is_affine, fn.transforms)) and is_gaussian(fn.base_dist)
    return has_type(fn, _GAUSSIAN)


def has_type(fn: Any, types: Container[type]) -> bool:
    return type(fn) in types and "log_prob" not in vars(fn)


def _is_affine(step: Any) -> bool:
    # A narrower domain would truncate the distribution.
    domain = getattr(step.domain, "base_constraint", step.domain)
    return type(step) in _AFFINE and type(domain) is type(constraints.real)


def is_discrete(fn: Any) -> bool:
    support = unwrapped(fn, masks=True).support
    return support is not None and not constraints.is_dependent(support) and support.is_discrete


def noise_shape(fn: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    """The shape of the standard normal values behind a Gaussian draw of this shape."""
    for step in reversed(getattr(unwrapped(fn), "transforms", ())):
        shape = step.inverse_shape(shape)
    return tuple(shape)


def from_noise(fn: Any, eps: Any) -> Any:
    """The draw of a Gaussian distribution that standard normal ``eps`` gives."""
    fn = unwrapped(fn)
    if type(fn) in _TRANSFORMED:
        value = from_noise(fn.base_dist, eps)
        for step in fn.transforms:
            is_matrix = type(step) is transforms.LowerCholeskyAffine
            value = _correlated(step, value) if is_matrix else step(value)
        return value
    if type(fn) is dist.Normal:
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
    if type(fn) in (dist.MultivariateNormal, dist.LowRankMultivariateNormal):
        return [jnp.diagonal(fn.scale_tril, axis1=-2, axis2=-1)]
    return [fn.scale] if "scale" in (fn.arg_constraints or {}) else []
