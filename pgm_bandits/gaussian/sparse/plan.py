"""How to sum the terms for every action, in few passes over the actions.

A term is summed once for each of its classes. One whose classes are unions of another's, as
departments are of aisles, is added to that *host*, and so costs no pass of its own. A term that
gives each action a column of its *own* is kept apart, since few of those need to be drawn.
"""

from typing import NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Floats, Ints
from pgm_bandits.modelling.structure import GaussianTerms


class Plan(NamedTuple):
    """How to sum a model's ``T`` terms, of which ``O`` are of own columns."""

    order: Ints  # (T - O,): the other terms, with guests before their hosts
    host: Ints  # (T,), or -1
    first: Ints  # (T + 1,): where each term's classes start in ``guest``
    guest: Ints  # for each class of a term's host, the term's first line
    own_column: Ints  # (O, K)
    own_feature: Ints  # (O,)
    own_entry: Ints  # (O, K)
    own_gain: Floats  # (O, K)
    owner: Ints  # (E,): a column's flat place in ``own_column``, or -1

    @property
    def shared(self) -> tuple:
        """The steps for the other terms, as the kernels take them."""
        return self[:4]

    def own(self, loading: Floats) -> tuple:
        """For the kernels: the own columns, features, loadings, the widest of those, and owners."""
        loadings = self.own_gain * loading[self.own_entry]
        return self.own_column, self.own_feature, loadings, np.abs(loadings).max(axis=1), self.owner


def plan(terms: GaussianTerms, n_actions: int, spans: Ints, place: Ints) -> Plan:
    """``spans`` and ``place`` are those of `Lines`."""
    uses, counts = np.bincount(terms.column), np.diff(terms.start) // spans
    groups = [terms.groups[g] if g >= 0 else np.zeros(n_actions, int) for g in terms.group_of]
    order, own, entries = [], [], []
    for t in np.argsort(counts, kind="stable").tolist():
        line = terms.start[t] + groups[t]
        z = terms.first[line]
        is_single = counts[t] == n_actions and (terms.first[line + 1] == z + 1).all()
        is_own = is_single and spans[t] == 1 and (uses[terms.column[z]] == 1).all()
        if is_own and not np.ptp(terms.feature[z]):
            own.append(t)
            entries.append(z)
        else:
            order.append(t)
    host, guests = np.full(len(counts), -1), [np.empty(0, int)] * len(counts)
    ungained = [t for t in order if terms.gain_of[t] < 0]
    for i, t in enumerate(ungained):
        for finer in ungained[i + 1 :]:
            guest, which = np.zeros(counts[finer], int), groups[finer] // spans[finer]
            guest[which] = groups[t]
            if (guest[which] == groups[t]).all():
                host[t], guests[t] = finer, guest
                break
    entry = np.array(entries, np.int64).reshape(-1, n_actions)
    gains = [terms.gains[g] if g >= 0 else np.ones(n_actions) for g in terms.gain_of[own]]
    own_column, owner = place[terms.column[entry]], np.full(len(place), -1)
    owner[own_column.ravel()] = np.arange(own_column.size)
    return Plan(
        np.array(order, np.int64), host, np.cumsum([0, *map(len, guests)]),
        np.concatenate([np.empty(0, int), *guests]), own_column,
        terms.feature[entry[:, 0]].astype(np.int64), entry, np.reshape(gains, entry.shape), owner,
    )  # fmt: skip
