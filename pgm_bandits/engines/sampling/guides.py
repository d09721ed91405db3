"""Variational families: what the ``"svi"`` engine needs of one, and any NumPyro guide as one."""

import copy
import inspect
from collections.abc import Callable
from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax.flatten_util import ravel_pytree
from numpyro import handlers
from numpyro.distributions import constraints
from numpyro.distributions.transforms import biject_to
from numpyro.infer.autoguide import AutoGuide

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import ModelError
from pgm_bandits.base.float64 import float64, freeze
from pgm_bandits.engines.sampling.latents import Messages, is_latent, log_density
from pgm_bandits.engines.sampling.program import Program
from pgm_bandits.evidence.rows import Rows

_KEYWORDS = ("action", "context", "reward", "trials")
_PARTICLES = 8


class Guide(Protocol):
    """A family of distributions over standard coordinates, with a flat vector of parameters."""

    n_parameters: int
    steps: int  # in one call of `improve`

    def start(self, rng: np.random.Generator) -> Floats:
        """The first parameters. NumPy."""

    def draw(self, seed: Any, parameters: Any) -> Any:
        """One ``z``. JAX."""

    def improve(self, parameters: Any, rows: Rows | None, seed: Any, pace: Any) -> tuple[Any, Any]:
        """New parameters, and the ELBO at each step. ``pace`` falls from 1 as it settles. JAX."""


class NumPyroGuide:
    """The user's guide, fitted by Adam.

    It may be a function with the model's signature, an ``AutoGuide``, or anything that makes an
    ``AutoGuide`` from the model. It is called with one stand-in row: the contract leaves no latent
    site that belongs to a row.
    """

    steps = 400

    def __init__(self, program: Program, guide: Callable[..., Any]) -> None:
        if not callable(guide):
            raise ValueError(
                f"guide= takes a NumPyro guide, such as autoguide.AutoNormal, and not {guide!r}."
            )
        self._program = program
        self._guide, self._keywords = _bind(guide, program.structure.model)
        # An AutoGuide sets itself up on its first call, which must be eager. Do that in the user's
        # own precision, as they would.
        trace = self._trace({}, jax.random.key(0), jax.tree.map(np.array, program.example))
        self._check(trace)
        sites = {name: site for name, site in trace.items() if site["type"] == "param"}
        self._supports = {
            n: s["kwargs"].get("constraint", constraints.real) for n, s in sites.items()
        }
        free = {name: biject_to(self._supports[name]).inv(sites[name]["value"]) for name in sites}
        free = jax.tree.map(lambda value: np.array(value, float), free)
        with float64():
            flat, self._unflatten = ravel_pytree(free)
            self._start, self.n_parameters = np.array(flat, float), len(flat)
            with numpyro.validation_enabled(False):
                self._sample = freeze(self._propose, np.int64(0), self._start, program.example)

    def _trace(self, values: dict[str, Any], key: Any, row: Rows) -> Messages:
        arguments = self._program.arguments(row)
        guide = handlers.substitute(handlers.seed(self._guide, key), data=values)
        return handlers.trace(guide).get_trace(**{name: arguments[name] for name in self._keywords})

    def _check(self, trace: Messages) -> None:
        for name, shape in self._program.layout.value_shapes.items():
            if name not in trace or not is_latent(trace[name]):
                raise ModelError(f"The guide must sample the model's latent site {name!r}.")
            if (found := jnp.shape(trace[name]["value"])) != shape:
                raise ModelError(
                    f"The site {name!r} has the shape {shape} in the model, and {found} in the "
                    "guide. Make them the same."
                )
        for name, site in trace.items():
            if is_latent(site) and site["fn"].support.is_discrete:
                raise ModelError(f"The guide's site {name!r} is discrete. Make it continuous.")

    def _propose(self, seed: Any, parameters: Any, row: Rows) -> tuple[dict[str, Any], Any]:
        """One draw of the model's latent sites, and its log density ``log q`` under the guide."""
        free = self._unflatten(parameters)
        values = {name: biject_to(self._supports[name])(free[name]) for name in free}
        trace = self._trace(values, jax.random.key(seed), row)
        log_q = sum(log_density(s, s["value"]) for s in trace.values() if s["type"] == "sample")
        names = self._program.layout.shapes
        return {name: jnp.asarray(trace[name]["value"], float) for name in names}, log_q

    def start(self, rng: np.random.Generator) -> Floats:
        return self._start.copy()

    def draw(self, seed: Any, parameters: Any) -> Any:
        values, _ = self._sample(seed, parameters, self._program.example)
        return self._program.standardise(values)[0]

    def improve(self, parameters: Any, rows: Rows | None, seed: Any, pace: Any) -> tuple[Any, Any]:
        """Ascend ``E_q[log p(z, rows) - log |d values / dz| - log q(values)]``."""
        program, adam = self._program, numpyro.optim.Adam(lambda _: 0.05 * pace, b2=0.99)

        def elbo(parameters: Any, seed: Any) -> Any:
            values, log_q = self._sample(seed, parameters, program.example)
            z, log_jacobian = program.standardise(values)
            return program.log_joint(z, rows) - log_jacobian - log_q

        def step(state: Any, seeds: Any) -> tuple[Any, Any]:
            def loss(parameters: Any) -> tuple[Any, None]:
                return -jax.vmap(elbo, (None, 0))(parameters, seeds).mean(), None

            (value, _), state = adam.eval_and_stable_update(loss, state)
            return state, -value

        seeds = jax.random.randint(jax.random.key(seed), (self.steps, _PARTICLES), 0, 2**62)
        state, elbos = jax.lax.scan(step, adam.init(parameters), seeds)
        return adam.get_params(state), elbos


def _bind(guide: Any, model: Any) -> tuple[Callable[..., Any], list[str]]:
    """The guide to call, and which of the model's keywords it takes."""
    if isinstance(guide, AutoGuide):
        # A copy, so that setting it up leaves the user's own as it was.
        return copy.deepcopy(guide, {id(guide.model): guide.model}), _accepted(guide.model)
    parameters = inspect.signature(guide).parameters.values()
    needs_model = any(
        p.name not in _KEYWORDS and p.default is p.empty and p.kind <= p.POSITIONAL_OR_KEYWORD
        for p in parameters
    )
    if not needs_model:
        return guide, _accepted(guide)
    made = guide(model)
    return made, _accepted(made)


def _accepted(function: Any) -> list[str]:
    while isinstance(function, numpyro.primitives.Messenger):
        function = function.fn
    parameters = inspect.signature(function).parameters
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters.values())
    return [name for name in _KEYWORDS if takes_any or name in parameters]
