"""Remarks on how a user's files were understood. The command line shows them on stderr."""

import logging

REMARKS = logging.getLogger("pgm_bandits.remarks")
say, caution = REMARKS.info, REMARKS.warning


def count(n: float, noun: str) -> str:
    return f"{n:,} {noun}{'s' * (n != 1)}"
