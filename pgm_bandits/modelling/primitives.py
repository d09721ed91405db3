"""`tree_normal`: a Gaussian tree in one line of a NumPyro model."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import ModelError
from pgm_bandits.modelling.hierarchy import Hierarchy

LOCAL_SCALES = "local_scales"  # a site's ``infer`` says so, where it holds those of heavy tails
_NOT_A_COVARIANCE = "cov must be symmetric and positive semi-definite"


def tree_normal(
    name: str,
    tree: Hierarchy,
    *,
    loc: Any = 0.0,
    scale: Any = 1.0,
    node_scale: Any = None,
    cov: Any = None,
    scale_tril: Any = None,
    tails: Any = None,
) -> jax.Array:
    """Sample a value at each node of a tree, Gaussian around its parent's.

    With ``z_i`` standard normal and ``loc`` as the root's parent,
    ``θ_i = θ_parent + scale_i * node_scale_i * (L_i z_i)``. Nodes are vectors if any argument has
    a feature axis, of length ``d``. Every argument may be sampled, and scales may be zero. Below,
    the tree has ``M`` nodes at ``D`` depths, and the root always comes first.

    Parameters
    ----------
    name
        The leaves' values are recorded as the site ``name``, and all nodes' as ``name_nodes``.
        The latent site ``z`` is ``name_z``.
    tree
        The hierarchy.
    loc
        The root's mean: a number, or ``(d,)``.
    scale
        The standard deviation of a node around its parent: a number, one per depth ``(D,)``, per
        depth and feature ``(D, d)``, or per feature ``(1, d)``. A shallow leaf takes its own
        depth's.
    node_scale
        A further factor per node, ``(M,)`` or ``(M, d)``, in the order of ``tree.nodes``.
    cov
        ``L Lᵀ``, which may be singular: ``(d, d)``, per depth ``(D, d, d)`` or per node
        ``(M, d, d)``. The default is the identity.
    scale_tril
        ``L`` itself, such as an LKJ draw, in place of ``cov`` and with the same shapes.
    tails
        Heavy tails for the steps below the root, which let a few nodes lie far from their parents:
        the degrees of freedom of Student's t, ``"laplace"`` or ``"horseshoe"``. Each node's step
        is then multiplied by a local scale, from the site ``name_local``.

    Returns
    -------
    jax.Array
        The leaves' values in code order, ``(K,)`` or ``(K, d)``.
    """
    if not isinstance(tree, Hierarchy):
        raise ModelError(f"tree_normal needs a Hierarchy, got {type(tree).__name__}.")
    try:
        loc, spread, factor = _node_parameters(tree, loc, scale, node_scale, cov, scale_tril)
        if tails is not None:
            spread = spread * local_scales(name, tree, tails).reshape((-1,) + (1,) * loc.ndim)
    except ModelError as error:
        raise ModelError(f"In tree_normal({name!r}), {error}.") from None

    shape = (len(tree.parent), *loc.shape)
    z: Any = numpyro.sample(f"{name}_z", dist.Normal(0.0, 1.0).expand(shape).to_event(len(shape)))
    if z.shape != shape:
        raise ModelError(
            f"tree_normal({name!r}) drew values of shape {z.shape}, not {shape}. It covers the "
            "whole tree, so call it outside any plate."
        )
    if factor is not None:
        z = z @ factor.T if factor.ndim == 2 else (factor * z[:, None, :]).sum(-1)
    nodes = loc + _sum_along_paths(spread * z, tree)
    numpyro.deterministic(f"{name}_nodes", nodes)
    return jnp.asarray(numpyro.deterministic(name, nodes[tree.leaves.copy()]))


def local_scales(name: str, tree: Hierarchy, tails: Any) -> jax.Array:
    """Sample what gives each node's step these ``tails``, ``(M,)``. The root's is 1."""
    law, to_scale = scale_mixture(checked_tails(tails))
    law = law.expand([len(tree.parent) - 1]).to_event(1)
    value = numpyro.sample(f"{name}_local", law, infer={LOCAL_SCALES: True})
    return jnp.concatenate([jnp.ones(1), to_scale(value)])


def checked_tails(tails: Any) -> Any:
    """Raises `ModelError` unless `scale_mixture` takes them."""
    if isinstance(tails, str):
        is_fine = tails in ("laplace", "horseshoe")
    elif isinstance(tails, jax.core.Tracer):
        is_fine = tails.ndim == 0
    else:
        is_fine = np.ndim(tails) == 0 and np.asarray(tails).dtype.kind in "iuf"
        is_fine = is_fine and 0 < float(tails) < np.inf
    if not is_fine:
        raise ModelError(
            'tails must be the degrees of freedom of Student\'s t, such as 4, or "laplace" or '
            f'"horseshoe", or None for Gaussian steps, but is {tails!r}'
        )
    return tails


def scale_mixture(tails: Any) -> tuple[Any, Callable[[Any], Any]]:
    """A distribution, and from its draw the ``λ`` with which ``λ z`` has these ``tails``.

    ``z`` is standard normal. For Student's t, ``1 / λ²`` is gamma, and for Laplace's distribution
    ``λ²`` is exponential. The horseshoe's ``λ`` is half-Cauchy.
    """
    if not isinstance(tails, str):
        return dist.Gamma(tails / 2, tails / 2), jax.lax.rsqrt
    return (
        (dist.Exponential(0.5), jnp.sqrt)
        if tails == "laplace"
        else (dist.HalfCauchy(), jnp.asarray)
    )


def _sum_along_paths(steps: jax.Array, tree: Hierarchy) -> jax.Array:
    """Each node's sum of ``steps`` from the root, in about log2(height) gathers.

    The root's step is set aside, so that the root can stand as a zero at which all jumps end.
    After round ``r``, a node holds the sum over the last ``2**r`` edges of its path.
    """
    total = jnp.concatenate([jnp.zeros_like(steps[:1]), steps[1:]])
    ancestor = np.maximum(tree.parent, 0)
    while ancestor[-1] > 0:  # the last node is among the deepest
        total = total + total[ancestor]
        ancestor = ancestor[ancestor]
    return steps[0] + total


def _node_parameters(
    tree: Hierarchy, loc: Any, scale: Any, node_scale: Any, cov: Any, scale_tril: Any
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """The root's mean, ``()`` or ``(d,)``, and the nodes' scales and factors, broadcastable."""
    n_nodes, n_depths = len(tree.parent), int(tree.depth[-1]) + 1
    loc = _numbers("loc", loc)
    if loc.ndim > 1:
        raise ModelError(f"loc is a number or one value per feature, but has shape {loc.shape}")
    widths = {"loc": loc.shape[0]} if loc.ndim else {}

    scales = {"scale": _scales("scale", scale, n_depths, "depth")}
    if scales["scale"].shape[:1] == (n_depths,):
        scales["scale"] = scales["scale"][tree.depth.copy()]
    if node_scale is not None:
        scales["node_scale"] = _scales("node_scale", node_scale, n_nodes, "node")
    widths |= {key: value.shape[1] for key, value in scales.items() if value.ndim == 2}

    factor = None
    if cov is not None and scale_tril is not None:
        raise ModelError("give cov or scale_tril, not both")
    if cov is not None or scale_tril is not None:
        key = "cov" if scale_tril is None else "scale_tril"
        matrices = _numbers(key, cov if scale_tril is None else scale_tril)
        d = widths[key] = matrices.shape[-1] if matrices.ndim else 0
        # Depths and nodes are equally many only in a chain, where they are the same thing.
        if matrices.shape not in ((d, d), (n_depths, d, d), (n_nodes, d, d)):
            raise ModelError(
                f"{key} is one square matrix, one per depth ({n_depths}) or one per node "
                f"({n_nodes}), but has shape {matrices.shape}"
            )
        factor = jnp.asarray(_square_root(matrices) if key == "cov" else matrices)
        if factor.shape == (n_depths, d, d):
            factor = factor[tree.depth.copy()]

    if len(set(widths.values()) - {1}) > 1 or 0 in widths.values():
        raise ModelError(f"the arguments must agree on the number of features, but have {widths}")
    features = (max(widths.values()),) if widths else ()
    if factor is not None and factor.shape[-1:] != features:
        raise ModelError(f"the arguments must agree on the number of features, but have {widths}")
    spread, *others = (s[:, None] if features and s.ndim == 1 else s for s in scales.values())
    return jnp.broadcast_to(loc, features), spread * others[0] if others else spread, factor


def _numbers(key: str, value: Any) -> Any:
    """A JAX array if ``value`` holds any, else a checked copy: JAX must not see the original."""
    if any(isinstance(part, jax.Array) for part in jax.tree.leaves(value)):
        return jnp.asarray(value)
    try:
        array = np.array(value, np.float64)
    except (TypeError, ValueError):
        raise ModelError(f"{key} must be a number or an array, got {value!r}") from None
    if not np.isfinite(array).all():
        raise ModelError(f"{key} must be finite")
    return array


def _scales(key: str, value: Any, count: int, unit: str) -> jax.Array:
    scales = _numbers(key, value)
    if scales.ndim > 2 or scales.shape[:1] not in ((), (1,), (count,)):
        raise ModelError(
            f"{key} has shape {scales.shape}, but takes one entry per {unit} with the root's "
            f"first: ({count},), or ({count}, d) with d features"
        )
    if not isinstance(scales, jax.core.Tracer) and np.any(np.array(scales) < 0):
        raise ModelError(f"{key} is a standard deviation, so it must not be negative")
    return jnp.asarray(scales)


def _square_root(cov: Any) -> Any:
    """``L`` with ``L Lᵀ = cov``, for a stack of matrices that may be singular."""
    if isinstance(cov, np.ndarray):
        return _eigen_root(cov)
    root = _semidefinite_cholesky(cov.astype(float))
    if not isinstance(root, jax.core.Tracer) and np.isnan(root).any():
        raise ModelError(_NOT_A_COVARIANCE)
    return root


def _eigen_root(cov: Floats) -> Floats:
    # Factor the correlations, so that a feature in small units is not mistaken for rounding.
    sd = np.sqrt(np.abs(np.diagonal(cov, axis1=-2, axis2=-1)))[..., None]
    unit = np.where(sd > 0, sd, 1.0)
    correlation = cov / unit / unit.mT
    values, vectors = np.linalg.eigh(correlation)
    if values.min() < -1e-6 or np.abs(correlation - correlation.mT).max() > 1e-6:
        raise ModelError(_NOT_A_COVARIANCE)
    values[values < 8 * cov.shape[-1] * np.finfo(float).eps] = 0.0
    return sd * vectors * np.sqrt(values)[..., None, :]


def _semidefinite_cholesky(cov: jax.Array) -> jax.Array:
    """Cholesky's method with a zero column for each zero pivot; NaN if ``cov`` has no such factor.

    Unlike an eigendecomposition, it has a derivative where eigenvalues repeat.
    """
    d, eps = cov.shape[-1], float(jnp.finfo(cov.dtype).eps)
    rest, columns = cov, []
    for j in range(d):
        pivot = rest[..., j, j, None]
        is_live = pivot > 8 * d * eps * cov[..., j, j, None]
        column = jnp.where(is_live, rest[..., j] / jnp.sqrt(jnp.where(is_live, pivot, 1.0)), 0.0)
        rest = rest - column[..., :, None] * column[..., None, :]
        columns.append(column)
    variance = jnp.abs(jnp.diagonal(cov, axis1=-2, axis2=-1))
    allowed = eps ** (2 / 3) * variance[..., :, None] * variance[..., None, :]
    is_valid = jnp.all(rest * rest <= allowed, axis=(-2, -1), keepdims=True)
    return jnp.stack(columns, axis=-1) * jnp.where(is_valid, 1.0, jnp.nan)
