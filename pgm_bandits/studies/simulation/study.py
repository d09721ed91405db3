"""`simulate`: the game's loop, and the seeds that make it repeatable."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from pgm_bandits.agent.hierts import HierTS
from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.checks import NO_CONTEXT
from pgm_bandits.evidence.numbers import count, seed_or_none
from pgm_bandits.posterior.posterior import Posterior, inference_of
from pgm_bandits.studies.simulation.parallel import play_all
from pgm_bandits.studies.simulation.result import Simulation
from pgm_bandits.studies.simulation.worlds import Contexts, Worlds, context_sampler, worlds

Factory = Callable[..., Any]
MAX_RESULTS = 2**28  # 2 GiB
_TICK = 16  # rounds between updates of the progress bar


def simulate(
    prior: Posterior,
    *,
    rounds: int,
    runs: int,
    seed: int | None = None,
    agents: Factory | Iterable[Factory] | Mapping[str, Factory] = HierTS,
    truth: Any = None,
    noise: float | None = None,
    environment: Callable[[np.random.Generator], Any] | None = None,
    contexts: Any = None,
    delay: int | Callable[[np.random.Generator], int] = 0,
    workers: int | None = None,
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
        ``factory(prior, seed=seed)``, like `HierTS`, `TS` and `FlatTS`. What it returns needs
        ``select()`` and ``update(action, reward)``, which get a last argument ``context`` if the
        model has one.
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
        A function ``rng -> context``, or a table ``(n, context_dim)`` to draw rows from. The
        default is uniform on the unit sphere, moved and scaled by a preset's context settings.
    delay
        The number of further decisions made before a reward arrives, or a function ``rng -> int``.
    workers
        The number of processes. By default short jobs stay in this one, and long ones take all
        cores. Workers get copies of the functions above, so these should draw only from the
        ``rng`` or ``seed`` they are given, and keep no state between runs.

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
    if rounds * runs * len(factories) > MAX_RESULTS:
        raise ValueError(
            f"rounds × runs × agents may be at most {MAX_RESULTS:,}; "
            "split the runs over several calls, with different seeds"
        )
    study = Study(
        prior,
        list(factories.values()),
        worlds(prior, truth, noise, environment),
        context_sampler(prior, contexts),
        delay if callable(delay) else count("delay", delay),
        may_drift=environment is not None,
        rounds=rounds,
        entropy=np.random.SeedSequence(seed_or_none(seed)).entropy,
    )
    regret = np.empty((runs * len(factories), rounds))
    with progress("simulating", regret.size, unit="round") as bar:
        play_all(study, regret, workers, bar.update)
    return Simulation({name: regret[i :: len(factories)] for i, name in enumerate(factories)})


@dataclass(frozen=True)
class Study:
    """Everything that a worker needs. A *game* is one agent's play in one run."""

    prior: Posterior
    factories: list[Factory]
    worlds: Worlds
    contexts: Contexts | None
    delay: int | Callable[[np.random.Generator], int]
    may_drift: bool
    rounds: int
    entropy: Any

    def __call__(self, game: int, advance: Callable[[int], Any]) -> Floats:
        """One game's cumulative regret, ``(rounds,)``."""
        run, which = divmod(game, len(self.factories))
        streams = np.random.SeedSequence(self.entropy, spawn_key=(run,)).spawn(5)
        truths, contexts, rewards, delays, seeds = map(np.random.default_rng, streams)
        world = self.worlds(truths)
        agent = self.factories[which](self.prior, seed=int(seeds.integers(2**31)))
        if not (hasattr(agent, "select") and hasattr(agent, "update")):
            raise ValueError(f"an agent needs select and update, which {agent!r} lacks")

        labels, regret = inference_of(self.prior).compiled.labels, np.empty(self.rounds)
        due: defaultdict[int, list[tuple]] = defaultdict(list)
        context, extra = NO_CONTEXT, list[Floats]()
        for t in range(self.rounds):
            if self.contexts is not None:
                context = (
                    inference_of(self.prior).compiled.checks.context(self.contexts(contexts)).copy()
                )
                extra = [context]
            if t == 0 or extra or self.may_drift:
                expected = world.expected(context)
                best = expected.max()
            action = agent.select(*extra)
            code = labels.code(action)
            regret[t] = best - expected[code]
            wait = count("delay", self.delay(delays)) if callable(self.delay) else self.delay
            due[t + wait].append((action, world.reward(code, context, rewards), *extra))
            for row in due.pop(t, ()):
                agent.update(*row)
            if t % _TICK == 0:
                advance(min(_TICK, self.rounds - t))
        return regret.cumsum()


def _named(agents: Any) -> dict[str, Factory]:
    if not isinstance(agents, Mapping):
        listed = list(agents) if isinstance(agents, Iterable) else [agents]
        agents = {getattr(each, "__name__", type(each).__name__): each for each in listed}
        if len(agents) < len(listed) and all(map(callable, listed)):
            raise ValueError("two agents have the same name; give a mapping from names to agents")
    if not agents or not all(map(callable, agents.values())):
        raise ValueError(
            "each run needs a new agent, so agents= takes factories such as HierTS, or "
            "lambda prior, seed: MyAgent(prior.actions, seed)"
        )
    return dict(agents)
