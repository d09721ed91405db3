"""Who gets which answer: the control group, and the slate that a unit keeps."""

import hashlib
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.agent.hierts import HierTS, state_of
from pgm_bandits.agent.limits import even_chances, even_slates, length
from pgm_bandits.base.arrays import Label
from pgm_bandits.gaussian.choice import Choice
from pgm_bandits.service.gain import BUCKETS

Slate = tuple[list[Label], list[float]]  # actions, and the chance of each in its place


class Assignment(NamedTuple):
    """A decision's place in the comparison."""

    share: float  # that was held out when it was made
    is_control: bool
    bucket: int

    @classmethod
    def of(cls, unit: str, journal: str, share: float) -> "Assignment":
        """A unit has one lot for good, so a larger share only adds units to the control group.

        The journal's random name keys the hash, so no other experiment has the same lots.
        """
        digest = hashlib.blake2b(unit.encode(errors="surrogatepass"), key=journal.encode()).digest()
        lot, bucket = int.from_bytes(digest[:6]) / 2**48, int.from_bytes(digest[6:8]) % BUCKETS
        return cls(share, lot < share, bucket)


def choose(
    agent: HierTS, context: Any, k: int, limits: dict[str, Any], assigned: Assignment | None,
    baseline: list[Label] | None, kept: Slate | None, time: Any,
) -> Slate:  # fmt: skip
    """`HierTS.decide`, but for a control group, or for a slate that is ``kept`` and still allowed.

    A request passes the same checks in either group, or errors would sort the visitors. A chance
    covers the lottery between the groups too, so that `evaluate` can take the whole export.
    """
    state = state_of(agent)
    learner, (share, is_control, _) = state.learner, assigned or (0.0, False, 0)
    with learner.lock:
        labels, contexts = learner.compiled.labels, learner.compiled.checks.slots(context, k)
        choice = state.requests.choice(**limits, ignore_unknown=False)
        learner.turn_to(time)
        k, given = length(k, choice, len(labels)), None
        if is_control and baseline:
            # It is served as it is. Where the model could not have, any action stands in.
            codes = np.array([*map(labels.find, baseline)])
            is_allowed = _allows(choice, codes) & (np.arange(len(codes)) < k)
            chances = np.zeros(len(codes))
            if share < 1 and is_allowed.any():
                given = np.where(is_allowed, codes, codes[is_allowed][0])[:k]
                k = len(given)
                found = state.chooser.decide(learner, contexts[:k], k, choice, state.stream, given)
                chances[:k] = found[1] * is_allowed[:k]
            return baseline, ((1 - share) * chances + share).tolist()
        if kept and len(kept[0]) == k and _allows(choice, [*map(labels.find, kept[0])]).all():
            return kept
        if is_control:
            given = even_slates(1, k, choice, len(labels), state.stream)[0]
        codes, chances = state.chooser.decide(learner, contexts[:k], k, choice, state.stream, given)
        if share and not baseline:
            even = even_chances(codes, is_control, choice, len(labels), state.stream)
            chances = (1 - share) * chances + share * even
    actions = [labels.values[code] for code in codes.tolist()]
    if share and baseline:
        is_same = [baseline[place : place + 1] == [x] for place, x in enumerate(actions)]
        chances = (1 - share) * chances + share * np.array(is_same)
    return actions, chances.tolist()


def _allows(choice: Choice, codes: Sequence[int] | np.ndarray) -> np.ndarray:
    listed, are_allowed = choice.filter()
    is_listed = listed.searchsorted(codes, "right") > listed.searchsorted(codes)
    return (is_listed == are_allowed) & (np.asarray(codes) >= 0)
