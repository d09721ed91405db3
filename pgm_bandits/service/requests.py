"""Deciding and rewarding, many requests to a transaction. Each gets an answer or its own error."""

import hashlib
import json
import secrets
import time
from collections.abc import Callable, Mapping, Sequence
from itertools import islice
from numbers import Integral, Real
from typing import Any, NamedTuple

import numpy as np

from pgm_bandits.base.arrays import Label
from pgm_bandits.evidence.numbers import count, is_scalar
from pgm_bandits.service.control import Assignment, Slate, choose
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.gain import GROUPS
from pgm_bandits.service.journal import DecisionRow, Journal, Outdated, at_place
from pgm_bandits.service.vocabulary import Vocabulary

LONGEST_ID = 128
_LONG = 10_000  # numbers in an array that is too slow to spell out
_LISTED = 12  # labels of a request's list that the journal keeps
_USUAL = {"k": "1", "ignore_unknown": "False"}  # which a request may spell out or not
_UNKNOWN = "id: no decision has this id, or it has been pruned"
_as_text = json.JSONEncoder(sort_keys=True).encode

Request = Mapping[str, Any]
Answer = dict[str, Any]
Outcome = Answer | Exception


class UnknownDecision(LookupError):
    """The journal has no decision with this id."""


class IdTaken(ValueError):
    """The id belongs to a decision that answered another request."""


class Rules(NamedTuple):
    """A replica's settings for its decisions. Each is stored with them, so replicas may differ."""

    window: float
    holdout: float
    sticky: float


class _Ask(NamedTuple):
    """A request that has been read."""

    record: DecisionRow  # all but the answer
    context: Any
    k: int
    limits: dict[str, Any]
    baseline: list[Label] | None
    key: str | None  # under which its unit keeps a slate


def decide(
    journal: Journal, follower: Follower, rules: Rules, requests: Sequence[Request]
) -> list[Outcome]:
    digests = [*map(_digest, requests)]
    ids = [id_of(journal, request.get("id")) for request in requests]
    while True:
        shared = {"window": rules.window, "edits": follower.edits_heeded, "model": follower.version}
        asks = [_attempt(_read, journal, follower, rules, **request) for request in requests]
        keys = [ask.key for ask in asks if isinstance(ask, _Ask) and ask.key]
        before = journal.kept(keys) if keys else {}
        kept, new, outcomes = dict(before), dict[str, DecisionRow](), []
        for ask, digest in zip(asks, digests, strict=True):
            if isinstance(ask, _Ask):
                ask.record.update(shared, request=digest)
                ask = new.get(ask.record["id"]) or _attempt(_decide, follower, ask, kept)
            outcomes.append(ask if isinstance(ask, Exception) else new.setdefault(ask["id"], ask))
        changed = [
            {"key": key, "slate": slate, "seconds": rules.sticky}
            for key, slate in kept.items()
            if slate is not before.get(key)
        ]
        try:
            held = journal.record([*new.values()], [*filter(None, ids)], changed)
        except Outdated:
            follower.heed_edits()
            continue
        # A retry gets the first answer, even if the request could not be served now.
        return [
            _answer(held.get(id, outcome), digest)
            for id, outcome, digest in zip(ids, outcomes, digests, strict=True)
        ]


def _attempt(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except Exception as error:
        return error


def _answer(record: Outcome, digest: str) -> Outcome:
    if isinstance(record, Exception):
        return record
    if record["request"] not in (digest, None):
        return IdTaken("id: it was used for another request; repeat that one, or give a new id")
    answer = {key: record[key] for key in ("id", "actions", "propensities")}
    return answer | {"group": GROUPS[record["assigned"][1]]} if record["assigned"] else answer


def _digest(request: Request) -> str:
    """What was asked, whatever the model, the order of the labels or the types of the numbers."""
    asked = {}
    for key, value in request.items():
        if key in ("available", "exclude") and not is_scalar(value):
            asked[key] = sorted({*map(str, value)})
        elif key != "id" and value is not None:
            asked[key] = _plain(value)
    return _hash(_USUAL | asked, size=8)


def _hash(content: Any, size: int = 16) -> str:
    return hashlib.blake2b(_as_text(content).encode(), digest_size=size).hexdigest()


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


def _read(
    journal: Journal, follower: Follower, rules: Rules, /, context: Any = None, k: int = 1,
    id: Any = None, unit: Any = None, baseline: Any = None, **choice: Any,
) -> _Ask:  # fmt: skip
    if id is None:  # in order of time, which keeps the busy part of the index small
        id = f"{time.time_ns():016x}-{secrets.token_hex(8)}"
    elif not id_of(journal, id):
        only = "" if journal.database.is_unicode else " of ASCII, as the database is not in UTF8"
        raise ValueError(f"id: give 1 to {LONGEST_ID} printable characters{only}")
    if unit is not None and (unit == "" or not isinstance(unit, str | Integral)):
        raise ValueError("unit: give the visitor's id, as text or a whole number, or leave it out")
    words = follower.vocabulary
    contexts = words.contexts(context, k := count("k", k, 1))
    limits, assigned, key = words.choice(**choice), None, None
    if baseline is not None:
        baseline = words.baseline(baseline, k)
    if rules.holdout:  # a decision with no unit is its own
        assigned = Assignment.of(
            str(id if unit is None else unit), follower.journal_name, rules.holdout
        )
    if rules.sticky and unit is not None:
        is_control = assigned and assigned.is_control
        shape = k, _plain(limits["under"]), _plain(limits["max_per"])
        key = _hash([str(unit), bool(is_control), *shape, words.levels(contexts)])
    asked = {"k": k if k > 1 else None, "unit": unit, "baseline": baseline, **choice}
    asked = {name: _brief(x) for name, x in asked.items() if x is not None and x is not False}
    record = {"id": id, "contexts": contexts, "asked": asked or None, "assigned": assigned}
    argument = words.one(contexts[0]) if len(contexts) == 1 else words.many(contexts)
    return _Ask(record, argument, k, limits, baseline, key)


def _decide(follower: Follower, ask: _Ask, kept: dict[str, Slate]) -> DecisionRow:
    record, context, k, limits, baseline, key = ask
    own = kept.get(key) if key else None
    now = follower.vocabulary.now
    slate = choose(follower.agent, context, k, limits, record["assigned"], baseline, own, now)
    if key and slate[0] is not baseline:
        kept[key] = slate
    record["actions"], record["propensities"] = slate
    record["contexts"] = record["contexts"][: len(slate[0])]
    record["rewards"] = [follower.default_reward] * len(slate[0])
    return record


def _brief(value: Any) -> Any:
    """As the journal keeps it for people to read. A long list would outweigh all the rest."""
    if is_scalar(value):
        return str(value)
    is_mapping = hasattr(value, "items")
    texts = (f"{key}: {x}" for key, x in value.items()) if is_mapping else map(str, value)
    more = [f"and {len(value) - _LISTED:,} more"] * (len(value) > _LISTED)
    return [*islice(texts, _LISTED), *more]


def id_of(journal: Journal, id: Any) -> str:
    """Empty unless it is an id that a decision could have."""
    is_good = isinstance(id, str) and len(id) <= LONGEST_ID and id.isprintable()
    return id if is_good and (journal.database.is_unicode or id.isascii()) else ""


def reward(journal: Journal, words: Vocabulary, requests: Sequence[Request]) -> list[Outcome]:
    outcomes: list[Outcome] = []
    ids = [id_of(journal, request.get("id")) for request in requests]

    def edit(records: dict[str, DecisionRow]) -> None:
        for id, request in zip(ids, requests, strict=True):
            outcomes.append(_attempt(_reward, records.get(id), words, **request))

    journal.reward(ids, edit)
    return outcomes


def _reward(
    record: DecisionRow | None, words: Vocabulary, id: Any, reward: Any, action: Any = None
) -> Answer:
    if record is None:
        raise UnknownDecision(_UNKNOWN)
    slate = record["actions"]
    place = _place(slate, action)
    reward = words.reward("reward", reward, slate[place], at_place(record["contexts"], place))
    record["rewards"][place] = reward
    return {"id": id, "action": slate[place], "reward": reward}


def unshown(journal: Journal, default: float | None, id: Any, actions: Any) -> Answer:
    """Take the ``default`` reward from these places. One that has earned was shown after all."""
    if actions is not None and is_scalar(actions):
        raise ValueError(f"actions: give a list of labels, such as [{actions!r}]")
    left_out: list[Label] = []

    def edit(records: dict[str, DecisionRow]) -> None:
        if (record := records.get(id)) is None:
            raise UnknownDecision(_UNKNOWN)
        slate, rewards = record["actions"], record["rewards"]
        for place in sorted({_place(slate, x) for x in (slate if actions is None else actions)}):
            if rewards[place] in (default, None):
                if record["taught"] and record["taught"][place] is not None:
                    raise ValueError("id: its window has closed, and its places have been learned")
                rewards[place] = None
                left_out.append(slate[place])

    journal.reward([id := id_of(journal, id)], edit)
    return {"id": id, "actions": left_out}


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
