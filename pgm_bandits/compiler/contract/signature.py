"""Calling a user's model with the keywords that it accepts."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import jax
from numpyro.primitives import Messenger

from pgm_bandits.base.errors import ModelError
from pgm_bandits.compiler.graph.nodes import Data
from pgm_bandits.modelling.contexts import ContextSpec

_KEYWORDS = tuple(data.value for data in Data)


@dataclass(frozen=True, eq=False)
class KeywordModel:
    """A model that takes all four keywords, and passes on those that ``function`` accepts."""

    function: Callable[..., Any]
    accepted: tuple[str, ...]
    spec: ContextSpec  # a named context arrives as an (n, p) array, and is passed on as a dict

    def __call__(
        self, *, action: Any, context: Any = None, reward: Any = None, trials: Any = None
    ) -> Any:
        if self.spec.names:
            context = _Fields(
                (name, self._field(context, j)) for j, name in enumerate(self.spec.names)
            )
        given = {"action": action, "context": context, "reward": reward, "trials": trials}
        return self.function(**{name: given[name] for name in self.accepted})

    def _field(self, context: Any, j: int) -> Any:
        values = jax.lax.slice_in_dim(context, j, j + 1, axis=1).reshape(-1)
        return values.astype(int) if self.spec.sizes[j] else values


class _Fields(dict[str, Any]):
    def __missing__(self, key: Any) -> Any:
        raise ModelError(
            f"The model reads context[{key!r}], but the context has the names {list(self)}. "
            "Read it by name, and list each name in compile's context=."
        )


def with_keywords(model: Callable[..., Any], spec: ContextSpec) -> KeywordModel:
    """Wrap a model, or raise `ModelError` with the wrapper that its signature needs."""
    if isinstance(model, KeywordModel):
        return replace(model, spec=spec)
    if not callable(model):
        raise ModelError(f"The model must be a NumPyro function, got {type(model).__name__}.")
    function = model
    while isinstance(function, Messenger) and function.fn is not None:  # handlers pass all on
        function = function.fn
    signature = inspect.signature(function)
    parameters = signature.parameters.values()
    names = {p.name for p in parameters if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    takes_any = any(p.kind is p.VAR_KEYWORD for p in parameters)
    accepted = tuple(name for name in _KEYWORDS if takes_any or name in names)
    try:
        signature.bind(**dict.fromkeys({"action", "reward", *accepted}))
    except TypeError:
        name = getattr(function, "__name__", "")
        name = name if name.isidentifier() else "your_model"
        arguments = ", ".join(
            "..."
            if p.kind is p.POSITIONAL_ONLY
            else f"{p.name}={p.name if p.name in accepted else '...'}"
            for p in parameters
            if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)
        )
        raise ModelError(
            "A model is called with the keywords action and reward, and with context and trials "
            f"if it takes them, but this one's signature is {name}{signature}. Wrap it, passing "
            "action, context and reward to the arguments that they match:\n\n"
            "    def wrapped(action, context=None, reward=None):\n"
            f"        {name}({arguments})"
        ) from None
    return KeywordModel(model, accepted, spec)
