"""`simulate`: its arguments, checked and brought to one form."""

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import is_dataclass
from functools import partial
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.numbers import count, seed_or_none
from pgm_bandits.policies import Policy
from pgm_bandits.posterior.posterior import Posterior, inference_of
from pgm_bandits.studies.simulation.game import Factory, Study
from pgm_bandits.studies.simulation.parallel import play_all
from pgm_bandits.studies.simulation.result import LOG_COLUMNS, Simulation, log_frame
from pgm_bandits.studies.simulation.worlds import context_sampler, worlds

Entrant = Factory | Policy
MAX_RESULTS = 2**28  # 2 GiB


def simulate(
    prior: Posterior,
    *,
    rounds: int,
    runs: int,
    seed: int | None = None,
    agents: Entrant | Iterable[Entrant] | Mapping[str, Entrant] = HierTS,
    truth: Any = None,
    noise: float | None = None,
    environment: Callable[[np.random.Generator], Any] | None = None,
    contexts: Any = None,
    delay: int | Callable[[np.random.Generator], int] = 0,
    workers: int | None = None,
    log: bool = False,
    per_period: int | None = None,
) -> Simulation:
    """Play agents against a known truth, and measure their regret.

    A round's regret is the best action's expected reward less the chosen one's. Within a run, all
    agents meet the same truth, contexts and delays.

    Parameters
    ----------
    prior
        What the agents start from. By default each run's truth is drawn from it too, which makes
        the mean regret the Bayes regret.
    rounds, runs
        The decisions in a run, and the number of independent runs.
    seed
        Fixes the result, whatever the number of workers or of other agents.
    agents
        A factory, several, or a mapping from names to them. Each is called as
        ``factory(prior, seed=seed)``, like `HierTS` or ``partial(HierTS, horizon=1000)``. What it
        returns needs ``select()`` and ``update(action, reward)``, which get a last argument
        ``context`` if the model has one. A policy stands for a `HierTS` with that policy.
    truth
        Another `Posterior` over the same labels, to draw truths from. Or fixed expected rewards:
        ``(K,)`` in the order of ``prior.actions``, a mapping by label, or a function of the
        context that returns either. Rewards around a fixed truth follow the model's family.
    noise
        With a fixed truth, makes the rewards Gaussian with this standard deviation.
    environment
        In place of ``truth``, a function ``rng -> environment``, called for each run and agent.
        Each round calls its ``expected(context)``, which returns all actions' expected rewards,
        and then ``reward(action, context, rng)``. It may change over time.
    contexts
        A function ``rng -> context``, or a table to draw rows from: ``(n, context_dim)``, or a
        frame if the fields are named. By default categories are uniform, and numbers are uniform on
        the unit sphere, moved and scaled by a preset's context settings.
    delay
        The number of further decisions made before a reward arrives, or a function ``rng -> int``.
    workers
        The number of processes. By default short jobs stay in this one, and long ones take all
        cores. Workers get copies of the functions above, so these should draw only from the
        ``rng`` or ``seed`` they are given, and keep no state between runs.
    log
        Keep what was played, as `evaluate` reads it. Agents then choose with ``decide``; the
        propensities of one that has none are NaN.
    per_period
        The rounds in a period. A truth that is drawn from a model with a clock drifts from one
        period to the next, and a `HierTS` with a clock is told the time. The default is the prior's
        own traffic, if its evidence shows that, and else 1,000.

    Returns
    -------
    Simulation
        ``.regret`` is the first agent's cumulative regret, ``(runs, rounds)``, ``.regrets`` has
        every agent's by name, and ``.summary()`` compares them.
    """
    if not isinstance(prior, Posterior):
        raise ValueError(f"simulate needs what compile() returns, not a {type(prior).__name__}")
    rounds, runs = count("rounds", rounds, 1), count("runs", runs, 1)
    workers = None if workers is None else count("workers", workers, 1)
    factories = _named(agents)
    compiled = inference_of(prior).compiled
    if log and (taken := set(LOG_COLUMNS) & set(compiled.structure.context.names)):
        raise ValueError(f"the log has a column {min(taken)!r} of its own; rename that context")
    study = Study(
        prior,
        list(factories.values()),
        worlds(prior, truth, noise, environment),
        context_sampler(prior, contexts),
        delay if callable(delay) else count("delay", delay),
        may_drift=environment is not None,
        keeps_log=bool(log),
        rounds=rounds,
        per_period=_traffic(prior) if per_period is None else count("per_period", per_period, 1),
        entropy=np.random.SeedSequence(seed_or_none(seed)).entropy,
    )
    games = runs * len(factories)
    if rounds * games > (most := MAX_RESULTS * rounds // (study.record_size - 1)):
        raise ValueError(
            f"rounds × runs × agents may be at most {most:,}; "
            "split the runs over several calls, with different seeds"
        )
    records = np.empty((games, study.record_size))
    with progress("simulating", games * rounds, unit="round") as bar:
        play_all(study, records, rounds, workers, bar.update)
    parts = {name: study.parts(records[i :: len(factories)]) for i, name in enumerate(factories)}
    return Simulation(
        {name: regret for name, (regret, _, _) in parts.items()},
        {name: final for name, (_, final, _) in parts.items()},
        {name: log_frame(rows, compiled) for name, (_, _, rows) in parts.items() if log},
    )


def _traffic(prior: Posterior) -> int:
    periods = inference_of(prior).evidence.periods
    usual = periods.usual_trials() if periods else math.inf
    return math.ceil(usual) if usual < math.inf else 1_000


def _named(agents: Any) -> dict[str, Factory]:
    if not isinstance(agents, Mapping):
        listed = list(agents) if isinstance(agents, Iterable) else [agents]
        agents = {_name(each): each for each in listed}
        if len(agents) < len(listed) and all(map(_factory, listed)):
            raise ValueError("two agents have the same name; give a mapping from names to agents")
    factories = {name: _factory(each) for name, each in agents.items()}
    if not factories or not all(factories.values()):
        raise ValueError(
            "each run needs a new agent, so agents= takes factories such as HierTS, or "
            "lambda prior, seed: MyAgent(prior.actions, seed), or policies such as Greedy()"
        )
    return factories


def _factory(entrant: Any) -> Any:
    """None for what is neither a factory nor a policy."""
    if not callable(entrant):
        return partial(HierTS, policy=entrant) if hasattr(entrant, "choose") else None
    is_policy_class = hasattr(entrant, "choose") and not hasattr(entrant, "select")
    return None if is_policy_class else entrant


def _name(entrant: Any) -> str:
    if isinstance(entrant, partial):
        settings = ", ".join(f"{key}={value!r}" for key, value in entrant.keywords.items())
        return f"{_name(entrant.func)}({settings})"
    if is_dataclass(entrant) and not callable(entrant):
        return repr(entrant)
    return getattr(entrant, "__name__", type(entrant).__name__)
