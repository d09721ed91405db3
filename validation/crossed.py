"""Crossed designs against lme4 and NUTS.

At lme4's variances and fixed effects, errors are absolute. With scales learned, `from_formula` is
held against NUTS on a model written apart, with the same priors: the worst gap between means, and
between sds, over the scales, the group effects and the actions, in NUTS's sds.
"""

import json
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

import pgm_bandits as pb
from validation.approximate.reference import PlainNuts
from validation.report import Setup, judged, skipped


class Case(NamedTuple):
    formula: str
    reward: str
    groups: list[str]  # the first is the action
    numbers: tuple[str, ...] = ()
    categories: tuple[str, ...] = ()


KNOWN = {"penicillin": ("diameter", []), "insteval": ("y", ["service"])}  # the reward, the slopes
LEARNED = {
    "penicillin": Case("diameter ~ (1|plate) + (1|sample)", "diameter", ["sample", "plate"]),
    "cbpp": Case(
        "cbind(incidence, size - incidence) ~ factor(period) + (1|herd)",
        "incidence", ["herd"], (), ("period",),
    ),
    "verbagg": Case(
        "r2 ~ Anger + Gender + btype + situ + (1|id) + (1|item)",
        "r2", ["item", "id"], ("Anger",), ("Gender", "btype", "situ"),
    ),
}  # fmt: skip


def against_lme4(folder: Path, name: str) -> dict[str, float]:
    """Each group in turn is the action. With the others at unseen levels, its means are modes."""
    table, (reward, slopes) = pd.read_csv(folder / f"{name}.csv"), KNOWN[name]
    fit = json.loads((folder / f"{name}.json").read_text(encoding="utf-8"))
    modes = pd.read_csv(folder / f"{name}_modes.csv", dtype={"group": str})
    levels = {group: table[group].unique().tolist() for group in fit["groups"]}
    intercept, *coefficients = fit["fixed_effects"]
    errors = []
    for played in levels:

        def model(action, context, reward=None, played=played):
            mean = intercept + sum(
                b * context[x] for b, x in zip(coefficients, slopes, strict=True)
            )
            for group, ((variance,),) in fit["level_cov"].items():
                prior = dist.Normal(0.0, variance**0.5).expand([len(levels[group]) + 1])
                mean += numpyro.sample(group, prior)[action if group == played else context[group]]
            numpyro.sample("reward", dist.Normal(mean, fit["residual_variance"] ** 0.5), obs=reward)

        others = {group: [*levels[group], None] for group in levels if group != played}
        context = others | dict.fromkeys(slopes, float)
        prior = pb.compile(model, actions=levels[played], context=context, method="exact")
        posterior = prior.condition_frame(table, action=played, reward=reward)
        ours = posterior.mean(dict.fromkeys(others) | dict.fromkeys(slopes, 0.0)) - intercept
        theirs = modes[modes.level == played].set_index("group")["mode"]
        gap = ours - theirs[list(map(str, levels[played]))].to_numpy()
        errors.append([abs(posterior.log_evidence() - fit["log_likelihood"]), np.abs(gap).max()])
    return dict(zip(["log-likelihood", "modes"], np.max(errors, axis=0), strict=True))


def nuts_draws(table: pd.DataFrame, case: Case, draws: int) -> dict[str, np.ndarray]:
    """The scales, the group effects, and the actions' rewards in the first row's context."""
    y, trials = table[case.reward].to_numpy(), table.get("size", np.ones(len(table), int))
    is_gaussian, rate = case.reward == "diameter", (y.sum() + 0.5) / (trials.sum() + 1)
    centre, size = (y.mean(), y.std()) if is_gaussian else (np.log(rate / (1 - rate)), 1.0)
    numbers = ((table[x] - table[x].mean()) / table[x].std(ddof=0) for x in case.numbers)
    dummies = (pd.get_dummies(table[x]).to_numpy(float) for x in case.categories)
    fixed = 2.5 * size * np.column_stack([np.ones(len(y)), *numbers, *dummies])
    # The same prior, without the directions that no row sees, along which NUTS would crawl.
    basis, sizes, _ = np.linalg.svd(fixed, full_matrices=False)
    basis, sizes = basis[:, sizes > 1e-6], sizes[sizes > 1e-6]
    codes = {group: np.unique(table[group], return_inverse=True)[1] for group in case.groups}

    def model():
        eta = centre + basis @ numpyro.sample("fixed", dist.Normal(0.0, sizes))
        for group, code in reversed(codes.items()):
            sd = numpyro.sample(f"sd(1|{group})", dist.HalfNormal(size))
            if len(y) > 100:  # with many rows for each level, the centred form mixes better
                effect = numpyro.sample(f"1|{group}", dist.Normal(0.0, sd).expand([code.max() + 1]))
            else:
                z = numpyro.sample(f"z{group}", dist.Normal().expand([code.max() + 1]))
                effect = numpyro.deterministic(f"1|{group}", sd * z)
            first, eta = eta[0] + effect, eta + effect[code]
        numpyro.deterministic("actions", first if is_gaussian else jax.nn.sigmoid(first))
        if is_gaussian:
            numpyro.sample(
                "y", dist.Normal(eta, numpyro.sample("noise", dist.HalfNormal(size))), obs=y
            )
        else:
            numpyro.factor("y", (y * eta - np.asarray(trials) * jax.nn.softplus(eta)).sum())

    keep = [*(f"1|{g}" for g in codes), *(f"sd(1|{g})" for g in codes), "actions"]
    nuts = PlainNuts(model, keep + ["noise"] * is_gaussian, chains=1, warm_up=400, draws=draws)
    return {name: chains[0] for name, chains in nuts.run().sites.items()}


def against_nuts(folder: Path, name: str, draws: int) -> dict[str, float]:
    table, case = pd.read_csv(folder / f"{name}.csv"), LEARNED[name]
    prior = pb.from_formula(case.formula, table, action=case.groups[0])
    posterior = prior.condition_frame(table, action=case.groups[0], reward=case.reward)
    sites, first = posterior.sample_sites(8000, seed=0), table.iloc[0].to_dict()
    ours = {site: (values.mean(axis=0), values.std(axis=0)) for site, values in sites.items()}
    ours["actions"] = posterior.mean(first), posterior.std(first)
    errors = []
    for site, values in nuts_draws(table, case, draws).items():
        theirs = np.array([values.mean(axis=0), values.std(axis=0)]).reshape(2, -1)
        found = np.reshape(ours[site], (2, -1))[:, : theirs.shape[1]]  # less the unseen level
        errors.append((np.abs(found - theirs) / theirs[1]).max(axis=1))
    return dict(zip(["means", "sds"], np.max(errors, axis=0), strict=True))


def run(setup: Setup):
    if (folder := setup.dataset("crossed")) is None:
        yield skipped("Crossed designs", "needs crossed/ under --data")
        return
    for name in setup.size(quick=["penicillin"], full=KNOWN):
        found = against_lme4(folder, name)
        measured = ", ".join(f"{key} {error:.0e}" for key, error in found.items())
        yield judged(f"{name}, lme4", measured, "≤ 1e-06", all(e <= 1e-6 for e in found.values()))
    for name in setup.size(quick=["cbpp"], full=LEARNED):
        found = against_nuts(folder, name, 4000)
        measured = ", ".join(f"{key} {error:.2f}" for key, error in found.items())
        yield judged(f"{name}, NUTS", measured, "≤ 0.15", all(e <= 0.15 for e in found.values()))
