"""What needs attention, in sentences that say what to do."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, takewhile

import numpy as np

from pgm_bandits.base.remarks import count
from pgm_bandits.service.journal import at_place
from pgm_bandits.service.page.facts import Facts

_FEWEST_MISSED = 15  # rewards that were to be expected, before a silence means anything
_FIRST_SILENCE = 200  # decisions, where no reward has ever come
_LATE_SHARE, _FEWEST_LATE = 0.1, 5
_SLOW = 60  # seconds that a closed window may wait
# A misfit must be this many standard errors, which allows for many items and for repeat visitors,
# and this share of the expected reward.
_FAR, _LARGE, _FEWEST_SHOWINGS = 5.0, 0.2, 30
_MOST_CONTEXTS, _MOST_VALUES = 300, 300_000  # at which the model is asked, and times its items


def notices(facts: Facts) -> Iterator[str]:
    silence = _silence(facts)
    yield from filter(None, [silence, _lateness(facts), None if silence else _misfit(facts)])
    if (facts.gain["difference"]["high"] or 0) < 0:
        yield "The model earns less than the control group. Roll it back, or raise --holdout."
    if facts.n_waiting:
        yield (
            f"The model cannot take {count(facts.n_waiting, 'reward')}, as of items that it lacks. "
            "They wait until the items are added."
        )
    if (behind := facts.status.seconds_behind) > _SLOW:
        yield f"Learning is {behind:,.0f} seconds behind. The server's log may say why."
    yield from facts.learner.player.diagnostics().problems


def _silence(facts: Facts) -> str | None:
    """Rewards that are late anyway are not yet missed."""
    periods = facts.periods
    decisions = sum(x.decisions for x in periods)
    if not any(x.rewarded for x in periods):
        if decisions < _FIRST_SILENCE:
            return None
        return f"No reward has come for any of {decisions:,.0f} decisions. Check POST /rewards."
    silent = max(
        sum(x.decisions for x in takewhile(lambda x: not x.rewarded, reversed(periods))),
        sum(1 for _ in takewhile(lambda row: not any(row.rewards), facts.latest)),
    )
    missed = silent * sum(x.rewarded - x.late for x in periods) / max(decisions - silent, 1)
    if missed < _FEWEST_MISSED:
        return None
    return (
        f"Rewards have stopped: the last {silent:,.0f} decisions have none, where about "
        f"{missed:,.0f} were to be expected. Check what calls POST /rewards."
    )


def _lateness(facts: Facts) -> str | None:
    recent = [x for x in facts.periods if x.start > facts.periods[-1].start - 7 * 86_400]
    late, rewarded = sum(x.late for x in recent), sum(x.rewarded for x in recent)
    if late < max(_FEWEST_LATE, _LATE_SHARE * rewarded):
        return None
    return (
        f"{min(late / max(rewarded, 1), 1):.0%} of rewards came late, after their window had "
        "closed. They count, but until then the model misjudges what it showed. Lengthen --window."
    )


def _misfit(facts: Facts) -> str | None:
    """Whether the latest rewards, in all or for one item, are far from what the model expects."""
    action, reward, expected = _latest_rows(facts)
    if len(action) < _FEWEST_SHOWINGS:
        return None
    n, total, squares = facts.traffic.sums.sum(axis=1)
    usual = max(squares / n - (total / n) ** 2 if n else 0.0, reward.var())
    labels, worst = facts.words.labels.values, (_FAR, "")
    codes, showings = np.unique(action, return_counts=True)
    for code in [None, *codes[showings >= _FEWEST_SHOWINGS].tolist()]:
        rows = slice(None) if code is None else action == code
        ours, theirs = expected[rows].mean(), reward[rows].mean()
        # Rewards that are mostly 0 vary the more, the more is expected.
        scale = max(ours * n / total, 1) if total > 0 and reward.min() >= 0 else 1
        error = np.sqrt(max(usual * scale, reward[rows].var()) / len(reward[rows]))
        if abs(theirs - ours) > max(worst[0] * error, _LARGE * abs(ours)) and error:
            subject = "the latest showings" if code is None else f"{labels[code]} lately"
            worst = (
                abs(theirs - ours) / error,
                (
                    f"The model no longer fits: {subject} earned {theirs:.3g} on average, and it "
                    f"expects {ours:.3g}. Serve with a shorter --period, or fit again."
                ),
            )
    return worst[1] or None


def _latest_rows(facts: Facts) -> tuple[np.ndarray, ...]:
    """Their actions' codes, rewards and expected rewards, at as many contexts as are quick."""
    labels, by_context = facts.words.labels, defaultdict(list)
    for row in facts.latest:
        for place, (action, reward) in enumerate(zip(row.actions, row.rewards, strict=True)):
            if reward is not None and (code := labels.find(action)) >= 0:
                by_context[*at_place(row.contexts, place).items()].append((code, reward))
    found = [np.empty((0, 3))]
    most = min(_MOST_CONTEXTS, 1 + _MOST_VALUES // len(labels))
    for context, rows in islice(sorted(by_context.items(), key=lambda x: -len(x[1])), most):
        if (coded := facts.coded(dict(context))) is not None:
            expected = facts.expected(coded)
            found.append(np.c_[rows, expected[[code for code, _ in rows]]])
    action, reward, expected = np.concatenate(found).T
    return action.astype(int), reward, expected
