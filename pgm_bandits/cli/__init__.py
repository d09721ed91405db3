"""The ``pgm-bandits`` command. Commands import what they need late, so that help is quick."""

from pgm_bandits.cli.app import main

__all__ = ["main"]
