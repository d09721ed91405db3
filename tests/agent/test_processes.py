"""Background refits, forks, and other writers of an agent's file."""

import gc
import os
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.engines.mixtures.engine import MixtureEngine
from tests.examples import T, log_for, prior

pytestmark = pytest.mark.slow


@pytest.fixture
def held(monkeypatch):
    """Every fit sets the first event, and then waits for the second."""
    started, go, mixture = threading.Event(), threading.Event(), MixtureEngine.mixture

    def slowly(*arguments):
        started.set()
        assert go.wait(60)
        return mixture(*arguments)

    prior("ep").mean()
    yield lambda: monkeypatch.setattr(MixtureEngine, "mixture", slowly) or (started, go)
    go.set()


def test_rows_that_come_during_a_refit_count_once_in_the_new_fit(held):
    agent = pb.HierTS(prior("ep"), seed=0, refit_every=50, background=True)
    (started, go), rewards = held(), np.arange(90) % 3 == 0
    agent.update(["a1"] * 50, rewards[:50])
    assert started.wait(60)
    for reward in rewards[50:]:
        agent.update("a1", reward)
        agent.select()
    agent.revise("a1", 0, 1)
    before = learner_of(agent).player
    go.set()
    learner_of(agent).wait()
    after, wanted = learner_of(agent).player, prior("ep").condition("a1", 31, trials=90)
    assert after is not before and after.pending == 41
    np.testing.assert_allclose(after.moments(np.empty(0)), (wanted.mean(), wanted.std()), rtol=5e-3)


def test_waiting_rows_keep_their_contexts_and_give_the_collector_no_work(held):
    agent = pb.HierTS(prior("ep-context"), seed=0, refit_every=2000, background=True)
    (started, go), context = held(), np.ones(prior("ep-context").context_dim)
    agent.update(["b1"] * 2000, [0] * 2000, np.tile(context, (2000, 1)))
    assert started.wait(60)
    agent.update("a1", 1, context)  # loads the kernels
    gc.collect()
    before = len(gc.get_objects())
    for i in range(1000):
        agent.update("a1", i % 2, context)
    gc.collect()
    assert len(gc.get_objects()) - before < 100
    context *= -1  # the caller's array, used again
    go.set()
    learner_of(agent).wait()
    assert learner_of(agent).player.moments(-context)[1][0] < 0.03


def test_a_snapshot_holds_up_no_other_thread(held):
    agent = pb.HierTS(prior("ep"), seed=0)
    agent.update("a1", 1)
    started, go = held()
    with ThreadPoolExecutor(1) as pool:
        snapshot = pool.submit(lambda: agent.posterior)
        assert started.wait(60)
        agent.update(agent.select(), 1)
        go.set()
    assert "1 observation on" in snapshot.result().explain()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_fork_inherits_no_lock_from_a_refit(monkeypatch):
    lock, started, mixture = threading.Lock(), threading.Event(), MixtureEngine.mixture
    agent = pb.HierTS(prior("ep"), seed=0, refit_every=1, background=True)

    def locked(*arguments):
        with lock:
            started.set()
            time.sleep(0.5)
            return mixture(*arguments)

    monkeypatch.setattr(MixtureEngine, "mixture", locked)
    agent.update("a1", 1)
    assert started.wait(60)
    if not (child := os.fork()):
        os._exit(lock.locked())
    assert os.waitpid(child, 0)[1] == 0


FORKED = """
import os, sys, pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
agent = pb.HierTS.load(sys.argv[1], background=True)
context = [0.5] if agent.posterior.context_dim else None
for child in range(2):
    agent.decay(0.9)
    agent.select(context)  # which starts a refit in another thread
    if not os.fork():
        first = "".join(agent.select(context) for _ in range(40))
        for i in range(200):
            agent.update(agent.select(context), i % 2, context)
        learner_of(agent).wait()
        text = agent.explain()
        assert "Warning" not in text and "Scales" in text and agent.posterior.mean(context).all()
        agent.save(f"{sys.argv[1]}-{child}")
        assert "jax" not in sys.modules
        print(first, flush=True)
        os._exit(0)
    assert os.wait()[1] == 0
"""


@pytest.mark.parametrize(
    ("preset", "width", "tails"),
    [("gaussian", None, None), ("clicks", None, 4), ("counts", 1, None), ("gaussian", 1, None)],
)
def test_a_loaded_preset_refits_without_jax_in_forked_workers(preset, width, tails, tmp_path):
    start = pb.compile(getattr(pb.presets, preset)(T, tails=tails), actions=T, context_dim=width)
    pb.HierTS(start.condition(*log_for("ep-context" if width else "ep"))).save(tmp_path / "agent")
    command = [sys.executable, "-W", "ignore", "-c", FORKED, tmp_path / "agent"]
    first, second = subprocess.check_output(command, text=True, timeout=300).split()
    assert first != second


def test_saving_over_another_writer_is_refused(tmp_path):
    pb.HierTS(prior()).save(path := tmp_path / "agent")
    ours, theirs = pb.HierTS.load(path), pb.HierTS.load(path)
    theirs.update("a1", 1.0)
    theirs.save(path)
    with pytest.raises(pb.StateFileError, match="has changed since"):
        ours.save(path)
    assert pb.HierTS.load(path).posterior.summary()["n"][0] == 1
