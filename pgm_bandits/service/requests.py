"""Deciding and rewarding, many requests to a transaction. Each gets an answer or its own error."""

import secrets
import time
from collections.abc import Mapping, Sequence
from typing import Any

from pgm_bandits.evidence.numbers import count
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.journal import DecisionRow, Journal, at_place
from pgm_bandits.service.vocabulary import Vocabulary

LONGEST_ID = 128

Request = Mapping[str, Any]
Answer = dict[str, Any]
Outcome = Answer | Exception


class UnknownDecision(LookupError):
    """The journal has no decision with this id."""


def decide(
    journal: Journal, follower: Follower, requests: Sequence[Request], window: float, default: Any
) -> list[Outcome]:
    """The window and the default are stored with a decision, so all replicas agree on them."""
    new: dict[str, DecisionRow] = {}
    outcomes: list[Outcome] = []
    for request in requests:
        try:
            record = _decision(follower, **request)
        except Exception as error:
            outcomes.append(error)
        else:
            record |= {"window": window, "rewards": [default] * len(record["actions"])}
            outcomes.append(new.setdefault(record["id"], record))
    # A retry gets the first answer, even if the request could not be served now.
    ids = [_id_of(request) for request in requests]
    held = journal.record([*new.values()], [*filter(None, ids)])
    outcomes = [held.get(id, outcome) for id, outcome in zip(ids, outcomes, strict=True)]
    shown = "id", "actions", "propensities"
    return [x if isinstance(x, Exception) else {key: x[key] for key in shown} for x in outcomes]


def _decision(
    follower: Follower, context: Any = None, k: int = 1, id: Any = None, **choice: Any
) -> DecisionRow:
    if id is None:  # in order of time, which keeps the busy part of the index small
        id = f"{time.time_ns():016x}-{secrets.token_hex(8)}"
    elif not _id_of({"id": id}):
        raise ValueError(f"id: give 1 to {LONGEST_ID} printable characters")
    words, version = follower.vocabulary, follower.version
    contexts = words.contexts(context, count("k", k, 1))
    argument = words.one(contexts[0]) if len(contexts) == 1 else words.many(contexts)
    actions, propensities = follower.agent.decide(argument, k=k, **words.choice(**choice))
    return {
        "id": id,
        "model": version,
        "contexts": contexts[: len(actions)],
        "actions": actions,
        "propensities": propensities.tolist(),
    }


def _id_of(request: Request) -> str:
    """Empty unless it has an id that a decision could have."""
    id = request.get("id")
    return id if isinstance(id, str) and len(id) <= LONGEST_ID and id.isprintable() else ""


def reward(journal: Journal, words: Vocabulary, requests: Sequence[Request]) -> list[Outcome]:
    outcomes: list[Outcome] = []

    def edit(records: dict[str, DecisionRow]) -> None:
        for request in requests:
            try:
                outcomes.append(_reward(records.get(_id_of(request)), words, **request))
            except Exception as error:
                outcomes.append(error)

    journal.reward([*map(_id_of, requests)], edit)
    return outcomes


def _reward(
    record: DecisionRow | None, words: Vocabulary, id: Any, reward: Any, action: Any = None
) -> Answer:
    if record is None:
        raise UnknownDecision("id: no decision has this id, or it has been pruned")
    slate = record["actions"]
    place = _place(slate, action)
    reward = words.reward("reward", reward, slate[place], at_place(record["contexts"], place))
    record["rewards"][place] = reward
    return {"id": id, "action": slate[place], "reward": reward}


def _place(slate: list[Any], action: Any) -> int:
    if action is None:
        if len(slate) > 1:
            raise ValueError(f"action: say which of {slate} earned the reward")
        return 0
    if action in slate:
        return slate.index(action)
    if str(action) in (texts := [*map(str, slate)]):
        return texts.index(str(action))
    raise ValueError(f"action: this decision showed {slate}, and not {action!r}")
