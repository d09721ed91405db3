"""A state joins a journal: in one transaction, so that one that is refused changes nothing."""

from enum import Enum, auto
from typing import NamedTuple

import sqlalchemy as sa

from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.logs.ledger import Ledger
from pgm_bandits.logs.served import Exported, journals_of
from pgm_bandits.logs.states import Notes
from pgm_bandits.service import records
from pgm_bandits.service.journal import Journal
from pgm_bandits.service.places import Place
from pgm_bandits.service.terms import Default, Offer, Terms
from pgm_bandits.service.vocabulary import Vocabulary

_SAMPLE = 10_000  # decisions by which a journal of schema 1 is judged


class Role(Enum):
    """Why a state joins."""

    VISITS = auto()  # only to learn, so it leaves no trace in the terms
    IS_PUBLISHED = auto()
    SERVES = auto()  # for which it must be known what silence means


class Membership(NamedTuple):
    """What a state needs in order to follow the journal that has accepted it."""

    journal_name: str
    place: Place
    default_reward: float | None
    exported: Exported
    starts_late: bool  # whether it skips the lessons up to its place, to learn what they add up to


def join(
    journal: Journal, words: Vocabulary, role: Role, default: Default | None = None,
    half_life: float | None = None,
) -> Membership:  # fmt: skip
    """Make or upgrade the journal, and note the model's fields and any setting that is given."""
    offer, attachments = Offer.of(words, default), learner_of(words.agent).attachments
    exported, root = Ledger(Notes.of(words.agent)).exported(), journal.tables.journal
    if role is Role.SERVES and not journal.database.exists():
        offer.first().silence()  # so that a refusal leaves no file
    with journal.database.writing(alone=True) as connection:
        journal.tables.upgrade(connection)
        row = connection.execute(sa.select(root).with_for_update()).one()
        has_followed = row.name in journals_of(attachments)
        if row.terms:
            terms = offer.renewed(Terms(**row.terms), has_followed or bool(exported.ends))
        else:
            terms = offer.first(_latest_rewards(journal, connection), has_followed)
        silence = terms.silence() if role is Role.SERVES else None
        place = Place.within(attachments, row.name)
        place.name = journal.name
        # Old lessons may be gone, or lack the ids that tell an export's rows. Decisions have them.
        if starts_late := not has_followed and (row.pruned or 0) <= exported.latest:
            place.lesson, place.mark = row.head, row.mark
        (status := journal.status(place.lesson, connection)).require_mark(place.mark)
        forgetting = status.forgetting
        if half_life and 1 / half_life != (forgetting[-1][1] if forgetting else 0):
            forgetting.append([status.now, 1 / half_life])
        if role is not Role.VISITS:
            fields = [*dict.fromkeys([*row.fields, *words.fields])]
            values = {"fields": fields, "forgetting": forgetting, "terms": terms._asdict()}
            connection.execute(root.update(), values)
    # Each of these is noted as done only at its end, so that the next start goes on after a crash.
    if not row.is_tallied:
        records.tally_old_decisions(journal)
        with journal.database.writing() as connection:
            connection.execute(root.update(), {"is_tallied": True})
    if role is Role.SERVES and terms.has_old_silences:
        if silence is not None:
            records.fill_old_silences(journal, silence)
        with journal.database.writing() as connection:
            latest = connection.execute(sa.select(root.c.terms).with_for_update()).scalar_one()
            connection.execute(root.update(), {"terms": latest | {"has_old_silences": False}})
    return Membership(row.name, place, silence, exported, starts_late)


def _latest_rewards(journal: Journal, connection: sa.Connection) -> list[float | None]:
    c = journal.tables.decisions.c
    latest = connection.execute(sa.select(c.rewards).order_by(c.time.desc()).limit(_SAMPLE))
    return [reward for slate in latest.scalars() for reward in slate]
