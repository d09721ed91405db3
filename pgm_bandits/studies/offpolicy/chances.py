"""The target policy, as a table of its chances in each situation of the log."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.base.errors import RowError
from pgm_bandits.base.groups import distinct_rows
from pgm_bandits.base.progress import progress
from pgm_bandits.evidence.numbers import numbers
from pgm_bandits.studies.offpolicy.data import DecisionLog, groups
from pgm_bandits.studies.offpolicy.stand_in import StandIn

FEWEST_DRAWS = 20_000  # for the whole log
# Rows that share a situation pool their draws, up to their share of the first number, or the second
# times one row's draws. A policy that must be asked for each slate gets fewer.
POOLED, POOLED_SLOWLY = (200_000, 20), (20_000, 2)
PILOT = 8  # slates that show whether a slow policy ever varies
ROUNDING = 5e-4  # of a sum of chances that are given to four significant digits


class Target(NamedTuple):
    """Rows that put the same question to the target share a situation: there are ``G``."""

    situation: Ints  # (n,)
    chance: sparse.csr_array  # (G, K)
    draws: Floats  # (G,) behind each row of chances; infinite where they are exact
    of_logged: Floats  # (n,): the chance of each row's own action


def given_policy(chances: Any, n_actions: int, log: DecisionLog) -> Target:
    """From ``(K,)`` probabilities, or ``(n, K)``, renormalised over what was available."""
    per_row = np.ndim(chances) == 2
    shape = (log.size, n_actions) if per_row else (n_actions,)
    table = np.atleast_2d(numbers("the target", chances, shape, log.size if per_row else None))
    total, has_four_decimals = (
        table.sum(axis=1),
        (np.abs(table - table.round(4)) < 1e-8).all(axis=1),
    )
    slack = ROUNDING + has_four_decimals * min(5e-5 * n_actions, 0.5)
    if (bad := np.flatnonzero((table.min(axis=1) < 0) | (np.abs(total - 1) > slack))).size:
        problem = (
            "the target's probabilities must be at least 0 and sum to 1, but the least is "
            f"{table[bad[0]].min():g} and the sum is {total[bad[0]]:g}"
        )
        raise RowError(int(bad[0]), problem) if per_row else ValueError(problem)
    if not per_row and (table.max() - ROUNDING) * log.k > 1:
        raise ValueError(
            f"no slate has one action in each of {log.k} positions with a chance of "
            f"{table.max():g}; give each row the target's probabilities for its own position"
        )
    situation = np.arange(log.size) if per_row else log.menu
    owners, actions, values = [], [], []
    for menu, (rows, codes) in enumerate(zip(groups(log.menu), log.menus, strict=True)):
        codes = np.arange(n_actions) if codes is None else codes
        kept = table[rows[:, None], codes] if per_row else table[:, codes]
        if not (total := kept.sum(axis=1)).all():
            problem = "the target gives no chance to any of the available actions"
            raise RowError(int(rows[total.argmin()]), problem)
        i, j = kept.nonzero()
        owners.append(rows[i] if per_row else i + menu)
        actions.append(codes[j])
        values.append(kept[i, j] / total[i])
    chance = _table(values, owners, actions, (situation.max() + 1, n_actions))
    exact = np.full(chance.shape[0], np.inf)
    return Target(situation, chance, exact, chance[situation, log.action])


class Situations(NamedTuple):
    """The distinct things that the target is asked: some contexts, and what is available."""

    of_row: Ints  # (n,)
    contexts: Floats  # (R, 1, p), or (R, k, p) if each place has its own
    menu: Ints  # (R,)


def requests_of(log: DecisionLog, context: Floats) -> Situations:
    """A slate's first row gives its context, but for the fields that follow the position."""
    first = np.unique(log.request, return_index=True)[1]
    places, example = np.unique(log.place, return_index=True)
    if (log.menu != log.menu[first][log.request]).any():
        row = int((log.menu != log.menu[first][log.request]).argmax())
        raise RowError(row, "the rows of one slate must have the same available actions")
    contexts, by_place = context[first, None], context[example]
    is_slot = (context == by_place[places.searchsorted(log.place)]).all(axis=0)
    is_slot &= (by_place != by_place[0]).any(axis=0)
    if is_slot.any() or (context != context[first][log.request]).any():
        if len(places) <= places[-1]:
            gap = np.setdiff1d(np.arange(places[-1]), places)[0] + 1
            raise ValueError(
                f"the context differs by position, but no row has position {gap}, which the "
                "target fills before the later ones; give the rows of all positions"
            )
        contexts = np.where(is_slot, by_place, contexts)
        contexts[log.request, log.place] = context
    number, firsts = distinct_rows(log.menu[first], contexts.reshape(len(first), -1))
    return Situations(number[log.request], contexts[firsts], log.menu[first[firsts]])


def sampled_policy(
    agent: StandIn, requests: Situations, log: DecisionLog, per_row: int, rng: np.random.Generator
) -> Target:
    """Count the agent's choices, once for each distinct request, and add its floor exactly.

    The estimators are linear in the chances, so raw frequencies leave them unbiased however few
    the draws. Smoothing, as in ``HierTS.propensities``, would not.
    """
    k, n_actions, members = log.k, agent.n_actions, groups(requests.of_row)
    is_quick = agent.is_batched and requests.contexts.shape[1] == 1 and not agent.has_limits
    total, factor = POOLED if is_quick else POOLED_SLOWLY
    sizes = np.bincount(requests.of_row)
    most = np.maximum(sizes * max(total / log.size, 1), factor * per_row)
    draws = np.minimum(sizes * max(per_row, FEWEST_DRAWS / log.size), most).astype(int)
    of_logged, owners, actions, values = np.zeros(log.size), [], [], []
    with progress("Asking the target", log.size, unit="row") as bar:
        for r, rows in enumerate(members):
            contexts, menu = requests.contexts[r], log.menus[requests.menu[r]]
            choice = agent.choice(menu, int(rows[0]))
            if (
                not agent.is_batched
                and not np.ptp(agent.slates(contexts, PILOT, k, choice), 0).any()
            ):
                draws[r] = -(-draws[r] // 25)  # the pilot is not counted, so this adds no bias
            slates = agent.slates(contexts, draws[r], k, choice)
            cell, wins = np.unique(
                slates + n_actions * np.arange(slates.shape[1]), return_counts=True
            )
            share, asked = (1 - agent.floor) * wins / draws[r], log.place[rows] * n_actions
            at = cell.searchsorted(asked := asked + log.action[rows]).clip(max=len(cell) - 1)
            of_logged[rows] = share[at] * (cell[at] == asked)
            if agent.floor:
                allowed = choice.codes(n_actions)
                is_allowed = np.isin(log.action[rows], allowed) & (log.place[rows] < len(allowed))
                of_logged[rows] += agent.floor * is_allowed / len(allowed)
                # The table only averages predictions, for which some of the actions will do.
                some = rng.choice(allowed, min(len(allowed), draws[r]), replace=False)
                even = (some + n_actions * np.arange(slates.shape[1])[:, None]).ravel()
                cell = np.append(cell, even)
                share = np.append(share, np.full(len(even), agent.floor / len(some)))
            owners.append(r * k + cell // n_actions)
            actions.append(cell % n_actions)
            values.append(share)
            bar.update(len(rows))
    chance = _table(values, owners, actions, (len(members) * k, n_actions))
    return Target(requests.of_row * k + log.place, chance, np.repeat(draws, k) * 1.0, of_logged)


def _table(values: list[Floats], rows: list[Ints], columns: list[Ints], shape: Any) -> Any:
    entries = np.concatenate(values), (np.concatenate(rows), np.concatenate(columns))
    return sparse.csr_array(entries, shape=shape)
