"""Running a model under JAX's tracer, the ways in which that fails, and seeded inputs for it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any

import jax
import numpy as np
import numpyro

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.contract import distributions
from pgm_bandits.compiler.contract.recorder import Kind, Recorder, Site
from pgm_bandits.compiler.graph.evaluate import Shapes
from pgm_bandits.compiler.graph.jaxprs import Supply, capture, eagerly
from pgm_bandits.compiler.graph.nodes import Coded, Data, Node, rewrite
from pgm_bandits.modelling.contexts import ContextSpec

FEW = 7


@dataclass(frozen=True)
class Trace:
    """A model's sites as graph nodes, in the order of their declaration."""

    sites: dict[str, Site]
    obstacles: list[str]  # what the handler saw that no proof covers
    rows: int

    @property
    def inputs(self) -> dict[str, tuple[int, ...]]:
        """The shape of each latent site's input."""
        return {name: site.input_shape for name, site in self.sites.items() if site.has_input}

    @property
    def samples(self) -> list[Site]:
        return [site for site in self.sites.values() if site.kind is not Kind.DETERMINISTIC]

    @property
    def density(self) -> list[Node]:
        """Every node that the joint density reads."""
        return jax.tree.leaves(self.samples)


@dataclass(frozen=True)
class Problem:
    """A model that takes all four keywords, with the sizes that it is compiled for."""

    model: Callable[..., Any]
    n_actions: int
    context: ContextSpec
    heavy: frozenset[str] = frozenset()  # the sites to write as Gaussian given local scales

    def data(self, rows: int, supply: Supply) -> dict[Data, Any]:
        data = {Data.ACTION: supply(Data.ACTION, (rows,), np.int64), Data.CONTEXT: None}
        data |= {key: supply(key, (rows,), np.float64) for key in (Data.REWARD, Data.TRIALS)}
        if self.context.width:
            data[Data.CONTEXT] = supply(Data.CONTEXT, (rows, self.context.width), np.float64)
        return data

    def run(self, recorder: Recorder, data: Mapping[Data, Any]) -> None:
        recorder.heavy = self.heavy
        # Zero scales are allowed here, and the contract's checks stand in for validation.
        with self._explaining(recorder), numpyro.validation_enabled(False), recorder:
            self.model(**{key.value: data.get(key) for key in Data})

    def trace(
        self,
        rows: int,
        *,
        mark_rows: bool = False,
        concrete: Mapping[Any, Any] | None = None,
        withhold: str | None = None,
    ) -> Trace:
        """Trace the model on ``rows`` abstract rows.

        With ``concrete`` the data are those arrays, on which Python may branch. With ``withhold``
        the model gets ``reward=None``, and the site of that name is observed behind its back.
        """
        obstacles: list[str] = []

        def sites(supply: Supply) -> list[Site]:
            data = self.data(rows, supply)
            recorder = Recorder(
                lambda name, shape: supply(name, shape, np.float64),
                {withhold: data.pop(Data.REWARD)} if withhold else None,
            )
            with nullcontext() if concrete is None else eagerly():
                if concrete is not None:
                    data = {k: jax.device_put(concrete[k]) for k in data if data[k] is not None}
                self.run(recorder, data)
                if concrete is not None:
                    _validate(recorder)
            obstacles.extend(recorder.obstacles)
            return list(recorder.sites.values())

        try:
            found = capture(sites, rows if mark_rows else None)
        except jax.errors.UnexpectedTracerError as error:
            raise ModelError(_LEAK) from error
        except ModelError as error:
            error.__notes__ = []  # JAX's note on its own traceback would bury the advice
            raise
        if any(self.context.sizes):
            nodes, layout = jax.tree.flatten(found)
            found = jax.tree.unflatten(layout, rewrite(nodes, self._coded))
        return Trace({site.name: site for site in found}, obstacles, rows)

    def _coded(self, node: Node) -> Node:
        """An input of its own for a categorical field, so that each term shows which it reads."""
        if node.op == "slice" and node.inputs[0].value is Data.CONTEXT:
            field = node.params["start_indices"][1]
        elif node.value is Data.CONTEXT and self.context.width == 1:
            field = 0
        else:
            return node
        if not self.context.sizes[field]:
            return node
        return Node("input", node.shape, node.dtype, value=Coded(field))

    @contextmanager
    def _explaining(self, recorder: Recorder) -> Iterator[None]:
        try:
            yield
        except ModelError:
            raise
        except jax.errors.UnexpectedTracerError as error:
            raise ModelError(_LEAK) from error
        except Exception as error:
            if recorder.is_busy:
                raise
            raise ModelError(_advice(error, self.context)) from error


_LEAK = (
    "A traced value escaped from the model, so it is not pure. Keep no array from one call to the "
    "next, and call numpyro.sample outside jax.jit, jax.vmap and jax.lax.scan."
)
_BAD_INDEX = ("are valid indices", "non-tuple sequence", "Indexer must have integer")


def _validate(recorder: Recorder) -> None:
    for name, site in recorder.sites.items():
        if site.kind is Kind.FREE:
            try:
                distributions.unwrapped(recorder.distributions[name]).validate_args(strict=False)
            except ValueError as error:
                raise ModelError(f"At site {name!r}, the {error}") from error


def _advice(error: Exception, spec: ContextSpec) -> str:
    """The cause and the fix for an error that the model itself raised."""
    said = f"{type(error).__name__}: {str(error).partition(chr(10))[0]}"
    frames, trace = [], error.__traceback__
    while trace is not None:
        frames.append(trace.tb_frame.f_code.co_name)
        trace = trace.tb_next
    if "unique" in frames or "unique()" in str(error) or "unhashable type" in said:
        return (
            "The model counts or lists the distinct values in its data, as len(np.unique(action)) "
            "does. A batch may hold any few actions, so write the number of actions as a constant."
        )
    if isinstance(error, jax.errors.TracerArrayConversionError):
        return (
            "The model hands a traced value to NumPy, as when a NumPy table is indexed by action. "
            "Wrap the table, as in jnp.asarray(table)[action], and call jnp functions, not np."
        )
    if isinstance(error, jax.errors.JAXTypeError | jax.errors.JAXIndexError):
        return (
            "The model needs the concrete value of its data or of a latent site, for a Python if, "
            "a list index or a shape. Use jnp.where and jnp arrays, and write sizes as constants. "
            f"({said})"
        )
    if any(phrase in said for phrase in _BAD_INDEX):
        return (
            "The model indexes with something other than an array of integers. Convert a list or "
            "a pandas column, as in np.asarray(index), and a float, as in index.astype(int). "
            f"({said})"
        )
    if "process_message" in frames and "Incompatible shapes" in said:
        return (
            f"A site does not fit the plate around it. ({said}) Put the reward outside the plates "
            "of actions and groups: it has one entry per row."
        )
    if not spec.width and "None" in said:
        return (
            f"The model raised {said}. It was called with context=None. If it needs a context, "
            "pass compile its names as context=, or its number of columns as context_dim=."
        )
    context = f"of shape (n, {spec.width})" if spec.width else "None"
    if spec.names:
        context = f"a dict of (n,) arrays named {list(spec.names)}"
    return (
        f"The model raised {said}. It is called with integer action codes and rewards of shape "
        f"(n,), for any n, and context {context}."
    )


def data_probe(problem: Problem, trace: Trace, wide: bool = False) -> dict[Any, Any]:
    """`FEW` rows. Unless ``wide``, their values lie in (0, 1), where most functions are defined."""
    rng = np.random.default_rng(int(wide))

    def reals(*shape: int) -> np.ndarray:
        return rng.normal(0, 30, shape) if wide else rng.uniform(0.1, 0.9, shape)

    action = rng.integers(problem.n_actions, size=FEW)
    action[[1, 2] if wide else [0, 3]] = problem.n_actions - 1, 0
    action[-1] = action[-2]  # rows may affect each other only when they share an action
    is_count = any(site.is_discrete for site in trace.samples)
    context = reals(FEW, problem.context.width)
    for field, size in enumerate(problem.context.sizes):
        if size:
            context[:, field] = rng.permutation([0, size - 1, *rng.integers(size, size=FEW - 2)])
    return {
        Data.ACTION: action,
        Data.CONTEXT: context,
        Data.REWARD: (np.arange(FEW) % (2 + wide) == wide) * 1.0 if is_count else reals(FEW),
        Data.TRIALS: rng.permutation(FEW) + 1.0,
    }


def latent_probe(shapes: Shapes, seed: int = 0) -> dict[Any, Any]:
    """Standard normal values for the latent sites' inputs."""
    rng = np.random.default_rng(seed)
    return {name: rng.standard_normal(shape) for name, shape in shapes.items()}


def every_action(problem: Problem) -> dict[Any, Any]:
    """A row for each action, with one context.

    With categories, each action meets their first levels and their last, and every level occurs.
    """
    sizes, action = np.array(problem.context.sizes, int), np.arange(problem.n_actions)
    context = np.linspace(0.2, 0.8, len(sizes))
    if sizes.any():
        steps = np.r_[np.zeros_like(action), np.full_like(action, -1), : sizes.max()]
        action = np.arange(len(steps)) % problem.n_actions
        context = np.where(sizes, steps[:, None] % np.maximum(sizes, 1), context)
    return {Data.ACTION: action, Data.CONTEXT: context, Data.REWARD: 1.0, Data.TRIALS: 1.0}


def agree(first: Any, second: Any) -> bool:
    """Whether two results are equal but for rounding, single precision's included."""
    if np.shape(first) != np.shape(second):
        return False
    first, second = np.asarray(first, float), np.asarray(second, float)
    size = np.abs(first[np.isfinite(first)]).max(initial=1e-3)
    return bool(np.allclose(first, second, rtol=1e-5, atol=1e-9 * size, equal_nan=True))
