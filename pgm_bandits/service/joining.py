"""A state joins a journal: in one transaction, so that one that is refused changes nothing."""

from typing import NamedTuple

import sqlalchemy as sa

from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.logs.ledger import Ledger
from pgm_bandits.logs.served import Exported, journals_of
from pgm_bandits.logs.states import Notes
from pgm_bandits.service import records, schema
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.snapshots import Place
from pgm_bandits.service.terms import Default, Offer, Terms
from pgm_bandits.service.vocabulary import Vocabulary

_SAMPLE = 10_000  # decisions by which a journal of schema 1 is judged


class Membership(NamedTuple):
    """What a state needs in order to follow the journal that has accepted it."""

    journal_name: str
    place: Place
    default_reward: float | None
    exported: Exported
    starts_late: bool  # whether it skips the lessons up to its place, to learn what they add up to


def join(
    journal: Journal, words: Vocabulary, default: Default | None, half_life: float | None
) -> Membership:
    """Make or upgrade the journal, and note the model's fields and any setting that is given."""
    offer, attachments = Offer.of(words, default), learner_of(words.agent).attachments
    exported = Ledger(Notes.of(words.agent)).exported()
    if not journal.database.exists():
        offer.first()  # so that a refusal leaves no file
    with journal.database.writing(alone=True) as connection:
        schema.upgrade(connection)
        row = connection.execute(sa.select(schema.journal).with_for_update()).one()
        has_followed = row.name in journals_of(attachments)
        if row.terms:
            terms = offer.renewed(Terms(**row.terms), has_followed or bool(exported.ends))
        else:
            terms = offer.first(_latest_rewards(connection), has_followed)
        place = Place.within(attachments, row.name)
        # Old lessons may be gone, or lack the ids that tell an export's rows. Decisions have them.
        if starts_late := not has_followed and (row.pruned or 0) <= exported.latest:
            place.lesson, place.mark = row.head, row.mark
        (status := journal.status(place.lesson, connection)).require_mark(place.mark)
        forgetting = status.forgetting
        if half_life and 1 / half_life != (forgetting[-1][1] if forgetting else 0):
            forgetting.append([status.now, 1 / half_life])
        fields = [*dict.fromkeys([*row.fields, *words.fields])]
        values = {"fields": fields, "forgetting": forgetting, "terms": terms._asdict()}
        connection.execute(schema.journal.update(), values)
    silence = None if terms.default == "none" else terms.default
    if silence is not None and terms.has_old_silences:
        _fill_old_silences(journal, silence)
    return Membership(row.name, place, silence, exported, starts_late)


def _latest_rewards(connection: sa.Connection) -> list[float | None]:
    c = schema.decisions.c
    latest = connection.execute(sa.select(c.rewards).order_by(c.time.desc()).limit(_SAMPLE))
    return [reward for slate in latest.scalars() for reward in slate]


def _fill_old_silences(journal: Journal, default: float) -> None:
    """It is noted as done only at the end, so that the next start goes on after a crash."""
    records.fill_old_silences(journal, default)
    with journal.database.writing() as connection:
        terms = connection.execute(sa.select(schema.journal.c.terms).with_for_update()).scalar_one()
        connection.execute(schema.journal.update(), {"terms": terms | {"has_old_silences": False}})
