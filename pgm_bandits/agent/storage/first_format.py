"""Reading format 1, by turning its contents into those of the present format."""

import math

import numpy as np

from pgm_bandits.agent.storage.archive import Contents
from pgm_bandits.base.arrays import Arrays, nest, unnest
from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.posterior.compiled import Compiled


def upgraded_header(contents: Contents) -> Contents:
    """As much as can be done without the model."""
    header, arrays = contents
    header = header | {
        "context": header["context_dim"] or 0,
        "policy": {"name": "Thompson", "settings": {}},
        "horizon": None,
        "floor": 0.0,
        "seen": 0.0,
        "left": None,
    }
    if "structure" in header:
        header["structure"] |= {"form": "tree", "scales": None, "not_a_tree": None, "advice": None}
    return Contents(header, arrays | {"retired": np.empty(0, np.int64)})


def upgraded(compiled: Compiled, contents: Contents) -> Contents:
    """The evidence and the player, for which the model is needed."""
    header, arrays = contents
    saved, player = unnest("evidence", arrays), unnest("player", arrays)
    evidence = compiled.new_evidence()
    if header["evidence"] == "rows":  # every row was kept, where today equal ones are pooled
        evidence.add(Rows(*(saved[name] for name in Rows._fields)))
        header, saved = header | {"evidence": evidence.kind}, evidence.state()
    else:
        evidence.restore(saved)

    if not compiled.engine.runs_model:
        # EP's potentials were saved for each row or for each of several trees, and a mixture's
        # weights held the pending rows. A refit replaces all of these.
        is_whole = "u" not in player and (compiled.engine.is_exact or not header["context"])
        is_refitted = compiled.engine.name == "marginal" and not player["pending"]
        header = header | {"is_stale": header["is_stale"] or not (is_whole or is_refitted)}
        player = _mixture_player(player, is_whole)
    kept = {name: a for name, a in arrays.items() if not name.startswith(("evidence/", "player/"))}
    return Contents(header, kept | nest("evidence", saved) | nest("player", player))


def _mixture_player(old: Arrays, is_whole: bool) -> Arrays:
    block = 1.0 if "u" in old else math.inf
    numbers = {"phase": 0.5, "work": 0.0, "block": block, "turn": 0, "is_outrun": False}
    new = {"u": np.empty((1, 0)), "weight": np.ones(1), "kernel/planner": np.empty((0, 3))}
    new |= Diagnostics().state() | {name: np.array(value) for name, value in numbers.items()} | old
    if is_whole and "sites/action" in old:
        values = np.pad(old["sites/values"], ((0, 0), (0, 1)))
        new |= nest("potentials", {"cell": old["sites/action"], "values": values})
    return new
