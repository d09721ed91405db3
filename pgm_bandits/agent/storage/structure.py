"""A structure that is only arrays, saved whole so that it loads without its model."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays
from pgm_bandits.modelling.structure import (
    Family,
    GaussianTree,
    PlainDesign,
    Reward,
    Structure,
    Verdict,
)
from pgm_bandits.posterior.compiled import Compiled

_TREE_ARRAYS = ("parent", "leaf", "column_node", "loading", "gain")


def is_plain(compiled: Compiled) -> bool:
    """Whether playing needs nothing of the model but arrays."""
    tree = compiled.structure.tree
    if tree is None or compiled.engine.runs_model:
        return False
    return tree.scales is None and tree.design.matrices is not None


def pack(structure: Structure) -> tuple[dict[str, Any], Arrays]:
    tree, reward = structure.tree, structure.reward
    assert tree is not None and tree.design.matrices is not None
    fields = {
        "verdict": structure.verdict.name,
        "obstacle": structure.obstacle,
        "reward_site": reward.site,
        "distribution": reward.distribution,
        "family": reward.family.value,
        "uses_trials": reward.uses_trials,
        "column_sites": tree.column_sites,
        "follows_hierarchy": tree.follows_hierarchy,
    }
    return fields, {name: getattr(tree, name) for name in _TREE_ARRAYS} | asdict(
        tree.design.matrices
    )


def unpack(fields: dict[str, Any], arrays: Arrays, context_dim: int | None) -> Structure:
    tree = GaussianTree(
        parent=arrays["parent"],
        leaf=arrays["leaf"],
        column_node=arrays["column_node"],
        loading=arrays["loading"],
        gain=arrays["gain"],
        design=PlainDesign(arrays["feature_map"], arrays["offset_map"], arrays["action_noise"]),
        column_sites=tuple((name, tuple(shape)) for name, shape in fields["column_sites"]),
        follows_hierarchy=fields["follows_hierarchy"],
    )
    _check_indices(tree)
    site = fields["reward_site"]
    family = Family(fields["family"])
    reward = Reward(site, fields["distribution"], family, fields["uses_trials"], (site,))
    verdict = Verdict[fields["verdict"]]
    return Structure(len(tree.leaf), context_dim, verdict, fields["obstacle"], reward, tree, None)


def _check_indices(tree: GaussianTree) -> None:
    """The kernels trust their indices, so an edited file must not reach them."""
    parent, nodes = tree.parent, np.arange(len(tree.parent))
    is_tree = parent[0] == -1 and (parent[1:] >= 0).all() and (parent < nodes).all()
    if not (
        is_tree
        and (np.diff(parent) >= 0).all()
        and np.array_equal(np.sort(tree.leaf), np.setdiff1d(nodes, parent))
        and len(tree.column_node) == len(tree.loading)
        and (tree.column_node < len(nodes)).all()
        and len(tree.gain) in (1, len(tree.leaf))
    ):
        raise ValueError("its arrays do not describe a tree")
