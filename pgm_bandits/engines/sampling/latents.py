"""A model's latent sites as one unconstrained vector.

In *standard* coordinates ``z``, a location-scale site is ``loc + scale * z``, and any other site is
NumPyro's usual bijection of ``z``. All draws are kept that way. NUTS may instead move in

    u = c loc / unit + (scale / unit)^c z,

which runs from non-centred at ``c = 0`` to centred at ``c = 1``, separately for each element.
"""

import math
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.linalg import solve_triangular
from numpyro.distributions.transforms import biject_to

from pgm_bandits.base.errors import ModelError

Message = dict[str, Any]  # NumPyro's message
Messages = dict[str, Message]

_LOCATION_SCALE = (dist.Normal, dist.Laplace, dist.Cauchy, dist.Logistic, dist.Gumbel)


class Centring(NamedTuple):
    """The ``c`` and ``unit`` of each element. The scalars 0 and 1 give standard coordinates."""

    degree: Any
    unit: Any

    def apply(self, z: Any, loc: Any, scale: Any) -> Any:
        """``z -> u``, all ``(..., D)``. `LatentVector.decentre` is the inverse."""
        return self.degree * loc / self.unit + (scale / self.unit) ** self.degree * z


def unwrap(fn: Any) -> Any:
    """The distribution under any ``expand`` and ``to_event``."""
    while type(fn) in (dist.Independent, dist.ExpandedDistribution):
        fn = fn.base_dist
    return fn


def is_masked(fn: Any) -> bool:
    return isinstance(unwrap(fn), dist.MaskedDistribution)


def is_latent(site: Message) -> bool:
    return site["type"] == "sample" and not site["is_observed"]


def log_density(site: Message, value: Any) -> Any:
    """The site's total log density at ``value``, under any ``scale`` handler."""
    terms = site["fn"].log_prob(value)
    return jnp.sum(terms if site["scale"] is None else site["scale"] * terms)


def is_possible(site: Message) -> Any:
    """Whether the value is in the support. With validation off, most densities do not check."""
    return is_masked(site["fn"]) or jnp.all(site["fn"].support(site["value"]))


class Bijected:
    """A site in NumPyro's unconstrained coordinates."""

    loc, scale = 0.0, 1.0

    def __init__(self, site: Message) -> None:
        if site["fn"].support.is_discrete:
            raise ModelError(
                f"The latent site {site['name']!r} is discrete, and both NUTS and SVI need "
                "gradients. Sum it out, for example with numpyro.distributions.MixtureSameFamily."
            )
        self._site, self._transform = site, biject_to(site["fn"].support)

    def shape(self, value_shape: tuple[int, ...]) -> tuple[int, ...]:
        return tuple(self._transform.inverse_shape(value_shape))

    def value(self, z: Any) -> Any:
        return self._transform(z)

    def standardise(self, value: Any) -> Any:
        # A draw that underflowed to the edge of its support stays at the edge.
        return jnp.nan_to_num(self._transform.inv(value), posinf=700.0, neginf=-700.0)

    def log_jacobian(self, z: Any) -> Any:
        return jnp.sum(self._transform.log_abs_det_jacobian(z, self.value(z)))

    def log_prior(self, z: Any) -> Any:
        return log_density(self._site, self.value(z)) + self.log_jacobian(z)


class Shifted:
    """A location-scale site. Its density is that of ``z``, so a scale of zero is harmless."""

    def __init__(self, loc: Any, scale: Any, standard: Any) -> None:
        self.loc, self._scale, self._standard = loc, scale, standard
        self.scale = jnp.where(scale == 0, 1.0, scale)

    def shape(self, value_shape: tuple[int, ...]) -> tuple[int, ...]:
        return value_shape

    def value(self, z: Any) -> Any:
        return self.loc + self._scale * z

    def standardise(self, value: Any) -> Any:
        return (value - self.loc) / self.scale

    def log_jacobian(self, z: Any) -> Any:
        return jnp.sum(jnp.broadcast_to(jnp.log(self.scale), z.shape))

    def log_prior(self, z: Any) -> Any:
        return jnp.sum(jnp.where(self.scale > 0, self._standard.log_prob(z), -jnp.inf))


class Correlated(Shifted):
    """A multivariate normal site: ``loc + L z``."""

    def __init__(self, loc: Any, factor: Any) -> None:
        super().__init__(loc, jnp.abs(jnp.diagonal(factor, axis1=-2, axis2=-1)), dist.Normal())
        self._factor = jnp.tril(factor)

    def value(self, z: Any) -> Any:
        return self.loc + jnp.einsum("...ij,...j->...i", self._factor, z)

    def standardise(self, value: Any) -> Any:
        identity = jnp.broadcast_to(jnp.eye(value.shape[-1]), self._factor.shape)
        inverse = solve_triangular(self._factor, identity, lower=True)
        return jnp.einsum("...ij,...j->...i", inverse, value - self.loc)


def chart(site: Message) -> Bijected | Shifted:
    """The site's coordinates, given its parents' values. Subclasses may have any density."""
    fn = unwrap(site["fn"])
    if site["scale"] is None:
        if type(fn) in _LOCATION_SCALE:
            return Shifted(fn.loc, fn.scale, type(fn)(0.0, 1.0))
        if type(fn) is dist.StudentT:
            return Shifted(fn.loc, fn.scale, dist.StudentT(fn.df))
        if type(fn) is dist.MultivariateNormal:
            return Correlated(fn.loc, fn.scale_tril)
    return Bijected(site)


def _shape_of(site: Message) -> tuple[int, ...]:
    return chart(site).shape(site["fn"].shape(site["kwargs"].get("sample_shape", ())))


def at_origin(site: Message) -> Any:
    """A ``substitute_fn`` that needs no layout: every latent site at ``z = 0``."""
    return chart(site).value(jnp.zeros(_shape_of(site))) if is_latent(site) else None


def quick_draw(site: Message) -> Any:
    """A ``substitute_fn`` that draws a Student-t site by Bailey's polar formula, and no other site.

    NumPyro uses JAX's gamma sampler, which takes seconds to compile and microseconds a value.
    """
    if not is_latent(site) or type(fn := unwrap(site["fn"])) is not dist.StudentT:
        return None
    shape = site["fn"].shape(site["kwargs"].get("sample_shape", ()))
    u, v = jax.random.uniform(site["kwargs"]["rng_key"], (2, *shape))
    radius = jnp.sqrt(fn.df * jnp.expm1(-2 * jnp.log1p(-u) / fn.df))
    return fn.loc + fn.scale * radius * jnp.cos(2 * np.pi * v)


class LatentVector:
    """Where each latent site of a trace sits in the vector."""

    def __init__(self, trace: Messages) -> None:
        self.value_shapes = {n: jnp.shape(s["value"]) for n, s in trace.items() if is_latent(s)}
        self.shapes = {n: chart(trace[n]).shape(shape) for n, shape in self.value_shapes.items()}
        ends = np.cumsum([0, *map(math.prod, self.shapes.values())]).tolist()
        self._slices = dict(zip(self.shapes, map(slice, ends, ends[1:]), strict=False))
        self.size: int = ends[-1]

    def part(self, vector: Any, name: str) -> Any:
        """A site's slice of a ``(D,)`` vector, in the shape of its coordinates."""
        return vector[self._slices[name]].reshape(self.shapes[name])

    def join(self, parts: dict[str, Any]) -> Any:
        """The ``(D,)`` vector of every site's part. A part may be anything that broadcasts."""
        flat = [jnp.broadcast_to(parts[name], shape).ravel() for name, shape in self.shapes.items()]
        return jnp.concatenate([jnp.zeros(0), *flat])

    def decentre(self, site: Message, u: Any, centring: Centring | None) -> tuple[Any, Any]:
        """The site's ``z``, and ``log |dz/du|``."""

        def mine(vector: Any) -> Any:
            whole = self.part(vector, site["name"])
            step = site["infer"].get("_scan_current_index")
            return whole if step is None else whole[step].reshape(_shape_of(site))

        if centring is None:
            return mine(u), 0.0
        found = chart(site)
        degree, unit = map(mine, centring)
        log_slope = -degree * jnp.log(found.scale / unit)
        return (mine(u) - degree * found.loc / unit) * jnp.exp(log_slope), jnp.sum(log_slope)

    def place(self, u: Any, centring: Centring | None, site: Message) -> Any:
        """With its first two arguments bound, a ``substitute_fn`` that puts the model at ``u``."""
        if not is_latent(site):
            return None
        return chart(site).value(self.decentre(site, u, centring)[0])
