"""`compile`, and the checks on its arguments."""

from collections.abc import Callable, Iterable, Mapping, Set
from numbers import Integral
from typing import Any

from pgm_bandits.base.arrays import Label
from pgm_bandits.base.errors import warn
from pgm_bandits.engines.table import ENGINES, METHODS
from pgm_bandits.evidence.numbers import count
from pgm_bandits.modelling.clock import Clock
from pgm_bandits.modelling.contexts import ContextSpec
from pgm_bandits.modelling.hierarchy import Hierarchy
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior.binding import build, is_outgrown, with_best_engine
from pgm_bandits.posterior.compiled import Options
from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.posterior import Posterior


def compile(
    model: Callable[..., Any],
    *,
    actions: int | Iterable[Label] | Hierarchy,
    context_dim: int | None = None,
    method: str = "auto",
    seed: int = 0,
    draws: int | None = None,
    guide: Callable[..., Any] | None = None,
    context: Mapping[str, Any] | None = None,
    period: Any = None,
) -> Posterior:
    """Prove what structure a NumPyro model has, and give it the best engine for that.

    Parameters
    ----------
    model
        Called by keyword with a batch of rows: ``action`` (codes), ``context``, ``reward``, and
        ``trials`` if it takes that.
    actions
        A count, a sequence of labels in code order, or a `Hierarchy`.
    context_dim
        For a context of numbers read by position, their count. The model gets ``(n, context_dim)``.
    method
        ``"auto"``, or one of ``"exact"``, ``"marginal"``, ``"ep"``, ``"gibbs"``, ``"nuts"`` and
        ``"svi"``.
    seed
        Seeds every fit.
    draws
        The number of draws in a finished Monte Carlo fit, if not the engine's default.
    guide
        For ``"svi"``: an ``AutoGuide`` class, or a guide function with the model's signature.
    context
        For a context read by name: each name's levels, or ``float``. The model gets a dict of
        ``(n,)`` arrays, with a category as integer codes in the order listed. ``None`` among the
        levels takes missing and unseen values, which are otherwise errors.
    period
        Gives the model a clock, so that rewards may drift: a duration such as ``"1d"`` if times
        are dates, or a number if they are numbers. Rows, choices and questions then take ``time=``.

    Returns
    -------
    Posterior
        The prior.

    Raises
    ------
    ModelError
        If the model breaks the contract.
    NotExactError
        If ``method`` is ``"exact"`` and the model is not proved to be Gaussian, with known scales.
    """
    if method not in METHODS:
        raise ValueError(f"method must be one of {', '.join(map(repr, METHODS))}, not {method!r}")
    if guide is not None and not (method in ENGINES and ENGINES[method].takes_guide):
        raise ValueError('guide= is for variational inference: pass method="svi" with it')
    if context is not None and context_dim is not None:
        raise ValueError("give context= for named fields or context_dim= for positions, not both")
    spec = ContextSpec() if context is None else ContextSpec.named(context)
    if context_dim is not None:
        spec = ContextSpec(count("context_dim", context_dim, 1))
    draws = None if draws is None else count("draws", draws, 16)
    clock = None if period is None else Clock.of(period)
    options = Options(method, count("seed", seed), draws, guide, clock=clock)
    hierarchy = actions if isinstance(actions, Hierarchy) else None
    compiled = build(model, _labels(actions), hierarchy, spec, options)
    if is_outgrown(compiled):
        compiled = with_best_engine(compiled)
    if compiled.options.method == "auto" and compiled.engine.runs_model:
        warn(
            f"This model falls back to NUTS, which is far slower than the other engines. "
            f'{compiled.why} Pass method="nuts" to accept that without this warning.'
        )
    return Posterior(Inference(compiled, compiled.new_evidence()))


def _labels(actions: Any) -> Labels:
    if isinstance(actions, Hierarchy):
        return Labels(actions.actions, actions.nodes)
    if isinstance(actions, Integral):
        return Labels(range(count("actions", actions, 1)))
    if isinstance(actions, str | bytes | Set | Mapping) or not isinstance(actions, Iterable):
        raise ValueError(
            "actions must be a count, a sequence of labels in code order, or a Hierarchy, "
            f"not {type(actions).__name__}"
        )
    return Labels(actions)
