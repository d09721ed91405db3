"""What a journal's rewards are, and what silence means. Every state served on it must agree."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.base.errors import StateFileError
from pgm_bandits.base.names import suggests
from pgm_bandits.families import table as families
from pgm_bandits.service.vocabulary import Vocabulary

Default = float | Literal["none"]  # what a decision earns if no reward comes

CLICKS, COUNTS, AMOUNTS = "clicks", "counts", "amounts"

# Shares of zeros in a log. Between the two, 0 may be a silence or the lowest of some ratings.
_RARE, _USUAL = 0.02, 0.25
_EXPORTED = "reward"  # the name of every export's column, which therefore tells nothing
_TELLING = 10  # rewards of 1, and none higher, that show a journal to be of clicks
_CHOICE = (
    "Pass --default-reward 0 if only purchases or the like are reported, or --default-reward none "
    'if silence is no answer, as with ratings (in Python, default_reward=0 or "none")'
)


class Terms(NamedTuple):
    """As a journal keeps them, in JSON."""

    kind: str
    columns: list[str]  # what the reward was called in the logs of the states served so far
    default: Default | None  # None until a replica needs one
    has_old_silences: bool  # whether decisions of schema 1 may still lack that default

    def silence(self) -> float | None:
        """What a decision earns if no reward comes."""
        if self.default is None:
            raise ValueError(
                f"the state's log does not show what a decision earns if no reward comes. {_CHOICE}"
            )
        return None if self.default == "none" else self.default


class Offer(NamedTuple):
    """What one state says of its rewards, and the default that its user has ``given``."""

    kind: str
    columns: list[str]
    implied: Default | None
    given: Default | None

    @classmethod
    def of(cls, words: Vocabulary, given: Default | None) -> "Offer":
        learner = learner_of(words.agent)
        reward, extent = learner.compiled.structure.reward, learner.evidence.extent
        if isinstance(given, str) and given != "none":
            raise ValueError(f'default_reward must be a number or "none", not {given!r}')
        counts_events = reward.family.trials is not None and reward.family is not families.AMOUNTS
        if given not in (None, "none"):
            if counts_events and given != 0:
                raise ValueError("default_reward: with clicks or counts, no reward means 0")
            given = words.reward("default_reward", given, None, {})
        if reward.family.trials == "count" or (reward.integer and reward.upper == 1):
            kind = CLICKS
        else:
            kind = COUNTS if counts_events or reward.integer else AMOUNTS
        column = words.reward_column
        implied = 0.0 if reward.family.trials else _implied(extent.zeros, extent.rows)
        if implied == "none" and (reward.family.is_positive or suggests(column, "money")):
            implied = None  # a log of purchases alone has no zeros either
        return cls(kind, [column] if column != _EXPORTED else [], implied, given)

    def renewed(self, terms: Terms, has_followed: bool) -> Terms:
        """The terms once this state has joined them. The catalogue and the formula may differ."""
        if self.kind != terms.kind and not {*self.columns} & {*terms.columns}:
            raise _another_model(terms.kind, self.kind)
        # A state that has the journal's rows has learned its silences, so its log is no witness.
        is_settled = has_followed or self.given is not None or self.implied is None
        if terms.default is None:
            terms = terms._replace(default=self.implied)
        elif not is_settled and (self.implied == "none") != (terms.default == "none"):
            raise StateFileError(
                f"the journal's default reward is {terms.default}, but by this state's log it "
                f"would be {self.implied}. If the journal is another model's, give this one a "
                f"database of its own. {_CHOICE}"
            )
        return terms._replace(
            kind=self.kind,
            columns=sorted({*terms.columns, *self.columns}),
            default=terms.default if self.given is None else self.given,
        )

    def first(self, past: Sequence[float | None] = (), has_followed: bool = False) -> Terms:
        """The terms of a new journal, or of one of schema 1, whose latest rewards are ``past``."""
        rewards = [x for x in past if x is not None]
        if not has_followed and (kinds := _kinds(rewards)) and self.kind not in kinds:
            remedy = " If it is not, serve the state that last followed it once, and then this one."
            raise _another_model(kinds[-1], self.kind, remedy)
        shown = _implied(rewards.count(0), len(rewards))
        if shown == "none" and None in past:  # as it also looks when only purchases are posted
            shown = None
        default = next((x for x in (self.given, self.implied, shown) if x is not None), None)
        return Terms(self.kind, self.columns, default, None in past and default != "none")


def _implied(zeros: float, rows: float) -> Default | None:
    """Silence is a 0 where that is a usual outcome, and no answer where it is hardly one."""
    if not rows or _RARE * rows < zeros < _USUAL * rows:
        return None
    return 0.0 if zeros >= _USUAL * rows else "none"


def _kinds(rewards: list[float]) -> list[str]:
    """The kinds that these could be, with the likeliest last; none if they do not tell."""
    if any(x < 0 or x % 1 for x in rewards):
        return [AMOUNTS]
    if max(rewards, default=0) > 1:
        return [COUNTS, AMOUNTS]
    return [CLICKS] * (sum(rewards) >= _TELLING)


def _another_model(theirs: str, ours: str, more: str = "") -> StateFileError:
    return StateFileError(
        f"the journal holds {theirs} and this state learns {ours}, so the journal is another "
        f"model's. Give this state a database of its own, as with --database sqlite:///FILE.{more}"
    )
