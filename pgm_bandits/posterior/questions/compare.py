"""`compare`: which of some priors predicts a log best."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.numbers import count, seed_or_none
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.frames import read_log
from pgm_bandits.posterior.inference import Inference, infer
from pgm_bandits.posterior.posterior import Posterior, inference_of

# Below this difference its standard error is itself unreliable (Sivula et al., 2020).
_SMALL_DIFFERENCE = 4.0


def compare(
    priors: Mapping[str, Posterior],
    frame: Any,
    *,
    action: str | None = None,
    reward: str | None = None,
    context: Sequence[str] | None = None,
    weight: str | None = None,
    trials: str | None = None,
    time: str | None = None,
    folds: int = 5,
    seed: int | None = 0,
) -> pd.DataFrame:
    """Rank priors by how well each predicts rows of a log that it was not fitted to.

    Parameters
    ----------
    priors
        By name, as `compile` or `from_formula` returned them. Their trees, contexts and engines
        may differ.
    frame, action, reward, context, weight, trials, time
        As for `Posterior.condition_frame`. ``context`` is for the priors that read theirs by
        position, and ``time`` for those with a clock.
    folds
        Each row is predicted from the other folds. A prior is fitted ``folds + 1`` times.
    seed
        Seeds the folds, which all priors share.

    Returns
    -------
    DataFrame
        Indexed by name, best first. ``rank``; ``elpd``, the held-out log predictive density, and
        its ``se``; ``elpd_diff``, the shortfall from the best, and its paired standard error
        ``dse``; ``tied``, whether that shortfall is below two of those or below 4; and
        ``log_evidence``, NaN where the engine has none.
    """
    if not isinstance(priors, Mapping) or not priors:
        raise ValueError('compare takes priors by name, as in {"tree": one, "flat": another}')
    candidates = {}
    for name, prior in priors.items():
        inference = inference_of(prior)
        if inference.evidence.counts().any():
            raise ValueError(f"{name!r} already holds evidence; pass what compile() returned")
        spec = inference.compiled.structure.context
        columns = context if spec.width and not spec.names else None
        try:
            when = inference.evidence.when(time) if inference.evidence.periods else None
            log = read_log(inference.compiled, frame, action, reward, columns, weight, trials, when)
        except ValueError as error:
            error.add_note(f"(For the prior {name!r}.)")
            raise
        candidates[name], frame = (log.compiled, log.rows), log.table
    return compare_rows(candidates, folds, seed)


def compare_rows(
    candidates: Mapping[str, tuple[Compiled, Rows]], folds: int, seed: int | None
) -> pd.DataFrame:
    """`compare`, given each model's own reading of the same rows."""
    folds, rng = count("folds", folds, 2), np.random.default_rng(seed_or_none(seed))
    _require_comparable(candidates)
    readings = [rows.informative() for _, rows in candidates.values()]
    if readings[0].weight.sum() < 2 * folds:
        raise ValueError(f"the log has too few rows for {folds} folds; it needs {2 * folds}")
    # Equal rows are scored once, so the work follows the distinct ones.
    keys = [x for rows in readings for x in (rows.action, rows.context)]
    number, first = distinct_rows(readings[0].reward, readings[0].trials, *keys)
    share = _deal(np.bincount(number, readings[0].weight).astype(float), folds, rng)
    scores, evidences = [], []
    with progress("Comparing", len(candidates) * (folds + 1), unit="fit") as bar:
        for (compiled, _), rows in zip(candidates.values(), readings, strict=True):
            rows, held_out = rows.take(first), []
            for fold in range(folds):
                others = np.delete(share, fold, axis=0).sum(axis=0)
                fitted = Inference(compiled, _evidence(compiled, rows._replace(weight=others)))
                held_out.append(fitted.fit.log_predictive(rows.take(share[fold] > 0)))
                bar.update()
            whole = infer(compiled, _evidence(compiled, rows._replace(weight=share.sum(axis=0))))
            scores.append(np.concatenate(held_out))
            evidences.append(whole.fit.log_evidence())
            bar.update()
    return _table(list(candidates), np.array(scores), share[share > 0], evidences)


def _require_comparable(candidates: Mapping[str, tuple[Compiled, Rows]]) -> None:
    kinds = {}
    for name, (compiled, _) in candidates.items():
        reward = compiled.structure.reward
        kinds[reward.integer or reward.family.is_discrete] = name
    if len(kinds) > 1:
        raise ValueError(
            f"{kinds[True]!r} gives a reward a probability and {kinds[False]!r} a density, which "
            "cannot be compared; give all the priors one kind of reward"
        )
    (name, (_, rows)), *others = candidates.items()
    for other, (_, theirs) in others:
        if not np.array_equal(rows.trials, theirs.trials):
            raise ValueError(
                f"{name!r} and {other!r} read different trials; name them with trials="
            )


def _deal(weight: Floats, folds: int, rng: np.random.Generator) -> Floats:
    """Each row's weight in each fold, ``(folds, n)``. A weight of 3 is three rows, dealt apart."""
    whole = np.floor(weight).clip(max=2**53)
    share = rng.multinomial(whole.astype(np.int64), np.full(folds, 1 / folds)).T.astype(float)
    share[rng.integers(folds, size=len(weight)), np.arange(len(weight))] += weight - whole
    return share


def _evidence(compiled: Compiled, rows: Rows) -> Any:
    evidence = compiled.new_evidence()
    evidence.add(rows.informative())
    return evidence


def _table(names: list[str], scores: Floats, weight: Floats, evidences: list[Any]) -> pd.DataFrame:
    def error(terms: Floats) -> Floats:
        """Of each weighted sum."""
        return np.sqrt((terms - (terms @ weight / weight.sum())[:, None]) ** 2 @ weight)

    with np.errstate(invalid="ignore"):  # a model that rules out a row scores -inf
        elpd = scores @ weight
        best = np.nan_to_num(elpd, nan=-math.inf).argmax()
        gap, se, dse = elpd[best] - elpd, error(scores), error(scores[best] - scores)
    table = pd.DataFrame(
        {
            "elpd": elpd,
            "se": se,
            "elpd_diff": gap,
            "dse": dse,
            "tied": gap < np.maximum(2 * dse, _SMALL_DIFFERENCE),
            "log_evidence": np.array(evidences, float),
        },
        index=pd.Index(names, name="name"),
    ).sort_values("elpd", ascending=False, kind="stable")
    table.insert(0, "rank", np.arange(len(table)))
    return table
