"""The last check on a tree: it must give the same reward parameters as the model itself.

The model is run by JAX, with no graph of ours in between, so a wrong rule cannot vouch for itself.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
from scipy import special

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.contract.checker import Checked
from pgm_bandits.compiler.contract.probes import data_probe, latent_probe
from pgm_bandits.compiler.contract.recorder import Recorder
from pgm_bandits.compiler.contract.tracing import Problem
from pgm_bandits.compiler.graph.nodes import Data, Obstacle
from pgm_bandits.modelling.structure import GaussianTree, by_action

_INVERSE_LINKS: dict[str, Callable[[Floats], Any]] = {
    "loc": np.asarray,
    "logits": np.asarray,
    "probs": special.expit,
    "rate": np.exp,
}
_SLACK = 1e-5  # a model may round to single precision


def cross_check(problem: Problem, checked: Checked, tree: GaussianTree) -> None:
    """Raise `Obstacle` if they differ on a few rows, with any unknown scales at ``u = 0``."""
    data = data_probe(problem, checked.few)
    data[Data.TRIALS] = np.ones_like(data[Data.TRIALS])
    eps = latent_probe(dict(tree.column_sites), seed=1)
    latents = {name: np.zeros(shape) for name, shape in checked.few.inputs.items()} | eps
    terms = _reward_terms(problem, checked.reward, data, latents)

    action, context = data[Data.ACTION], data[Data.CONTEXT]
    flat = np.concatenate([np.zeros(0), *(part.ravel() for part in eps.values())])
    eta, size = _predictor(tree, action, context, flat)
    key = next(key for key in _INVERSE_LINKS if key in terms)
    slack = _SLACK * (size + (key != "loc"))
    with np.errstate(all="ignore"):
        low, high = _INVERSE_LINKS[key](eta - slack), _INVERSE_LINKS[key](eta + slack)
    # The probe's context may lie outside the domain of the model's features.
    is_close = ((low <= terms[key]) & (terms[key] <= high)) | ~np.isfinite(terms[key])
    if is_close.all() and "scale" in terms and tree.scales is None:
        noise = tree.design.noise(action, context)
        key, is_close = "scale", np.isclose(noise, terms["scale"], _SLACK, 0, equal_nan=True)
    if not is_close.all():
        raise Obstacle(
            f"The tree that was found does not reproduce the {key} of site {checked.reward!r}."
        )


def _reward_terms(
    problem: Problem, reward: str, data: Mapping[Data, Any], latents: Mapping[str, Floats]
) -> dict[str, Floats]:
    def run(columns: list[Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        given: dict[Any, Any] = dict(zip(data, columns, strict=True))
        recorder = Recorder(lambda name, *_: inputs[name])
        problem.run(recorder, problem.data(len(columns[0]), lambda source, *_: given[source]))
        return recorder.sites[reward].terms

    arguments = (list(data.values()), latents)
    traced, layout = jax.make_jaxpr(run, return_shape=True)(*arguments)
    # As arguments, the constants spare XLA from folding them. One run needs no optimisation.
    compiled = jax.jit(
        lambda constants, flat: jax.core.eval_jaxpr(traced.jaxpr, constants, *flat),
        compiler_options={"xla_backend_optimization_level": 0},
    )
    values = compiled(list(traced.consts), jax.tree.leaves(arguments))
    return dict(zip(sorted(layout), map(np.asarray, values), strict=True))


def _predictor(
    tree: GaussianTree, action: Ints, context: Floats, eps: Floats
) -> tuple[Floats, Floats]:
    """Each row's ``η``, and the size of its terms, which bounds the rounding."""
    on_path = np.zeros((len(action), len(tree.parent) + 1), bool)  # the last column stands for -1
    node = tree.leaf[action]
    while (node >= 0).any():
        on_path[np.arange(len(action)), node] = node >= 0
        node = np.where(node >= 0, tree.parent[node], -1)

    features, eta = tree.design.features(context), np.array(tree.design.offset(action, context))
    size = np.abs(eta)
    for row, gain in enumerate(by_action(tree.gain, action)):
        columns = on_path[row, tree.column_node]
        parts = gain * tree.loading[columns] * features[row] * eps[columns, None]
        eta[row] += parts.sum()
        size[row] += np.abs(parts).sum()
    return eta, size + 1e-4 * np.nan_to_num(size, posinf=0).max()
