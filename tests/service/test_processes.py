"""Replicas in a fresh interpreter: one that is forked, and one that says it is ready."""

import subprocess
import sys

import numpy as np
import pytest

import pgm_bandits as pb
from tests.service.shops import counted, on_both

pytestmark = pytest.mark.slow

FORKING = """
import faulthandler, os, sys, threading, time
from pgm_bandits.service import Replica

path, database = sys.argv[1:]
replica = Replica(path, database, window=0, default_reward=1)
done, own = threading.Event(), []

def keep_busy():
    while not done.wait(0.001):
        own.append(replica.decide())

(busy := threading.Thread(target=keep_busy)).start()
parent_is_gone, go = os.pipe()
children = []
for _ in range(4):
    if pid := os.fork():
        children.append(pid)
        time.sleep(0.05)
        continue
    faulthandler.dump_traceback_later(120, exit=True)
    os.close(go)
    for _ in range(2):  # before and after the parent has closed the database
        model = replica.health()["model"]
        replica.decide(k=2)
        while replica.health()["model"] == model:  # by a thread of its own
            time.sleep(0.02)
        os.read(parent_is_gone, 1)
    replica.close()
    os._exit(0)
done.set()
busy.join()
replica.close()
os.close(go)
assert [os.waitpid(pid, 0)[1] for pid in children] == [0] * 4
with Replica(path, database) as again:
    assert len(again.export()) == len(own) + 16
    print(len(own) + 16)
"""


@on_both
def test_a_replica_made_before_a_fork_works_in_each_child(state, database):
    command = [sys.executable, "-c", FORKING, path := state(), database]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0 and "Traceback" not in done.stderr, done.stderr
    assert counted(pb.HierTS.load(path)) == int(done.stdout)


READY = """
import gc, sys
from numba.core.dispatcher import Dispatcher
from pgm_bandits.service import Replica

def loaded():
    kernels = (each for each in gc.get_objects() if isinstance(each, Dispatcher))
    return {(each.__name__, signature) for each in kernels for signature in each.signatures}

for path, context in zip(sys.argv[1:], [None, {"price": 2.0, "country": "de"}], strict=True):
    with Replica(path, window=0) as replica:
        actions = replica._keeper.current().agent.actions
        values = {label: 1.0 + i % 7 for i, label in enumerate(actions)}
        limits = [{}, {"available": actions[:2]}, {"available": actions[1:]}]
        limits += [{"exclude": actions[:1]}] + [{"under": 0}] * (context is None)
        before = loaded()
        for limit in limits:
            for k in 1, 2, 20:
                for worth in None, values:
                    replica.decide(context, k=k, values=worth, **limit)
        last = replica.decide(context)
        replica._keeper.sync()
        replica.reward(last["id"], 1)
        replica._keeper.sync()
        replica.decide(context)
        assert not (late := loaded() - before), sorted(name for name, _ in late)
"""


def test_no_request_waits_for_a_kernel_once_a_replica_is_ready(state, tmp_path):
    tree, rng = pb.Hierarchy.balanced(8, 3), np.random.default_rng(0)
    prior = pb.compile(pb.presets.clicks(tree), actions=tree)
    posterior = prior.condition(rng.integers(512, size=3000), rng.random(3000) < 0.1)
    pb.HierTS(posterior, horizon=10_000, floor=0.05).save(tmp_path / "large")
    command = [sys.executable, "-c", READY, tmp_path / "large", state("formula")]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
