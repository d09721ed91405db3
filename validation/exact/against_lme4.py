"""The exact posterior against lme4.

With the variances and fixed effects of lme4's maximum-likelihood fits plugged in, the log evidence
is lme4's log-likelihood, and a node's posterior mean less its parent's is its conditional mode.
Conditional sds are compared at the top level, where the parent is known. Errors are absolute.
Dyestuff2 has a variance of zero, sleepstudy has correlated intercepts and slopes, and Chem97 has
31,022 pupils in 2,410 schools in 131 authorities.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd

import pgm_bandits as pb
from validation.regret import gaussian_prior
from validation.report import Setup, judged, skipped

DESIGNS = {  # the response, and the grouping columns from the top down
    "dyestuff": ("Yield", ["Batch"]),
    "dyestuff2": ("Yield", ["Batch"]),
    "sleepstudy": ("Reaction", ["Subject"]),
    "chem97": ("score", ["lea", "school"]),
}


def ml_fit(folder: Path, name: str) -> dict:
    fits = json.loads((folder / "fits.json").read_text(encoding="utf-8"))["fits"]
    return next(fit for fit in fits if (fit["model"], fit["method"]) == (name, "ML"))


def compare(folder: Path, name: str) -> dict[str, float]:
    """The largest absolute errors."""
    (response, levels), fit = DESIGNS[name], ml_fit(folder, name)
    table, terms = pd.read_csv(folder / fit["data"]), fit["terms"]
    tree = pb.Hierarchy.from_frame(table[levels].drop_duplicates(), levels)
    cov = np.array([np.zeros((len(terms),) * 2), *(fit["level_cov"][level] for level in levels)])
    noise, loc = np.sqrt(fit["residual_variance"]), fit["fixed_effects"]
    if len(terms) == 1:
        prior = gaussian_prior(tree, noise=noise, loc=loc[0], scale=np.sqrt(cov.ravel()))
        context, directions = None, [None]
    else:
        prior = gaussian_prior(tree, noise=noise, loc=loc, cov=cov, context_dim=len(terms))
        context, directions = table.assign(**{"(Intercept)": 1.0})[terms], np.eye(len(terms))
    posterior = prior.condition(table[levels[-1]], table[response], context)

    ours = []
    for term, direction in zip(terms, directions, strict=True):
        nodes = posterior.summary(direction).set_index("path")
        mean, std = nodes["mean"].to_dict(), nodes["std"].to_dict()
        for path in list(tree.nodes)[1:]:
            mode = mean[path] - mean[path[:-1]]
            ours.append((levels[len(path) - 1], str(path[-1]), term, mode, std[path]))
    keys = ["level", "group", "term"]
    theirs = pd.read_csv(folder / "conditional_modes.csv", dtype={"group": str})
    theirs = theirs[(theirs.model == name) & (theirs.method == "ML")]
    both = theirs.merge(pd.DataFrame(ours, columns=[*keys, "our_mode", "our_sd"]), "outer", keys)
    top = both[both.level == levels[0]]
    return {
        "log-likelihood": abs(posterior.log_evidence() - fit["log_likelihood"]),
        "modes": (both["mode"] - both.our_mode).abs().max(skipna=False),
        "sds": (top.cond_sd - top.our_sd).abs().max(skipna=False),
    }


def run(setup: Setup):
    folder = setup.dataset("lme4")
    for name in DESIGNS:
        if folder is None:
            yield skipped(name, "needs lme4/ under --data")
            continue
        found = compare(folder, name)
        measured = ", ".join(f"{key} {error:.0e}" for key, error in found.items())
        yield judged(name, measured, "≤ 1e-06", all(error <= 1e-6 for error in found.values()))
