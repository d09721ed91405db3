"""How a state chooses: its policy, the limits of a request, and named contexts."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from tests.cli.files import file_of
from tests.examples import PATHS, prior

NAMED = """
import numpyro, numpyro.distributions as dist, pgm_bandits as pb
def prior(tree):
    def model(action, context=None, reward=None):
        own = numpyro.sample("own", dist.Normal(0, 3).expand([3, 3]))[action, context["slot"]]
        mean = pb.tree_normal("theta", tree, scale=1.0)[action] + own + context["age"]
        numpyro.sample("reward", dist.Normal(mean, 0.01), obs=reward)
    return pb.compile(model, actions=tree, context={"slot": [1, 2, None], "age": float})
"""


@pytest.fixture(autouse=True)
def t(in_empty_folder):
    pb.HierTS(prior().condition("a1", 4.0), seed=0).save("t.npz")
    file_of("path\nA > a1\nA > a2\nB > b1\n", "items.csv")


def rows(run, command, *more):
    return pd.DataFrame(json.loads(run(f"{command} --format json", *more).out))


def test_the_policy_is_saved_and_can_be_changed(run):
    def saved():
        agent = pb.HierTS.load("s.npz")
        return agent.horizon, agent.policy, agent.floor

    fit = "fit items.csv -o s.npz --model gaussian --set scales=1 --set noise=1"
    run(fit)
    assert saved()[0] == "auto"
    run(f"{fit} --force --horizon none")
    assert saved()[0] is None
    run("update s.npz --horizon auto")
    assert saved()[0] == "auto"
    assert "auto or none" in run("update s.npz --horizon soon", code=2).err
    run(f"{fit} --force --horizon 500 --policy thompson=0.5 --floor 0.1")
    assert saved() == (500, pb.policies.Thompson(0.5), 0.1)
    run("update s.npz --policy bayes-ucb")
    assert saved() == (500, pb.policies.BayesUCB(), 0.1)
    run("update s.npz --horizon 0 --floor 0 --policy thompson")
    assert saved() == (None, pb.policies.Thompson(), 0)


def test_propensities_are_the_chances_that_were_served(run):
    run("update t.npz --floor 0.3")
    assert not run("select t.npz --propensity").err
    log = rows(run, "select t.npz -n 1500 --top 2 --propensity --seed 0")
    assert log["propensity"].min() >= 0.0999
    for (_, _), served in log.groupby(["rank", "action"]):  # only true chances give weights of 1
        weights = np.pad(1 / served["propensity"], (0, 1500 - len(served)))
        assert weights.mean() == pytest.approx(1, abs=4 * weights.std() / np.sqrt(1500))


def test_retired_items_are_never_chosen(run):
    assert "2 of 3" in run("update t.npz --retire a1,b1").err
    assert set(run("select t.npz -n 50").out.split()) == {"a2"}
    assert rows(run, "best t.npz")[["label", "p_best"]].to_numpy().tolist() == [["a2", 1]]
    assert rows(run, "summary t.npz --top 2")["name"].tolist() == ["a2"]
    assert rows(run, "predict t.npz").iloc[:, 0].tolist() == ["a2"]
    run("update t.npz --reinstate a1")
    assert pb.HierTS.load("t.npz").retired == ["b1"]


def test_a_request_may_name_a_category_values_and_unknown_items(run):
    run("update t.npz --policy greedy")  # the means are 3, 2 and 1
    assert run("select t.npz --under B").out == "b1\n"
    assert run("select t.npz --exclude new,a1 --skip-unknown").out == "a2\n"
    file_of('action;price\na1;1\na2;"1,75"\nb1;3\nnew;9\n', "p.csv")
    assert "line 5: action 'new'" in run("select t.npz --values p.csv:price", code=1).err
    assert run("select t.npz --values p.csv:price --skip-unknown").out == "a2\n"
    file_of("action,price\na1,1\na1,2\n", "p.csv")
    assert "line 3: 'a1' has another" in run("select t.npz --values p.csv:price", code=1).err


def test_a_category_may_be_a_number(run):
    tree = pb.Hierarchy.from_paths([(int(top == "A"), item) for top, item in PATHS])
    pb.HierTS(pb.compile(pb.presets.gaussian(tree, scales=1, noise=1), actions=tree)).save("s.npz")
    assert run("select s.npz --under 0").out == "b1\n"


def test_a_named_context_goes_through_every_command(run):
    Path("mine.py").write_text(NAMED)
    file_of("action,Slot,age,reward\na2,1,5,14\nb1,2.0,0,9\n", "log.csv")
    file_of("reward,age,slot,action\n20,1,,a1\n20,1,9,a1\n", "more.csv")
    run("fit items.csv log.csv -o s.npz --model mine.py:prior --policy greedy")
    run("update s.npz more.csv")
    assert run("select s.npz -n 2 --context age=0,slot=1").out == "a2\na2\n"
    assert run("select s.npz --context 7,0").out == "a1\n"
    slate = rows(run, "select s.npz --top 2 --context slot=2,slot=1,age=0")
    assert slate["action"].tolist() == ["b1", "a2"]
    best = rows(run, "summary s.npz --top 1 --context slot=,age=2")
    assert best["mean"].item() == pytest.approx(21, abs=0.01)
    assert "slot=X,age=X" in run("select s.npz --context slot=1", code=1).err
    file_of("action,age,reward\na2,1,1\n")
    assert "no column 'slot'" in run("update s.npz f.csv", code=1).err


SERVE = """
import sys
from pgm_bandits.cli.app import app
for command in ("select s.npz", "summary s.npz", "update s.npz log.csv --seen apply"):
    app(command.split(), standalone_mode=False)
assert "jax" not in sys.modules
"""


@pytest.mark.slow
def test_a_state_with_learned_scales_serves_and_learns_without_jax(run):
    file_of("action,reward\na1,1\na2,0\nb1,0\n", "log.csv")
    assert "learned" in run("fit items.csv log.csv -o s.npz").err
    subprocess.run([sys.executable, "-c", SERVE], check=True, capture_output=True)
