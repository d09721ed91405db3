"""Turn ``--model`` into a prior, or a saved agent. The only place where a user's code is loaded."""

import inspect
import runpy
import sys
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.agent.storage import archive
from pgm_bandits.agent.storage.model import saved_tree
from pgm_bandits.base.errors import NeedsModel
from pgm_bandits.logs.columns import PRESETS, UsageError
from pgm_bandits.logs.states import Notes
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.posterior import dispatch
from pgm_bandits.posterior.posterior import Posterior, inference_of

Actions = Hierarchy | int | None


def load_state(path: Path, model: str | None = None, seed: int | None = None) -> HierTS:
    """The model's name inside the file is only ever shown. Code runs if the user names it."""
    if model is not None:
        contents = archive.read(path)
        with archive.damage_named(path):
            tree = saved_tree(contents)
        return HierTS.load(path, model=load_model(model, tree)[0], seed=seed)
    try:
        return HierTS.load(path, seed=seed)
    except NeedsModel:
        name = Notes.saved(path).read("habits").get("model")
        origin = f" It was fitted with {name!r}." if name else ""
        message = f"{path} needs its model's code: pass --model FILE.py:FUNCTION.{origin}"
        raise NeedsModel(message) from None


def compile_prior(
    name: str, actions: Actions, settings: dict[str, Any], context: ContextSpec, **options: Any
) -> Posterior:
    """Compile a preset, or a function in a file, with any further keywords of `compile`."""
    if name in PRESETS:
        model = _preset(name, actions, settings)
    elif settings:
        raise UsageError(f"--set is for the presets, not for {name}")
    else:
        model, actions, own = load_model(name, actions)
        context = own if own.names or not context.width else context
    if actions is None:
        raise UsageError(f"{name} needs a catalogue, or --actions N")
    fields = zip(context.names, context.categories, strict=True)
    named = {name: category.levels if category else float for name, category in fields}
    shape: dict[str, Any] = {"context": named} if named else {"context_dim": context.width or None}
    return dispatch.compile(model, actions=actions, **shape, **options)


def _preset(name: str, tree: Actions, settings: dict[str, Any]) -> Callable[..., Any]:
    from pgm_bandits import presets

    if not isinstance(tree, Hierarchy):
        raise UsageError(f"the {name} preset needs a catalogue")
    preset = getattr(presets, name)
    known = list(inspect.signature(preset).parameters)[1:]
    if unknown := [key for key in settings if key not in known]:
        raise UsageError(f"the {name} preset has no {unknown[0]!r}, only {', '.join(known)}")
    return preset(tree, **settings)


def load_model(reference: str, actions: Any) -> tuple[Callable[..., Any], Any, ContextSpec]:
    """Run ``FILE.py:FUNCTION``'s file. Returns the model, its actions and its context.

    The function is a model, which gets the catalogue if it has a ``tree`` parameter. Or it takes
    only ``tree``, or nothing, and returns a model or a compiled prior.
    """
    file, _, name = reference.rpartition(":")
    if not file or not name.isidentifier():
        raise UsageError(f"--model is {', '.join(PRESETS)} or FILE.py:FUNCTION, not {reference!r}")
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
            raise UsageError(f"{reference} takes a tree, so it needs a catalogue")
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
