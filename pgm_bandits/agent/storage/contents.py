"""What a saved agent holds: its model, its evidence, its policy and its working state."""

import json
import math
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from pgm_bandits import policies
from pgm_bandits.agent.chooser import Chooser
from pgm_bandits.agent.horizon import Horizon
from pgm_bandits.agent.learner import Learner
from pgm_bandits.agent.requests import Requests
from pgm_bandits.agent.state import AgentState
from pgm_bandits.agent.storage import archive, first_format, model, second_format
from pgm_bandits.agent.storage.archive import Contents, FilePath, damage_named
from pgm_bandits.base.arrays import nest, unnest
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.evidence.protocol import Evidence
from pgm_bandits.gaussian.random import new_stream
from pgm_bandits.modelling.recipes import Model
from pgm_bandits.posterior.compiled import Compiled

_OUR_POLICIES = {
    cls.__name__: cls for cls in (policies.Thompson, policies.BayesUCB, policies.Greedy)
}


def save(state: AgentState, path: FilePath) -> None:
    """Write the agent, unless that would overwrite the work of another process."""
    with state.save_lock:  # so that an older state cannot land on top of a newer one
        with state.learner.lock:
            contents = pack(state)
        before = state.origin and _identity(path)
        if state.origin and before and state.origin[0] == before[0] and state.origin != before:
            raise StateFileError(
                f"{path} has changed since this agent loaded or saved it, so nothing was written. "
                "Save to another file, or load it again and add your rows to that. Writers can "
                "take turns with `pgm-bandits update` or pgm_bandits.logs.editing."
            )
        archive.write(path, contents)
        state.origin = _identity(path)


def load(
    path: FilePath, code: Model | None, guide: Model | None, *, has_policy: bool
) -> AgentState:
    """If the caller ``has_policy`` to put in place of the saved one, that may be the user's own."""
    origin, contents = _identity(path), archive.read(path)
    version = contents.header["version"]
    with damage_named(path):
        contents = first_format.upgraded_header(contents) if version == 1 else contents
        contents = second_format.upgraded_header(contents) if version <= 2 else contents
        chooser = _unpack_chooser(path, contents.header, has_policy)
    compiled = model.unpack(path, contents, code, guide)
    with damage_named(path):
        if version == 1:
            contents = first_format.upgraded(compiled, contents)
        elif version == 2:
            contents = second_format.upgraded_evidence(compiled, contents)
        state = _unpack(path, contents, compiled, chooser)
        if version <= 2:
            second_format.upgrade(state)
    state.origin = origin
    return state


def _identity(path: FilePath) -> tuple[Path, str] | None:
    """What tells one save from another, unless there is no agent to lose."""
    try:
        return Path(path).resolve(), archive.edition(path)
    except (OSError, StateFileError):
        return None


def pack(state: AgentState) -> Contents:
    """Copies of everything to be saved, so that the agent can go on while they are written."""
    try:
        metadata = json.loads(json.dumps(state.metadata, allow_nan=False))
    except (TypeError, ValueError) as error:
        raise ValueError(f"metadata must hold only what JSON can: {error}") from None
    learner, chooser, policy = state.learner, state.chooser, state.chooser.policy
    player, is_ours = learner.current(), type(policy) in _OUR_POLICIES.values()
    if chooser.horizon:  # whoever loads the file may decide without ever saving
        chooser.horizon.begin(learner)
    header, arrays = model.pack(learner.compiled)
    header |= {
        "evidence": learner.evidence.kind,
        "refit_every": learner.refit_every,
        "is_stale": learner.is_stale,
        "log_decay": learner.log_decay,
        "left": learner.left if math.isfinite(learner.left) else None,
        "policy": {"name": type(policy).__name__, "settings": vars(policy) if is_ours else None},
        "horizon": chooser.horizon and asdict(chooser.horizon),
        "floor": chooser.floor,
        "metadata": metadata,
    }
    changing = {
        "stream": state.stream,
        "retired": state.requests.retired,
        **nest("evidence", learner.evidence.state()),
        **nest("player", player.state()),
        **nest("attachments", learner.attachments),
    }
    return Contents(header, arrays | {name: np.array(array) for name, array in changing.items()})


def _unpack_chooser(path: FilePath, header: dict[str, Any], has_policy: bool) -> Chooser:
    name, settings = header["policy"]["name"], header["policy"]["settings"]
    if settings is None and not has_policy:
        raise StateFileError(
            f"{path} was saved with a policy of your own, {name}, and holds no code: "
            "pass it as policy="
        )
    policy = policies.Thompson() if settings is None else _OUR_POLICIES[name](**settings)
    return Chooser(policy, header["horizon"] and Horizon(**header["horizon"]), header["floor"])


def _unpack(path: FilePath, contents: Contents, compiled: Compiled, chooser: Chooser) -> AgentState:
    header, arrays = contents
    if (arrays["stream"].shape, arrays["stream"].dtype) != (new_stream(0).shape, np.uint64):
        raise ValueError("its random stream has the wrong shape")
    evidence = compiled.new_evidence()
    if evidence.kind != header["evidence"]:
        raise StateFileError(
            f"this is not the model that {path} was saved with: its reward differs"
        )
    evidence.restore(unnest("evidence", arrays))
    _check_codes(compiled, evidence)
    player = compiled.engine.resume(evidence, unnest("player", arrays))
    learner = Learner(compiled, evidence, player, header["refit_every"])
    learner.is_stale = header["is_stale"]
    learner.left = player.block if header["left"] is None else header["left"]
    learner.log_decay = float(header["log_decay"])
    learner.attachments = unnest("attachments", arrays)
    retired = np.unique(arrays["retired"].astype(np.int64))
    if not ((retired >= 0) & (retired < len(compiled.labels))).all():
        raise ValueError("it retires actions that do not exist")
    return AgentState(
        learner, chooser, Requests(compiled, retired), arrays["stream"], header["metadata"]
    )


def _check_codes(compiled: Compiled, evidence: Evidence) -> None:
    """The kernels trust a category's code, so an edited file must not reach them."""
    if any(sizes := compiled.structure.context.sizes):
        _, context = evidence.keys(np.arange(evidence.n_cells))
        for codes, size in zip(context.T, sizes, strict=False):
            if size and not ((codes >= 0) & (codes < size)).all():
                raise ValueError("its evidence is of levels that do not exist")
