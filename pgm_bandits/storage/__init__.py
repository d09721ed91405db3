"""Saved agents. ``docs/format.md`` describes the file."""

from pgm_bandits.storage.archive import write
from pgm_bandits.storage.contents import pack, unpack

__all__ = ["pack", "unpack", "write"]
