"""A structure that is only arrays, saved whole so that it loads without its model."""

from dataclasses import asdict
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Arrays, Ints, nest, unnest
from pgm_bandits.families.table import named
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.scales import Block, Law, LocalLaw, Scales, Tape
from pgm_bandits.modelling.structure import (
    GaussianTerms,
    GaussianTree,
    PlainDesign,
    Reward,
    Structure,
    Verdict,
)
from pgm_bandits.posterior.compiled import Compiled

_FORMS: dict[str, tuple[Any, str, str]] = {  # a class, its arrays, and its one other field
    "tree": (GaussianTree, "parent leaf column_node loading gain", "follows_hierarchy"),
    "terms": (
        GaussianTerms,
        "start group_of groups gain_of gains stride first column feature loading",
        "n_columns",
    ),
}
_SCALES = ("is_log", "kind", "noise", "noise_kind", "own_kind")
_LOCAL = ("places", "source", "times")


def is_plain(compiled: Compiled) -> bool:
    """Whether playing needs nothing of the model but arrays."""
    latent = compiled.structure.latent
    if latent is None or compiled.engine.runs_model or latent.design.matrices is None:
        return False
    return latent.scales is None or latent.scales.law.tape is not None


def pack(structure: Structure) -> tuple[dict[str, Any], Arrays]:
    """What the compiler proved, as header fields and arrays, so that loading needs no JAX."""
    latent, reward, scales = structure.latent, structure.reward, structure.scales
    assert latent is not None and latent.design.matrices is not None
    form = "tree" if structure.tree else "terms"
    _, names, other = _FORMS[form]
    fields: dict[str, Any] = {
        "form": form,
        "verdict": structure.verdict.name,
        "obstacle": structure.obstacle,
        "not_a_tree": structure.not_a_tree,
        "advice": structure.advice,
        "reward_site": reward.site,
        "distribution": reward.distribution,
        "family": reward.family.name,
        "support": [float.hex(reward.lower), float.hex(reward.upper)],  # JSON has no infinity
        "uses_trials": reward.uses_trials,
        "order": reward.order,
        "column_sites": latent.column_sites,
        other: getattr(latent, other),
        "scales": None,
    }
    arrays = {name: getattr(latent, name) for name in [*names.split(), "own"]} | vars(
        latent.design.matrices
    )
    if scales is not None:
        fields["scales"], parts = _pack_scales(scales)
        arrays |= nest("scales", parts)
    return fields, arrays


def _pack_scales(scales: Scales) -> tuple[dict[str, Any], Arrays]:
    law, arrays = scales.parts, {name: getattr(scales, name) for name in _SCALES}

    def packed(tape: Any, key: str) -> dict[str, Any]:
        fields = asdict(tape)
        arrays[key] = np.array(fields.pop("constants"))  # JSON has no infinity
        return fields

    fields: dict[str, Any] = {"sizes": scales.sizes, "tape": packed(law.tape, "constants")}
    if law.blocks:
        arrays |= {name: getattr(law, name) for name in _LOCAL}
        fields["blocks"] = [
            block._asdict() | {"tape": packed(block.tape, f"constants{i}")}
            for i, block in enumerate(law.blocks)
        ]
    return fields, arrays


def unpack(
    fields: dict[str, Any], arrays: Arrays, n_actions: int, context: ContextSpec
) -> Structure:
    kind, names, other = _FORMS[fields["form"]]
    latent = kind(
        **{name: arrays[name] for name in [*names.split(), "own"]},
        **{other: fields[other]},
        design=PlainDesign(arrays["feature_map"], arrays["offset_map"], arrays["action_noise"]),
        column_sites=tuple((name, tuple(shape)) for name, shape in fields["column_sites"]),
        scales=fields["scales"] and _unpack_scales(fields["scales"], unnest("scales", arrays)),
    )
    # The kernels trust their indices, so an edited file must not reach them.
    is_sound = _is_tree(latent) if kind is GaussianTree else _are_terms(latent, context)
    by_action = latent.leaf if kind is GaussianTree else latent.groups.T
    if not is_sound or len(by_action) != n_actions or not _has_its_factors(latent):
        raise ValueError("its arrays do not describe a model")
    site, family = fields["reward_site"], named(fields["family"])
    lower, upper = map(float.fromhex, fields["support"])
    reward = Reward(
        site,
        fields["distribution"],
        family,
        fields["uses_trials"],
        (site,),
        lower,
        upper,
        family.is_discrete,
        fields["order"],
    )
    return Structure(
        n_actions, context, Verdict[fields["verdict"]], fields["obstacle"], reward, latent,
        None, fields["not_a_tree"], fields["advice"],
    )  # fmt: skip


def _unpack_scales(fields: dict[str, Any], arrays: Arrays) -> Scales:
    def tape(holder: dict[str, Any], key: str) -> Tape:
        return Tape(tuple(arrays[key].tolist()), **holder["tape"])

    law: Law = tape(fields, "constants")
    if "blocks" in fields:
        numbered = enumerate(fields["blocks"])
        blocks = tuple(Block(**x | {"tape": tape(x, f"constants{i}")}) for i, x in numbered)
        law = LocalLaw(law, blocks, *(arrays[name] for name in _LOCAL))
    return Scales(law, fields["sizes"], *(arrays[name] for name in _SCALES))


def _within(indices: Ints, stop: int, start: int = 0) -> bool:
    return bool(((indices >= start) & (indices < stop)).all())


def _has_its_factors(latent: GaussianTree | GaussianTerms) -> bool:
    if (scales := latent.scales) is None:
        return True
    count = scales.law.evaluate(np.zeros((1, len(scales.is_log))))[1].shape[1]
    kinds = scales.kind, scales.noise_kind, scales.own_kind
    return scales.kind.shape == latent.loading.shape and all(_within(k, count) for k in kinds)


def _is_tree(tree: GaussianTree) -> bool:
    parent, nodes = tree.parent, np.arange(len(tree.parent))
    if not (parent[0] == -1 and (parent[1:] >= 0).all() and (parent < nodes).all()):
        return False
    has_children = np.bincount(parent[1:], minlength=len(nodes)) > 0
    return bool(
        (np.diff(parent) >= 0).all()
        and np.array_equal(np.sort(tree.leaf), nodes[~has_children])
        and len(tree.column_node) == len(tree.loading)
        and _within(tree.column_node, len(nodes), -1)
        and len(tree.gain) in (1, len(tree.leaf))
    )


def _are_terms(terms: GaussianTerms, context: ContextSpec) -> bool:
    assert terms.design.matrices is not None
    sizes, lines, first = np.array(context.sizes, int), np.diff(terms.start), terms.first
    spans = (terms.stride * sizes).max(axis=1, initial=1)
    last = np.append(terms.groups.max(axis=1), 0)[terms.group_of] + spans
    return bool(
        terms.stride.shape == (len(terms.gain_of), len(sizes)) == (len(lines), len(sizes))
        and (terms.stride >= 0).all()
        and not terms.stride[:, sizes == 0].any()
        and (terms.stride @ (sizes - 1) < spans).all()
        and (terms.groups >= 0).all()
        and (last <= lines).all()
        and not (lines % spans).any()
        and (terms.start[0], terms.start[-1], first[0]) == (0, len(first) - 1, 0)
        and (np.diff(first) >= 0).all()
        and first[-1] == len(terms.column) == len(terms.feature) == len(terms.loading)
        and terms.gains.shape[1] == terms.groups.shape[1]
        and _within(terms.group_of, len(terms.groups), -1)
        and _within(terms.gain_of, len(terms.gains), -1)
        and _within(terms.column, terms.n_columns)
        and _within(terms.feature, len(terms.design.matrices.feature_map))
    )
