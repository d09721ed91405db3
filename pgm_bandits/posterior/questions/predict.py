"""What many rows would earn, or an action that is not in the catalogue yet."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.engines.newcomers import Newcomer
from pgm_bandits.evidence.numbers import is_scalar
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.categories import hierarchy_of, node_named


def predict(inference: Inference, action: Any, context: Any, under: Any, time: Any) -> pd.DataFrame:
    """The work is done once for each distinct row."""
    compiled, fit = inference.compiled, inference.fit
    if action is not None and under is not None:
        raise ValueError("give action for those in the catalogue or under= for a new one, not both")
    n_contexts = n_rows = _n_contexts(compiled, context)
    if n_rows is None and not is_scalar(time):
        n_rows = len(time)
    index = context.index if isinstance(context, pd.DataFrame) else None
    index = action.index if isinstance(action, pd.Series) else index
    if under is not None:
        codes = np.zeros(1 if n_rows is None else n_rows, np.int64)
    elif action is None:
        if n_rows is not None:
            raise ValueError("with a context or time for each row, give its action too, or under=")
        codes, index = (
            np.arange(len(compiled.labels)),
            pd.Index(compiled.labels.values, name="label"),
        )
    elif is_scalar(action):
        codes = np.full(1 if n_rows is None else n_rows, compiled.labels.code(action))
    else:
        codes = compiled.labels.codes(action)
    if n_contexts is None:
        contexts = np.tile(compiled.checks.context(context), (len(codes), 1))
    else:
        contexts = compiled.checks.contexts(context, codes.shape)
    contexts = compiled.checks.dated(contexts, time)
    number, first = distinct_rows(codes, contexts)
    if under is not None:
        tree = hierarchy_of(compiled, "under=")
        newcomer, rng = (
            Newcomer(tree, node_named(tree, under)),
            np.random.default_rng(compiled.options.seed),
        )
    if not len(codes):
        mean = std = np.empty(0)
    elif under is None:
        mean, std = fit.row_moments(codes[first], contexts[first])
    else:
        mean, std = newcomer.averaged(*fit.newcomer_moments(newcomer, contexts[first], rng))
    return pd.DataFrame({"mean": mean[number], "std": std[number]}, index=index)


def _n_contexts(compiled: Compiled, context: Any) -> int | None:
    """None if one context stands for all the rows."""
    names = compiled.structure.context.names
    if context is None or not compiled.structure.context_dim:
        return None
    if not names:
        return len(context) if np.ndim(context) == 2 else None
    if isinstance(context, Mapping | pd.Series):
        fields = (context[name] for name in names if name in context)
        return next((len(values) for values in fields if not is_scalar(values)), None)
    return len(context) if hasattr(context, "__len__") else None
