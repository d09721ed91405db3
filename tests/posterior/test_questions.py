"""`best`, `lift`, `predict` and the summary's averages, against dense conditioning and refits."""

import tracemalloc
from functools import cache

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

import pgm_bandits as pb
from pgm_bandits.engines.mixtures import contest
from pgm_bandits.posterior.questions import best as best_module
from tests.examples import PATHS, T, context_for, log_for, normal, normal_on, prior

ENGINES = ["exact-curved", "marginal-context", "ep", "ep-counts", "ep-sparse", "svi"]


@cache
def fitted(case):
    return prior(case).condition(*log_for(case))


def assert_agrees(table, draws, labels):
    """To four standard errors of 12,000 draws, and of the reference's."""
    table, sd = table.set_index("label").loc[list(labels)], draws.std(axis=0)
    wins = np.bincount(draws.argmax(axis=1), minlength=len(labels)) / len(draws)
    np.testing.assert_allclose(table.p_best, wins, atol=0.022)
    found = table[["mean", "low", "high", "expected_loss"]].to_numpy().T
    loss = (draws.max(axis=1, keepdims=True) - draws).mean(axis=0)
    expected = [draws.mean(axis=0), *np.quantile(draws, [0.025, 0.975], axis=0), loss]
    assert (np.abs(found - expected) < np.outer([0.04, 0.15, 0.15, 0.06], sd)).all()


def test_two_actions_have_a_closed_form():
    tree = pb.Hierarchy.from_paths([("a",), ("b",)])
    posterior = pb.compile(normal_on(tree), actions=tree).condition(["a", "b"], [1.0, 0.0])
    gap = stats.norm(0.5, 1.0)  # the root cancels, and each leaf keeps half of its variance
    table, lift = posterior.best(), posterior.lift("a", "b").loc["difference"]
    assert list(table.columns) == ["label", "mean", "low", "high", "p_best", "expected_loss"]
    assert list(table.label) == ["a", "b"] and table.p_best.sum() == pytest.approx(1)
    np.testing.assert_allclose(table["mean"], posterior.mean(), rtol=1e-12)
    np.testing.assert_allclose(table.high - table.low, 2 * 1.959964 * posterior.std(), rtol=1e-6)
    assert [table.p_best[0], lift.p_positive] == pytest.approx([gap.sf(0)] * 2, abs=0.017)
    loss = gap.expect(lambda x: -x, ub=0)
    assert list(table.expected_loss) == pytest.approx([loss, loss + 0.5], abs=0.015)
    assert [lift.low, lift.high] == pytest.approx(gap.interval(0.95), abs=0.1)
    assert (
        lift.value == pytest.approx(0.5) and posterior.lift("a", "b").loc["relative"].isna().all()
    )


@pytest.mark.parametrize("case", ENGINES)
def test_every_engine_answers_as_its_draws_do(case):
    posterior, context = fitted(case), context_for(case)
    draws = posterior.sample(40_000, context, seed=0)
    groups = np.column_stack([draws[:, :2].mean(axis=1), draws[:, 2]])
    assert_agrees(posterior.best(context), draws, T.actions)
    assert_agrees(posterior.best(context, depth=1), groups, "AB")
    lift = posterior.lift(("A",), "b1", context)
    assert lift.p_positive["difference"] == pytest.approx(np.mean(np.diff(groups) < 0), abs=0.022)
    if case.startswith("ep"):
        ends = lift.loc["relative", ["low", "high"]].to_numpy()
        below = (groups[:, :1] / groups[:, 1:] - 1 < ends).mean(axis=0)
        assert below == pytest.approx([0.025, 0.975], abs=0.007)

    contexts = None if context is None else np.array([[0.8], [1.3], [0.8]])
    table = posterior.predict(["b1", "a1", "a2"], contexts)
    for row, code in enumerate([2, 0, 1]):
        x = None if context is None else contexts[row]
        assert list(table.loc[row]) == pytest.approx(
            [posterior.mean(x)[code], posterior.std(x)[code]]
        )

    summary = posterior.summary(context).set_index("label")
    np.testing.assert_allclose(summary.average[list(T.actions)], posterior.mean(context))
    assert list(summary.observed[list(T.actions)]) == pytest.approx([3 / 4, 1 / 3, 0])
    if case != "svi":
        assert summary.average["A"] == pytest.approx(posterior.mean(context)[:2].mean())
        assert summary.average_std["A"] == pytest.approx(groups[:, 0].std(), rel=0.08)


@pytest.mark.parametrize("case", ["ep", "marginal-context", "ep-sparse"])
def test_the_ways_for_large_catalogues_agree(case, monkeypatch):
    monkeypatch.setattr(contest, "_DRAWN_VALUES", 0)
    monkeypatch.setattr(contest, "_FEWEST_FOR_LOSS", 11_000)
    monkeypatch.setattr(best_module, "_DRAWN_VALUES", 0)
    posterior, context = fitted(case), context_for(case)
    draws = posterior.sample(40_000, context, seed=0)
    assert_agrees(posterior.best(context), draws, T.actions)
    ahead = np.mean(draws[:, :2].mean(axis=1) > draws[:, 2])
    assert posterior.best(context, depth=1).p_best[0] == pytest.approx(ahead, abs=0.02)


def test_a_crowd_of_little_known_items_is_not_flattered(monkeypatch):
    """Their posteriors lean to the left, so Gaussian draws give the crowd far too many wins."""
    tree = pb.Hierarchy.balanced(300, 1)
    start = pb.compile(pb.presets.clicks(tree, scales=[0.0, 1.0]), actions=tree)
    posterior = start.condition(range(300), [1150] + [0] * 299, trials=[10_000] + [40] * 299)
    full = posterior.best().p_best[0]
    monkeypatch.setattr(contest, "_DRAWN_VALUES", 0)
    # The shortcut leans by 0.013 here, and the two estimates' difference has an error of 0.008.
    assert posterior.best().p_best[0] == pytest.approx(full, abs=0.035)
    monkeypatch.setattr(contest, "_skewed", lambda *_: None)
    assert posterior.best().p_best[0] < full - 0.2


def test_screening_keeps_all_who_might_win(monkeypatch):
    tree = pb.Hierarchy.balanced(20, 2)
    reward = np.append([5.0, 4.9, 4.7], np.zeros(397))
    posterior = pb.compile(normal_on(tree), actions=tree).condition(
        range(400), reward, weight=[50] * 400
    )
    full = posterior.best().p_best[:4]
    monkeypatch.setattr(contest, "_DRAWN_VALUES", 0)
    np.testing.assert_allclose(posterior.best().p_best[:4], full, atol=0.02)


def test_a_large_catalogue_takes_bounded_memory():
    tree = pb.Hierarchy.balanced(100, 2)
    posterior = pb.compile(normal_on(tree), actions=tree).condition(7, 6.0, weight=100)
    tracemalloc.start()
    table = posterior.best()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6  # all the draws would take 1 GB
    assert table.p_best[7] == pytest.approx(
        pb.HierTS(posterior, seed=0).propensities()[7], abs=0.025
    )


def test_a_categorys_average_is_not_its_latent_node():
    start = pb.compile(pb.presets.clicks(T), actions=T)
    posterior = start.condition(["a1", "a2"], [1_000, 10_000], trials=[100_000] * 2)
    table = posterior.summary()
    assert list(table.columns[:6]) == ["path", "depth", "is_action", "n", "mean", "std"]
    row = table.set_index("label").loc["A"]
    assert (row.average, row.observed) == pytest.approx((0.055, 0.055), abs=1e-4)
    assert row.average_std == pytest.approx(np.sqrt(0.099e-6 + 0.9e-6) / 2, rel=0.07)
    assert row["std"] > 0.01 and np.isnan(table.set_index("label").observed["B"])


def test_labels_tell_namesakes_apart_and_short_branches_stand_for_themselves():
    tree = pb.Hierarchy.from_paths([("A", "x", 1), ("B", "x", 2), ("B", "y", 3), ("C", 4)])
    posterior = pb.compile(normal_on(tree), actions=tree)
    assert set(posterior.best(depth=2).label) == {"A > x", "B > x", "y", 4}
    assert posterior.summary().label.is_unique
    pd.testing.assert_frame_equal(posterior.lift("B > x", 4), posterior.lift(["B", "x"], 4))


def with_brands(tree, brand):
    def model(action, context=None, reward=None):
        effect = numpyro.sample("brand", dist.Normal(0.0, 0.7).expand([2]))
        theta = pb.tree_normal("theta", tree, scale=[1.0, 0.8, 0.5])
        numpyro.sample("reward", dist.Normal((theta + effect[brand])[action], 1.0), obs=reward)

    return model


@pytest.mark.parametrize(
    ("kind", "category"),
    [("slopes", "B"), ("clicks", "A"), ("sparse", "A"), ("sparse", "B")],
)
def test_a_new_action_is_what_a_refit_would_give(kind, category):
    """B has an only child, so nothing in the rewards tells the two apart."""
    paths = [*PATHS, ("C", "c1"), ("C", "c2")]
    context = np.array([[0.5], [-2.0]]) if kind == "slopes" else None
    action, reward, rows = log_for("exact-context" if kind == "slopes" else "exact")

    def posterior_of(*more):
        tree = pb.Hierarchy.from_paths([*paths, *more])
        model = {
            "clicks": pb.presets.clicks(tree, base_rate=0.3, scales=[1.0, 0.8, 0.5]),
            "sparse": with_brands(tree, np.array([0, 0, 0, 1, 0, 0])[: len(tree.actions)]),
        }.get(kind, pb.presets.gaussian(tree, scales=[1.0, 0.8, 0.5], noise=1.0))
        width = None if context is None else 1
        start = pb.compile(model, actions=tree, context_dim=width)
        return start.condition(action, reward, rows)

    posterior = posterior_of()
    expected = posterior_of((category, "new")).predict("new", context)
    tolerance = 0.002 if kind == "clicks" else 1e-9
    np.testing.assert_allclose(
        posterior.predict(context=context, under=[category]), expected, atol=tolerance
    )


@pytest.mark.slow
def test_a_new_action_keeps_its_categorys_prior_where_that_is_not_gaussian():
    def model(action, context=None, reward=None):
        mean = numpyro.sample("mean", dist.Beta(1, 1).expand([2]))[np.array([0, 0, 1])]
        rate = numpyro.sample("rate", dist.Beta(20 * mean, 20 * (1 - mean)))
        numpyro.sample("reward", dist.Bernoulli(rate[action]), obs=reward)

    start = pb.compile(model, actions=T, method="svi")
    posterior = start.condition(T.actions, [20, 20, 80], trials=[100] * 3)
    mean = posterior.sample_sites(4000, seed=0)["mean"]
    for name, m in zip("AB", mean.T, strict=True):
        expected = m.mean(), np.sqrt(m.var() + np.mean(m * (1 - m)) / 21)
        assert tuple(posterior.predict(under=name).loc[0]) == pytest.approx(expected, abs=0.012)


@settings(max_examples=15)
@given(
    st.lists(st.tuples(st.sampled_from(T.actions), st.sampled_from([0.2, 0.9, 3.0])), max_size=9)
)
def test_predictions_follow_their_rows(rows):
    frame, posterior = pd.DataFrame(rows, columns=["item", "x"]), fitted("exact-curved")
    frame.index = frame.index[::-1]
    table = posterior.predict(frame.item, frame[["x"]].astype(float))
    assert table.index.equals(frame.index)
    expected = [posterior.mean([x])[T.actions.index(item)] for item, x in rows]
    np.testing.assert_allclose(table["mean"], expected)


@pytest.mark.parametrize(
    ("ask", "problem"),
    [
        (lambda p: p.best(depth=3), "depths run from 0 to 2"),
        (lambda p: p.best(depth=-1), "whole number"),
        (lambda p: p.lift("a1", "Z"), "'Z' is no action or category"),
        (lambda p: p.predict("a1", under="A"), "not both"),
        (lambda p: p.predict(under=("A", "a1")), "is an action"),
        (lambda p: p.predict(under="AA"), "did you mean 'A'"),
        (lambda p: p.predict(["a1", "a3"]), "row 1: unknown action"),
        (lambda p: p.predict("a1", [0.5]), "compiled without one"),
        (
            lambda _: pb.compile(normal, actions=3).best(depth=1),
            "needs a prior .* with a Hierarchy",
        ),
    ],
)
def test_bad_questions(ask, problem):
    with pytest.raises(ValueError, match=problem):
        ask(prior())


@pytest.mark.parametrize("case", ["exact", "ep-learned", "svi"])
def test_a_retired_action_is_not_the_best(case):
    agent = pb.HierTS(
        prior(case).condition(["a1"] * 30 + ["a2", "b1"] * 9, [1.0] * 30 + [0.0] * 18)
    )
    assert agent.posterior.best().label.iloc[0] == "a1"
    agent.retire(["a1"])
    best, by_category = agent.posterior.best(), agent.posterior.best(depth=1).set_index("label")
    assert sorted(best.label) == ["a2", "b1"] and best.p_best.sum() == pytest.approx(1)
    assert by_category["mean"]["A"] == pytest.approx(agent.posterior.mean()[1])
    assert "a1" not in set(agent.posterior.condition("a2", 0.0).best().label)
    agent.reinstate(["a1"])
    assert len(agent.posterior.best()) == 3
