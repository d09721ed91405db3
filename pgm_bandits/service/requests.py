"""Deciding and rewarding, many requests to a transaction. Each gets an answer or its own error."""

import hashlib
import json
import secrets
import time
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from pgm_bandits.evidence.numbers import count, is_scalar
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.journal import DecisionRow, Journal, at_place
from pgm_bandits.service.vocabulary import Vocabulary

LONGEST_ID = 128
_LONG = 10_000  # numbers in an array that is too slow to spell out
_USUAL = {"k": 1, "ignore_unknown": False}  # which a request may spell out or not

Request = Mapping[str, Any]
Answer = dict[str, Any]
Outcome = Answer | Exception


class UnknownDecision(LookupError):
    """The journal has no decision with this id."""


class IdTaken(ValueError):
    """The id belongs to a decision that answered another request."""


def decide(
    journal: Journal, follower: Follower, requests: Sequence[Request], window: float
) -> list[Outcome]:
    """The window and the default are stored with a decision, so all replicas agree on them."""
    new: dict[str, DecisionRow] = {}
    outcomes: list[Outcome] = []
    digests = [*map(_digest, requests)]
    for request, digest in zip(requests, digests, strict=True):
        try:
            record = _decision(journal, follower, **request)
        except Exception as error:
            outcomes.append(error)
        else:
            rewards = [follower.default_reward] * len(record["actions"])
            record |= {"window": window, "rewards": rewards, "request": digest}
            outcomes.append(new.setdefault(record["id"], record))
    ids = [_id_of(journal, request.get("id")) for request in requests]
    held = journal.record([*new.values()], [*filter(None, ids)])
    # A retry gets the first answer, even if the request could not be served now.
    return [
        _answer(held.get(id, outcome), digest)
        for id, outcome, digest in zip(ids, outcomes, digests, strict=True)
    ]


def _answer(record: Outcome, digest: str) -> Outcome:
    if isinstance(record, Exception):
        return record
    if record["request"] not in (digest, None):
        return IdTaken("id: it was used for another request; repeat that one, or give a new id")
    return {key: record[key] for key in ("id", "actions", "propensities")}


def _digest(request: Request) -> str:
    """What was asked, whatever the model, the order of the labels or the types of the numbers."""
    asked = {}
    for key, value in request.items():
        if key in ("available", "exclude") and not is_scalar(value):
            asked[key] = sorted({*map(str, value)})
        elif key != "id" and value is not None:
            asked[key] = _plain(value)
    text = json.dumps(_plain(_USUAL) | asked, sort_keys=True)
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str):
        return value
    if isinstance(value, Real):
        return str(value).removesuffix(".0")
    if isinstance(value, np.ndarray) and value.size > _LONG and value.dtype.kind in "iuf":
        return hashlib.blake2b(value.tobytes()).hexdigest()
    if hasattr(value, "items"):
        return {str(key): _plain(each) for key, each in value.items()}
    return str(value) if is_scalar(value) else [*map(_plain, value)]


def _decision(
    journal: Journal,
    follower: Follower,
    /,
    context: Any = None,
    k: int = 1,
    id: Any = None,
    **choice: Any,
) -> DecisionRow:
    if id is None:  # in order of time, which keeps the busy part of the index small
        id = f"{time.time_ns():016x}-{secrets.token_hex(8)}"
    elif not _id_of(journal, id):
        only = "" if journal.database.is_unicode else " of ASCII, as the database is not in UTF8"
        raise ValueError(f"id: give 1 to {LONGEST_ID} printable characters{only}")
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


def _id_of(journal: Journal, id: Any) -> str:
    """Empty unless it is an id that a decision could have."""
    is_good = isinstance(id, str) and len(id) <= LONGEST_ID and id.isprintable()
    return id if is_good and (journal.database.is_unicode or id.isascii()) else ""


def reward(journal: Journal, words: Vocabulary, requests: Sequence[Request]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    ids = [_id_of(journal, request.get("id")) for request in requests]

    def edit(records: dict[str, DecisionRow]) -> None:
        for id, request in zip(ids, requests, strict=True):
            try:
                outcomes.append(_reward(records.get(id), words, **request))
            except Exception as error:
                outcomes.append(error)

    journal.reward(ids, edit)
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
