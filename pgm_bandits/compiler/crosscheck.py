"""The last check on what was found: it must give the same reward parameters as the model itself.

The model is run by JAX, with no graph of ours in between, so a wrong rule cannot vouch for itself.
"""

from collections.abc import Callable, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.compiler.contract.recorder import Recorder
from pgm_bandits.compiler.contract.rewards import Reading
from pgm_bandits.compiler.contract.tracing import Problem, data_probe, latent_probe
from pgm_bandits.compiler.graph.nodes import Data, Obstacle
from pgm_bandits.compiler.linear.affine import Affine
from pgm_bandits.families.links import IDENTITY
from pgm_bandits.modelling.structure import GaussianTerms, GaussianTree, by_action

_INVERSE_LINKS: dict[str, Callable[[Floats], Any]] = {
    "identity": np.asarray,
    "log": np.exp,
    "odds": np.exp,
    "logit": special.expit,
    "probit": special.ndtr,
}
_SLACK = 1e-5  # a model may round to single precision


def cross_check(affine: Affine, reading: Reading, latent: GaussianTree | GaussianTerms) -> None:
    """Raise `Obstacle` if they differ on a few rows, at a random point of any unknown scales."""
    problem, checked, unknown = affine.problem, affine.checked, list(affine.unknown)
    data = data_probe(problem, checked.few)
    data[Data.TRIALS] = np.ones_like(data[Data.TRIALS])
    latents = latent_probe(checked.few.inputs, seed=1)
    terms = _model_terms(problem, checked.reward, data, latents, unknown)

    action, context = data[Data.ACTION], data[Data.CONTEXT]
    eps, u = (
        np.concatenate([np.zeros(0), *(latents[name].ravel() for name in names)])
        for names in (dict(latent.column_sites), unknown)
    )
    factors, found = np.ones(1), {}
    if latent.scales:
        found["prior"], (factors,) = latent.scales.law.evaluate(u[None])
    if reading.noise:
        noise = by_action(latent.noise_at(factors), action)
        found["scale"] = latent.design.noise(action, context) * noise
    eta, size = _predictor(latent, action, context, eps, latent.loading_at(factors))
    _, key, link, over, own, _ = reading.spelling
    slack = _SLACK * (size + (reading.family.link.code != IDENTITY))
    if reading.own:
        theirs = [terms[key] + terms[over]] if over and link == "odds" else []
        pairs = zip([*theirs, *(terms[name] for name in own)], reading.own, strict=True)
        terms["shape"] = np.concatenate([values[: node.size] for values, node in pairs])
        found["shape"] = latent.own_at(factors)
    with np.errstate(all="ignore"):
        low, high = _INVERSE_LINKS[link](eta - slack), _INVERSE_LINKS[link](eta + slack)
        if over:  # a chance that has rounded to 1 says nothing of its odds
            terms[key] = np.where(np.abs(eta) < 20, terms[key] / terms[over], np.nan)
    # The probe's context may lie outside the domain of the model's features.
    agrees = {key: ((low <= terms[key]) & (terms[key] <= high)) | ~np.isfinite(terms[key])}
    for name, value in found.items():
        agrees[name] = np.isclose(value, terms[name], _SLACK, _SLACK * (name == "prior"), True)
    for name, is_close in agrees.items():
        if not is_close.all():
            what = f"{name} of site {checked.reward!r}" if name != "prior" else "scales' prior"
            raise Obstacle(f"The structure that was found does not reproduce the {what}.")


def _model_terms(
    problem: Problem,
    reward: str,
    data: Mapping[Data, Any],
    latents: Mapping[str, Floats],
    unknown: list[str],
) -> dict[str, Floats]:
    """The reward's parameters, and the log prior of the ``unknown`` sites' inputs."""

    def run(columns: list[Any], inputs: Mapping[str, Any]) -> dict[str, Any]:
        given: dict[Any, Any] = dict(zip(data, columns, strict=True))
        recorder = Recorder(lambda name, *_: inputs[name])
        problem.run(recorder, problem.data(len(columns[0]), lambda source, *_: given[source]))
        prior: Any = 0.0
        for name in unknown:  # a Gaussian site's input is standard normal
            terms = recorder.sites[name].log_prior
            prior += (jax.scipy.stats.norm.logpdf(inputs[name]) if terms is None else terms).sum()
        return recorder.sites[reward].terms | {"prior": jnp.asarray(prior, float)}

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
    latent: GaussianTree | GaussianTerms,
    action: Ints,
    context: Floats,
    eps: Floats,
    loading: Floats,
) -> tuple[Floats, Floats]:
    """Each row's ``η``, and the size of its parts, which bounds the rounding."""
    eta = np.array(latent.design.offset(action, context))
    size = np.abs(eta)
    for row, features in enumerate(latent.design.features(context)):
        if isinstance(latent, GaussianTree):
            parts = _on_path(latent, action[row], features, eps, loading)
        else:
            parts = _in_lines(latent, action[row], context[row], features, eps, loading)
        eta[row] += parts.sum()
        size[row] += np.abs(parts).sum()
    return eta, size + 1e-4 * np.nan_to_num(size, posinf=0).max()


def _on_path(
    tree: GaussianTree, action: int, features: Floats, eps: Floats, loading: Floats
) -> Floats:
    is_on_path, node = np.zeros(len(tree.parent) + 1, bool), tree.leaf[action]  # the last is -1's
    while node >= 0:
        is_on_path[node], node = True, tree.parent[node]
    columns = is_on_path[tree.column_node]
    return tree.gain[action % len(tree.gain)] * loading[columns] * features * eps[columns, None]


def _in_lines(
    terms: GaussianTerms, action: int, context: Floats, features: Floats, eps: Floats,
    loading: Floats,
) -> Floats:  # fmt: skip
    parts = [np.zeros(0)]
    for t, (group, gain) in enumerate(zip(terms.group_of, terms.gain_of, strict=True)):
        line = terms.start[t] + int(terms.stride[t] @ context)
        line += terms.groups[group, action] if group >= 0 else 0
        z = slice(*terms.first[line : line + 2])
        part = loading[z] * features[terms.feature[z]] * eps[terms.column[z]]
        parts.append(part * (terms.gains[gain, action] if gain >= 0 else 1.0))
    return np.concatenate(parts)
