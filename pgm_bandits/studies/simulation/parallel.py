"""Spreading a simulation's games over processes, once that is worth their start-up."""

import pickle
import time
from collections.abc import Callable
from typing import Any

import joblib
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.studies.simulation import transport

Advance = Callable[[int], Any]
Game = Callable[[int, Advance], Floats]

# A worker takes a second or two to start, and several more if it must compile the model again.
WORTH_WORKERS_SECONDS = 20.0
_BATCHES_PER_WORKER = 16


def play_all(
    game: Game, results: Floats, rounds: int, workers: int | None, advance: Advance
) -> None:
    """Fill each row of ``results`` with its game. ``advance`` is told of the rounds played."""
    total, done = len(results), 0
    cores = min(joblib.cpu_count() if workers is None else workers, total)
    if workers is None and cores > 1:
        done = _play_while_short(game, results, advance)
    if cores > 1 and total - done > 1:
        try:
            payload = transport.dumps(game)
        except (pickle.PicklingError, TypeError) as error:
            if workers is not None:
                raise ValueError(
                    f"the simulation cannot be copied to other processes ({error}); pass workers=1"
                ) from error
        else:
            left = np.arange(done, total)
            batches = np.array_split(left, min(len(left), cores * _BATCHES_PER_WORKER))
            pool = joblib.Parallel(cores, return_as="generator_unordered", batch_size=1)
            for batch, rows in pool(joblib.delayed(_play)(payload, batch) for batch in batches):
                results[batch] = rows
                advance(len(rows) * rounds)
            return
    for index in range(done, total):
        results[index] = game(index, advance)


def _play_while_short(game: Game, results: Floats, advance: Advance) -> int:
    """Play games here until the rest look long, and return the number played."""
    spent = slowest = 0.0
    for done in range(1, len(results) + 1):
        start = time.perf_counter()
        results[done - 1] = game(done - 1, advance)
        seconds = time.perf_counter() - start
        spent, slowest = spent + seconds, max(slowest, seconds)
        # The slowest game has probably paid for compiling, which says nothing of the others.
        steady = spent - slowest
        is_long = (
            steady > 0.5 and steady / (done - 1) * (len(results) - done) > WORTH_WORKERS_SECONDS
        )
        if is_long or slowest > 2 * WORTH_WORKERS_SECONDS:
            break
    return done


def _play(payload: bytes, batch: Any) -> tuple[Any, Floats]:
    game = transport.loads(payload)
    return batch, np.array([game(int(index), lambda rounds: None) for index in batch])
