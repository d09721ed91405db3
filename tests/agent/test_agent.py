"""Refits, change and threads."""

import copy
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import pgm_bandits as pb
from pgm_bandits.engines.propagation.sweeps import Sweeps
from tests.examples import T, log_for, normal_on, play, prior


def test_the_cadence_is_explicit_and_reported():
    agent = pb.HierTS(prior("ep"), refit_every=3)
    for pending in (1, 2, 0, 1):
        agent.update("a1", 1)
        assert f"rows_not_yet_refitted={pending}" in agent.explain()


@pytest.mark.parametrize("failure", [ArithmeticError, KeyboardInterrupt])
def test_a_failed_or_interrupted_refit_loses_nothing(failure, monkeypatch):
    def fail(*arguments):
        raise failure

    agent = pb.HierTS(prior("ep"), seed=0, refit_every=1)
    is_error = failure is ArithmeticError
    outcome = pytest.warns(match="no reward is lost") if is_error else pytest.raises(failure)
    with monkeypatch.context() as patch, outcome:
        patch.setattr(Sweeps, "solve", fail)
        agent.update("a1", 90, trials=100)
    assert "rows_not_yet_refitted=1" in agent.explain()
    assert agent.propensities()[0] > 0.5  # under the prior, 0.3
    wanted = prior("ep").condition("a1", 90, trials=100).mean()
    np.testing.assert_array_equal(agent.posterior.mean(), wanted)


def test_a_refit_that_keeps_failing_is_reported_and_not_retried_each_round(monkeypatch):
    attempts, agent = [], pb.HierTS(prior("ep").condition("a1", 1), seed=0)
    with monkeypatch.context() as patch, pytest.warns(match="A refit failed"):
        patch.setattr(Sweeps, "solve", lambda *arguments: attempts.append(1) or 1 / 0)
        agent.decay(0.5)
        play(agent, "ep", 30)
        assert len(attempts) == 2
        assert "choices ignore the latest evidence" in agent.explain()
    play(agent, "ep", 20)
    assert "Warning" not in agent.explain()


def test_threads_compile_at_once():
    with ThreadPoolExecutor(3) as pool:
        priors = list(pool.map(lambda s: pb.compile(normal_on(T, scale=s), actions=T), [1, 2, 3]))
    np.testing.assert_allclose([each.std()[0] ** 2 for each in priors], [3, 12, 27])


def test_a_surprise_brings_the_refit_forward():
    agent = pb.HierTS(prior("svi"), seed=0, refit_every=1000)
    agent.update("a1", 0.1)
    assert "rows_not_yet_refitted=1" in agent.explain()
    agent.update("a2", 40.0)
    assert "rows_not_yet_refitted=0" in agent.explain()


@pytest.mark.parametrize("case", ["exact", "ep-learned"])
def test_a_deep_copy_plays_on_alone(case):
    agent = pb.HierTS(prior(case), seed=0)
    play(agent, case, 10)
    assert play(copy.deepcopy(agent), case, 20) == play(agent, case, 20)
    with pytest.raises(TypeError, match="use save"):
        copy.copy(agent)


def test_decay_is_a_weight():
    agent = pb.HierTS(prior("exact-context").condition(*log_for("exact-context")))
    agent.decay(0.3)
    wanted = prior("exact-context").condition(*log_for("exact-context"), weight=np.full(8, 0.3))
    np.testing.assert_allclose(agent.posterior.mean([1.0]), wanted.mean([1.0]))
    for factor in (-0.1, 1.1, np.nan, "0.5"):
        with pytest.raises(ValueError, match="from 0 to 1"):
            agent.decay(factor)


def test_migration_follows_labels_through_moves_and_new_scales():
    moved = pb.Hierarchy.from_paths([("C", "c1"), ("B", "b1"), ("B", "a1"), ("A", "a2")])
    new = pb.compile(normal_on(moved, scale=[2.0, 0.5, 0.1], noise=3.0), actions=moved)
    agent = pb.HierTS(prior().condition(*log_for("exact")))
    agent.migrate(new)
    wanted = new.condition(*log_for("exact"))
    assert agent.actions == moved.actions
    np.testing.assert_allclose(agent.posterior.mean(), wanted.mean())
    assert agent.posterior.log_evidence() == pytest.approx(wanted.log_evidence())


def test_migration_never_drops_evidence_unasked():
    smaller = pb.Hierarchy.from_paths([("A", "a1"), ("B", "b1")])
    new = pb.compile(normal_on(smaller), actions=smaller)
    agent = pb.HierTS(prior().condition(["a1", "a2"], [4.0, 9.0]))
    with pytest.raises(ValueError, match=r"'a2'.*drop=True"):
        agent.migrate(new)
    with pytest.raises(ValueError, match="already holds evidence"):
        agent.migrate(new.condition("a1", 1.0), drop=True)
    assert agent.actions == T.actions
    agent.migrate(new, drop=True)
    np.testing.assert_allclose(agent.posterior.mean(), [3, 1])


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("exact", "nuts", "rows that were not kept"),
        ("exact", "ep", "rows that were not kept"),
        ("exact-context", "exact-curved", "rows that were not kept"),
        ("exact", "exact-context", "context columns"),
        ("exact-curved", "ep-context", "cannot take the evidence"),
    ],
)
def test_migration_refuses_what_the_evidence_cannot_serve(old, new, message):
    agent = pb.HierTS(prior(old))
    agent.update("a1", 0.5, [1.0] if prior(old).context_dim else None)
    with pytest.raises(ValueError, match=message):
        agent.migrate(prior(new))


def test_kept_rows_migrate_to_any_model():
    log = log_for("exact-curved")
    agent = pb.HierTS(prior("exact-curved").condition(*log))
    agent.migrate(prior("exact-context"))
    wanted = prior("exact-context").condition(*log)
    np.testing.assert_allclose(agent.posterior.mean([1.0]), wanted.mean([1.0]))


@pytest.mark.parametrize("case", ["exact", "ep"])
def test_threads_lose_no_reward(case, tmp_path):
    agent = pb.HierTS(prior(case), seed=0)

    def serve(worker):
        chosen = []
        for i in range(300):
            chosen.append(agent.select())
            agent.update(chosen[-1], 1.0)
            if i % 50 == worker:
                agent.migrate(prior(case))
                agent.save(tmp_path / "agent")
        return chosen

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            chosen = [action for actions in pool.map(serve, range(4)) for action in actions]
    finally:
        sys.setswitchinterval(interval)
    wanted = prior(case).condition(chosen, np.ones(1200))
    np.testing.assert_allclose(agent.posterior.std(), wanted.std())
    assert pb.HierTS.load(tmp_path / "agent").actions == T.actions
