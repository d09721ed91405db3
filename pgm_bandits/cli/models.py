"""Turn ``--model`` into a compiled prior. The only place where a user's code is loaded."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import typer

from pgm_bandits.cli.compiling import announce_compiling
from pgm_bandits.cli.options import PRESETS
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior import dispatch
from pgm_bandits.posterior.posterior import Posterior, inference_of

Actions = Hierarchy | int | None


def compile_prior(
    name: str,
    actions: Actions,
    settings: dict[str, Any],
    *,
    context: ContextSpec,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
) -> Posterior:
    """Compile a preset, or a function in a file."""
    announce_compiling()
    if name in PRESETS:
        model = _preset(name, actions, settings)
    elif settings:
        raise typer.BadParameter(f"--set is for the presets, not for {name}")
    else:
        model, actions, own = load_model(name, actions)
        context = own if own.names or not context.width else context
    if actions is None:
        raise typer.BadParameter(f"{name} needs a catalogue, or --actions N")
    fields = zip(context.names, context.categories, strict=True)
    named = {name: category.levels if category else float for name, category in fields}
    shape: dict[str, Any] = {"context": named} if named else {"context_dim": context.width or None}
    return dispatch.compile(model, actions=actions, method=method, seed=seed, draws=draws, **shape)


def _preset(name: str, tree: Actions, settings: dict[str, Any]) -> Callable[..., Any]:
    from pgm_bandits import presets

    if not isinstance(tree, Hierarchy):
        raise typer.BadParameter(f"the {name} preset needs a catalogue")
    preset = getattr(presets, name)
    known = list(inspect.signature(preset).parameters)[1:]
    if unknown := [key for key in settings if key not in known]:
        problem = f"the {name} preset has no {unknown[0]!r}, only {', '.join(known)}"
        raise typer.BadParameter(problem, param_hint="--set")
    return preset(tree, **settings)


def load_model(reference: str, actions: Any) -> tuple[Callable[..., Any], Any, ContextSpec]:
    """Run ``FILE.py:FUNCTION``'s file. Returns the model, its actions and its context.

    The function is a model, which gets the catalogue if it has a ``tree`` parameter. Or it takes
    only ``tree``, or nothing, and returns a model or a compiled prior.
    """
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        problem = f"expected {', '.join(PRESETS)} or FILE.py:FUNCTION, not {reference!r}"
        raise typer.BadParameter(problem, param_hint="--model")
    path = Path(file)
    if not path.is_file():
        raise ValueError(f"{file}: no such model file")
    with _running(path):
        namespace = runpy.run_path(str(path))
    model: Any = namespace.get(name)
    if not callable(model):
        functions = [key for key, value in namespace.items() if inspect.isfunction(value)]
        raise ValueError(
            f"{file} has no function {name!r}. It has: {', '.join(functions) or 'none'}."
        )
    parameters = inspect.signature(model).parameters
    own_actions, context = None, ContextSpec()
    if "tree" in parameters:
        if not isinstance(actions, Hierarchy):
            raise typer.BadParameter(f"{reference} takes a tree, so it needs a catalogue")
        model = partial(model, tree=actions)
    elif isinstance(namespace.get("tree"), Hierarchy):
        own_actions = namespace["tree"]
    if set(parameters) <= {"tree"}:
        with _running(path):
            model = model()
    if isinstance(model, Posterior):
        compiled = inference_of(model).compiled
        model, context = compiled.structure.model, compiled.structure.context
        own_actions = compiled.hierarchy or compiled.labels.values
    return model, _agreed(reference, own_actions, actions), context


def _agreed(reference: str, own: Any, given: Any) -> Any:
    """A model indexes by code, so a catalogue in another order would credit the wrong items."""
    if own is None or given is None:
        return given if own is None else own
    ours, theirs = (getattr(each, "actions", each) for each in (own, given))
    if len(ours) != given if isinstance(given, int) else [*map(str, ours)] != [*map(str, theirs)]:
        raise ValueError(
            f"{reference} is written for its own {len(ours):,} actions, which are not the "
            "catalogue's in the same order. Give the function a `tree` parameter, and it will "
            "get the catalogue."
        )
    return own if isinstance(given, int) else given


@contextmanager
def _running(path: Path) -> Iterator[None]:
    """Let the file import its neighbours, as a script can, and name the line on which it fails."""
    folder = str(path.resolve().parent)
    sys.path.insert(0, folder)
    try:
        yield
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        lines = [frame.lineno for frame in frames if frame.filename == str(path)]
        where = f"{path}, line {lines[-1]}" if lines else str(path)
        raise ValueError(f"{where}: {type(error).__name__}: {error}") from error
    finally:
        sys.path.remove(folder)
