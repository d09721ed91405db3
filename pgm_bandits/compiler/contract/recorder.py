"""The NumPyro handler that makes a model a function of noise.

A Gaussian site becomes ``loc + scale * eps`` for an input ``eps``, so centred, non-centred and
additive spellings all come out alike. Any other latent site is a function of an unconstrained
input of its own. On request, a heavy-tailed site becomes a Gaussian one whose ``eps`` is multiplied
by local scales, which are a further site.
"""

from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions.transforms import ExpTransform, biject_to
from numpyro.primitives import Messenger

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.contract import distributions
from pgm_bandits.modelling.primitives import LOCAL_SCALES


class Kind(Enum):
    """What a site of the model is to the compiler."""

    GAUSSIAN = auto()
    FREE = auto()  # any other latent site
    OBSERVED = auto()  # factors too
    FIXED = auto()  # given its value by scan or by a handler of the model's own
    DETERMINISTIC = auto()


IMPLIED = " (local scales)"  # ends the name of a site that the model does not declare
_STATIC = {"static": True}
_NUMERIC = (jax.Array, np.ndarray, np.number, np.bool_, int, float)


@jax.tree_util.register_dataclass
@dataclass
class Site:
    """One site. Its arrays are JAX values while the model runs, and graph nodes afterwards."""

    value: Any
    name: str = field(default="", metadata=_STATIC)
    kind: Kind = field(default=Kind.DETERMINISTIC, metadata=_STATIC)
    distribution: type = field(default=object, metadata=_STATIC)
    input_shape: tuple[int, ...] = field(default=(), metadata=_STATIC)
    is_log: bool = field(default=False, metadata=_STATIC)  # the input is the value's log
    is_discrete: bool = field(default=False, metadata=_STATIC)
    is_reweighted: bool = field(default=False, metadata=_STATIC)  # by a mask or a scale handler
    is_heavy: bool = field(default=False, metadata=_STATIC)  # Gaussian, given local scales
    is_local: bool = field(default=False, metadata=_STATIC)  # it holds such scales
    is_proper: bool = field(default=True, metadata=_STATIC)
    parameters: list[Any] = field(default_factory=list)
    scales: list[Any] = field(default_factory=list)
    log_prior: Any = None  # of a free site's input, with a term for each independent part
    # For sites with a given value: the density, and by name what `rewards` reads, one per row.
    log_prob: Any = None
    terms: dict[str, Any] = field(default_factory=dict)

    @property
    def has_input(self) -> bool:
        return self.kind in (Kind.GAUSSIAN, Kind.FREE)


class Recorder(Messenger):
    """Gives each latent site its value from ``supply(name, shape)``, and records all sites.

    ``withheld`` holds the values of observed sites, for a run in which the model is not given them.
    """

    def __init__(
        self,
        supply: Callable[[str, tuple[int, ...]], Any],
        withheld: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._supply, self._withheld = supply, withheld or {}
        self.heavy: Container[str] = ()  # the sites to write as Gaussian given local scales
        self.sites: dict[str, Site] = {}
        self.distributions: dict[str, Any] = {}
        self.obstacles: list[str] = []
        self.is_busy = False  # so that an error of ours is not blamed on the model

    def process_message(self, msg: dict[str, Any]) -> None:
        self.is_busy = True
        msg["stop"] = True  # handlers around the call to compile have no say
        name = msg.get("name")
        match msg["type"]:
            case "sample":
                self._add(self._sample(msg))
            case "deterministic":
                self._deterministic(name, msg["value"])
            case "plate":
                _check_plate(name, *msg["args"])
            case "prng_key":
                raise ModelError(
                    "The model asks for a random key, so it is not pure. Draw random values with "
                    "numpyro.sample, or make them once, outside the model."
                )
            case "control_flow":
                msg["kwargs"]["rng_key"] = jax.random.PRNGKey(0)
                self.obstacles.append(
                    "The model uses NumPyro's scan or cond, which the compiler does not look into."
                )
            case other:
                where = f"Site {name!r}" if name else "The model"
                self.obstacles.append(f"{where} uses numpyro.{other}, which no proof covers.")
        self.is_busy = False

    def _add(self, site: Site) -> None:
        if site.name in self.sites:
            raise ModelError(f"Two sites are named {site.name!r}. Give each a name of its own.")
        self.sites[site.name] = site

    def _deterministic(self, name: Any, value: Any) -> None:
        with suppress(TypeError, ValueError):  # NumPyro also allows values that are not arrays
            value = jnp.asarray(value)
        if isinstance(value, jax.Array):
            self._add(Site(value, name))

    def _sample(self, msg: dict[str, Any]) -> Site:
        name, fn = msg["name"], msg["fn"]
        base = distributions.unwrapped(fn, masks=True)
        self.distributions[name] = fn
        if msg["scale"] is not None:
            self.obstacles.append(f"Site {name!r} is under a scale handler.")
        if distributions.unwrapped(fn) is not base:
            self.obstacles.append(f"Site {name!r} is masked.")
        if name in self._withheld and msg["value"] is None:
            msg["value"], msg["is_observed"] = self._withheld[name], True

        site = Site(None, name, distribution=type(base), is_discrete=distributions.is_discrete(fn))
        site.is_reweighted = msg["scale"] is not None or distributions.unwrapped(fn) is not base
        leaves = jax.tree.leaves((fn, msg["scale"]))
        site.parameters = [jnp.asarray(leaf) for leaf in leaves if isinstance(leaf, _NUMERIC)]
        site.scales = [jnp.asarray(scale) for scale in distributions.scales_of(fn)]
        if site.is_discrete and not msg["is_observed"]:
            raise ModelError(
                f"Site {name!r} is a discrete latent ({type(base).__name__}), and every engine "
                "needs continuous ones. Sum it out, for example with dist.MixtureSameFamily. If it "
                "is the reward, pass obs=reward."
            )
        if msg["value"] is None:
            shape = tuple(msg["kwargs"]["sample_shape"]) + tuple(fn.shape())
            site.is_local = bool(msg["infer"].get(LOCAL_SCALES))
            msg["value"] = self._latent(site, fn, shape)
        else:
            site.kind = Kind.OBSERVED if msg["is_observed"] else Kind.FIXED
            _observe(site, fn, jnp.asarray(msg["value"]), msg["scale"])
            site.parameters.append(site.log_prob)
        site.value = jnp.asarray(msg["value"])
        return site

    def _latent(self, site: Site, fn: Any, shape: tuple[int, ...]) -> Any:
        site.is_heavy = distributions.is_heavy(fn)
        if site.name in self.heavy or distributions.is_gaussian(fn):
            site.kind, site.input_shape = Kind.GAUSSIAN, distributions.noise_shape(fn, shape)
            eps = self._supply(site.name, site.input_shape)
            if site.is_heavy:
                law, to_scale = distributions.mixing(fn, site.input_shape)
                scales = Site(None, site.name + IMPLIED, is_local=True)
                scales.value = self._latent(scales, law, law.shape())
                self._add(scales)
                eps = eps * to_scale(scales.value)
            return distributions.from_noise(fn, eps)
        base = distributions.unwrapped(fn)
        try:
            constrain = biject_to(base.support)
        except NotImplementedError:
            raise ModelError(
                f"Site {site.name!r} has the support {fn.support}, which NumPyro cannot map to "
                "real numbers. Give its distribution a continuous support."
            ) from None
        site.kind, site.input_shape = Kind.FREE, tuple(constrain.inverse_shape(shape))
        site.is_log = type(getattr(constrain, "base_transform", constrain)) is ExpTransform
        site.is_proper = distributions.is_proper(fn)
        free = self._supply(site.name, site.input_shape)
        value = constrain(free)
        site.log_prior = base.log_prob(value) + constrain.log_abs_det_jacobian(free, value)
        site.parameters.append(site.log_prior)  # a class of the user's may keep them anywhere
        return value


def _observe(site: Site, fn: Any, value: Any, weight: Any) -> None:
    base = distributions.unwrapped(fn, masks=True)
    scored = fn
    while type(scored) is dist.Independent and weight is None:  # to_event only sums the rows
        scored = scored.base_dist
    try:
        site.log_prob = scored.log_prob(value.astype(int) if site.is_discrete else value)
    except (TypeError, ValueError) as error:
        raise ModelError(
            f"Site {site.name!r} cannot score a value of shape {value.shape} with a distribution "
            f"of shape {fn.shape()}: {error}. Its parameters need one entry per row, such as "
            "theta[action]."
        ) from error
    if weight is not None:
        site.log_prob = weight * site.log_prob
    shape = jnp.broadcast_shapes(fn.shape(), value.shape)
    for _, way in () if "log_prob" in vars(base) else distributions.spellings_of(type(base)):
        for key in filter(None, (way.predictor, way.over, way.total, *way.own)):
            term = jnp.asarray(getattr(base, key), float)
            is_vector = getattr(base.arg_constraints.get(key), "event_dim", 0)  # as cutpoints are
            site.terms[key] = (term if is_vector else jnp.broadcast_to(term, shape)).ravel()
    support = getattr(base.support, "base_constraint", base.support)
    limits = {"lower_bound": 0, "upper_bound": 1} if support is dist.constraints.boolean else {}
    for key in ("lower_bound", "upper_bound"):
        if (limit := getattr(support, key, limits.get(key))) is not None:
            site.terms[key] = jnp.asarray(limit, float)


def _check_plate(name: Any, size: int, subsample_size: int | None) -> None:
    if subsample_size not in (None, size):
        raise ModelError(
            f"Plate {name!r} is subsampled, which would make the posterior random and drop "
            "rewards. Remove subsample_size: the engines pool rows themselves."
        )
