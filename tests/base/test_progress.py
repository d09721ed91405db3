"""What a fit says of its length, on a clock that the test turns. stderr is no terminal here."""

import sys
from types import SimpleNamespace

import numba
import pytest

import pgm_bandits as pb
from pgm_bandits.base import progress
from pgm_bandits.base.progress import announce_compiling, steps


@pytest.fixture
def said(monkeypatch, capsys):
    """Run a fit whose steps take these seconds. Returns each line, with the time that it came."""
    clock = SimpleNamespace(now=0.0)
    monkeypatch.setattr(progress, "time", SimpleNamespace(monotonic=lambda: clock.now))

    def fit(seconds, work=None):
        lines = []
        with steps("A fit", len(seconds), work, "Ask for less.") as advance:
            for each in [0.0, *seconds]:
                clock.now += each
                if each:
                    advance(1)
                lines += [(clock.now, line) for line in capsys.readouterr().err.splitlines()]
        return lines

    return fit


def test_a_long_fit_says_early_and_once_how_long_it_will_take(said):
    assert said([0.5] * 123) == [(1.5, "A fit will take about 60 seconds. Ask for less.")]


def test_counted_work_is_announced_before_the_first_step(said):
    assert said([3.0] * 100, work=3e9) == [(0, "A fit will take about 5 minutes. Ask for less.")]


def test_a_short_fit_is_silent_even_if_it_begins_by_compiling(said):
    assert said([4.0] + [0.01] * 500) == []


def test_a_fit_that_slows_down_corrects_itself(said):
    _, (_, correction) = said([0.25] * 20 + [6.0] * 103)
    assert correction == "A fit will take about 10 minutes more."


def test_a_part_of_a_fit_leaves_the_word_to_the_whole(said):
    with steps("The whole", 1, None, ""):
        assert said([3.0] * 100, work=3e9) == []
    assert len(said([3.0] * 100, work=3e9)) == 1


def test_a_terminal_is_told_once_that_our_kernels_are_compiling(capsys, monkeypatch):
    def compile_one(module):
        function = lambda x: x + 1  # noqa: E731
        function.__module__ = module
        numba.njit(function)(1)
        return capsys.readouterr().err.count("Compiling for this machine")

    monkeypatch.setitem(numba.core.event._registered, "numba:compile", [])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    announce_compiling.cache_clear()
    pb.compile(pb.presets.clicks(tree := pb.Hierarchy.balanced(2, 1)), actions=tree).mean()
    said = capsys.readouterr().err.count("Compiling for this machine")  # if the cache was cold
    assert compile_one(__name__) == 0
    assert said + compile_one("pgm_bandits") + compile_one("pgm_bandits") == 1
