import sys
from dataclasses import replace
from functools import cache

import dask.dataframe as dd
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from distributed import Client, LocalCluster
from hypothesis import given
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.modelling.labels import Labels
from pgm_bandits.posterior import frames
from tests import examples
from tests.examples import CASES, T_COVARIANCE, T, context_for


def daily_files(frame):
    """Chunks whose dictionaries differ."""
    days = [frame[:50].sort_values("item"), frame[50:].sort_values("item", ascending=False)]
    tables = [pa.Table.from_pandas(day, preserve_index=False) for day in days]
    return pa.concat_tables(t.set_column(0, "item", t["item"].dictionary_encode()) for t in tables)


FRAMES = {
    "pandas": lambda frame: frame,
    "categorical": lambda frame: frame.astype({"item": "category"}),
    "polars": pl.from_pandas,
    "lazy": lambda frame: pl.from_pandas(frame).lazy(),
    "arrow": pa.Table.from_pandas,
    "dictionaries": daily_files,
    "string_view": lambda frame: pa.table(pl.from_pandas(frame)),
    "dask": lambda frame: dd.from_pandas(frame, npartitions=2),
}
NAMES = {"action": "item", "reward": "y"}


def squared(action, context=None, reward=None):
    examples.linear(action, context**2, reward)


@cache
def prior(case="exact"):
    if case == "exact-curved":
        return pb.compile(squared, actions=T, context_dim=1)
    return examples.prior(case)


@pytest.fixture(autouse=True)
def small_chunks(monkeypatch):
    monkeypatch.setattr(frames, "CHUNK", 64)


def make_log(case="exact", n=150):
    rng = np.random.default_rng(0)
    trials = rng.integers(1, 5, n)
    is_count = CASES[case][2] == "ep"
    return pd.DataFrame(
        {
            "item": rng.choice(T.actions, n, p=[0.6, 0.3, 0.1]),
            "y": rng.binomial(trials, 0.3) if is_count else rng.normal(2, 1, n),
            "x": rng.uniform(0.5, 2, n),
            "w": rng.choice([0.0, 0.5, 1.0, 3.0], n),
            "shown": trials,
        }
    )


def columns_for(case):
    names = NAMES | {"weight": "w", "context": ["x"] if CASES[case][1] else None}
    return names | {"trials": "shown" if CASES[case][2] == "ep" else None}


def assert_as_by_rows(case, log, posterior):
    names = columns_for(case)
    expected = prior(case).condition(
        log["item"],
        log["y"],
        names["context"] and log[["x"]],
        weight=log["w"],
        trials=names["trials"] and log["shown"],
    )
    x, tolerance = context_for(case), 1e-10 if expected.is_exact else 1e-5
    np.testing.assert_allclose(posterior.mean(x), expected.mean(x), rtol=tolerance)
    np.testing.assert_allclose(posterior.std(x), expected.std(x), rtol=tolerance)
    assert posterior.log_evidence() == pytest.approx(expected.log_evidence(), rel=tolerance)


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("case", ["exact", "exact-context", "exact-curved", "ep", "ep-counts"])
def test_every_frame_gives_the_posterior_of_its_rows(case, kind):
    log = make_log(case)
    posterior = prior(case).condition_frame(FRAMES[kind](log), **columns_for(case))
    assert_as_by_rows(case, log, posterior)


def test_a_frame_gives_the_dense_posterior():
    log = make_log()
    design = (log["item"].to_numpy()[:, None] == np.array(T.actions, object)).astype(float)
    covariance = np.linalg.inv(np.linalg.inv(T_COVARIANCE) + design.T @ design)
    posterior = prior().condition_frame(log, **NAMES)
    np.testing.assert_allclose(posterior.mean(), covariance @ design.T @ log["y"], rtol=1e-10)
    assert posterior._evidence.size == len(log)


@pytest.mark.parametrize("kind", [kind for kind in FRAMES if kind != "dask"])
@pytest.mark.parametrize("labels", [T.actions, ["7", "8", "9"]])
def test_labels_are_looked_up_once_for_each_distinct_value(kind, labels, monkeypatch):
    log, asked, find = make_log(n=5000), [], Labels.find
    codes = log["item"].map(T.actions.index)
    log["item"] = log["item"] if labels == T.actions else codes + 7
    compiled = replace(prior()._compiled, labels=Labels(labels))
    monkeypatch.setattr(frames, "CHUNK", 10_000)
    monkeypatch.setattr(Labels, "find", lambda self, x: asked.append(x) or find(self, x))
    evidence = frames.reduce_frame(compiled, FRAMES[kind](log), **NAMES)
    assert evidence.counts().tolist() == np.bincount(codes).tolist() and len(asked) <= 3


@pytest.mark.parametrize("dtype", ["int64", "Int64", "float64", "float32", "category", "object"])
def test_numbers_from_pandas_name_ids_that_are_text(dtype):
    ids = pd.Series([8, 7, 8], dtype=dtype)
    assert Labels(["7", "x", "8"]).codes(ids).tolist() == [2, 0, 2]
    with pytest.raises(ValueError, match=r"row 1: .*did you mean '7' or '007'"):
        Labels(["7", "007", "8"]).codes(ids)


def test_a_float_that_has_lost_digits_names_no_id():
    labels = Labels([str(2**24), str(2**53)])
    assert labels.codes(np.array([2.0**24])).tolist() == [0]
    for rounded in (np.array([2**24 + 1], np.float32), np.array([2**53 + 1], np.float64)):
        with pytest.raises(ValueError, match="ids as text"):
            labels.codes(rounded)


@given(st.permutations(range(40)), st.lists(st.integers(0, 40), max_size=2))
def test_any_split_or_order_gives_one_posterior(order, cuts):
    log, agent = make_log(n=40), pb.HierTS(prior())
    for part in np.split(np.array(order), sorted(cuts)):
        agent.update_frame(pl.from_pandas(log.iloc[part]), **columns_for("exact"))
    assert_as_by_rows("exact", log, agent.posterior)


@pytest.mark.parametrize("kind", ["pandas", "polars", "arrow"])
def test_an_offset_of_a_billion_costs_no_scatter(kind):
    log = make_log()
    log["y"] += 1e9
    log.loc[log["w"] == 0, "y"] = -1e15  # rows without weight must not move the centre
    evidence = frames.reduce_frame(prior()._compiled, FRAMES[kind](log), **NAMES, weight="w")
    _, mean, squares = evidence.centred(np.arange(3), 1e9)
    for code, item in enumerate(T.actions):
        y, w = (log.loc[log["item"] == item, name].to_numpy() for name in "yw")
        expected = np.average(y - 1e9, weights=w)
        assert mean[code] == pytest.approx(expected, abs=2e-7)
        assert squares[code] == pytest.approx(w @ (y - 1e9 - expected) ** 2, rel=1e-6)


@pytest.mark.parametrize("kind", ["pandas", "polars", "lazy", "arrow"])
@pytest.mark.parametrize(
    ("case", "column", "value", "problem"),
    [
        ("exact", "item", "A1", "did you mean 'a1'"),
        ("exact", "item", None, "unknown action"),
        ("exact", "y", np.nan, "reward"),
        ("exact", "y", np.inf, "finite"),
        ("exact", "w", -0.5, "negative"),
        ("exact", "w", np.nan, "weight"),
        ("exact-context", "x", np.nan, "context"),
        ("ep", "y", 9, "exceed"),
        ("ep", "item", None, "unknown action"),
    ],
)
def test_a_bad_row_is_named_and_nothing_is_applied(kind, case, column, value, problem):
    log, agent = make_log(case), pb.HierTS(prior(case))
    log.loc[100, column] = value
    with pytest.raises(ValueError, match=f"row 100: .*{problem}"):
        agent.update_frame(FRAMES[kind](log), **columns_for(case))
    assert agent.posterior._evidence.size == 0


@pytest.mark.parametrize(
    ("frame", "names", "problem"),
    [
        (make_log(), {"reward": "click"}, "no column 'click'"),
        (make_log(), {"reward": "item"}, "row 0: reward is '.*', not a number"),
        (make_log(), {"reward": [1.0]}, "name of a column"),
        (make_log(), {"context": ["x"]}, "takes 0 context columns"),
        (make_log(), {"context": "x"}, "list of column names"),
        (make_log(), {"trials": "shown"}, "takes none"),
        ({"item": ["a1"], "y": [1]}, {}, "not a dict"),
    ],
)
def test_bad_arguments(frame, names, problem):
    with pytest.raises(ValueError, match=problem):
        prior().condition_frame(frame, **NAMES | names)


def segments(action, context, reward=None):
    def effect(name, *shape):
        return numpyro.sample(name, dist.Normal().expand(shape).to_event(len(shape)))

    mean = effect("cell", 3, 3)[action, context["country"]] + effect("slot", 2)[context["slot"]]
    numpyro.sample("reward", dist.Normal(mean + effect("slope") * context["x"]), obs=reward)


@cache
def named_prior():
    fields = {"country": ["de", "fr", None], "slot": [2, 1], "x": float}
    return pb.compile(segments, actions=T.actions, context=fields)


def named_log(n=400):
    rng, log = np.random.default_rng(1), make_log(n=n)
    country = rng.choice(np.array(["de", "fr", "unseen", None]), n)
    return log.assign(x=log["x"].round(), slot=rng.integers(1, 3, n), country=country)


@pytest.mark.parametrize("kind", FRAMES)
@pytest.mark.parametrize("dtype", ["string", "category"])
def test_a_named_context_is_read_by_name_and_its_cells_are_pooled(kind, dtype):
    log = named_log()
    country = log["country"].map({"de": 0, "fr": 1}).fillna(2).to_numpy(int)
    cell = 3 * log["item"].map(T.actions.index).to_numpy() + country
    design = np.c_[np.eye(9)[cell], np.eye(2)[2 - log["slot"]], log["x"]]
    mean = np.linalg.solve(np.eye(12) + design.T @ design, design.T @ log["y"])
    posterior = named_prior().condition_frame(FRAMES[kind](log.astype({"country": dtype})), **NAMES)
    found = posterior.mean({"x": 3.0, "slot": 1, "country": "fr"})
    np.testing.assert_allclose(found, mean[1:9:3] + mean[10] + 3 * mean[11], rtol=1e-10)
    assert posterior._evidence.n_cells == len(np.unique(design, axis=0)) < len(log) / 10


def test_a_bad_named_context_is_explained():
    log = named_log()
    with pytest.raises(ValueError, match="no column 'slot'"):
        named_prior().condition_frame(log.drop(columns="slot"), **NAMES)
    with pytest.raises(ValueError, match="by name, so leave out context="):
        named_prior().condition_frame(log, context=["w", "slot", "x"], **NAMES)
    log.loc[100, "slot"] = 3
    with pytest.raises(ValueError, match=r"row 100: .*'slot' has no level 3"):
        named_prior().condition_frame(pl.from_pandas(log), **NAMES)


def test_boolean_clicks_and_an_empty_frame():
    log = pd.DataFrame({"item": ["a1", "a1", "b1"], "y": [True, False, True]})
    expected = prior("ep").condition(log["item"], [1, 0, 1]).mean()
    np.testing.assert_allclose(prior("ep").condition_frame(log, **NAMES).mean(), expected)
    assert not prior().condition_frame(log[:0], **NAMES).mean().any()


@pytest.mark.slow
def test_a_cluster_reduces_the_log_without_the_model_or_jax():
    cluster = LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:
        for case in ["exact", "exact-context", "exact-curved", "ep-learned"]:
            log, compiled = make_log(case), prior(case)._compiled
            frame = dd.from_pandas(
                log.sample(frac=1, random_state=0, ignore_index=True), npartitions=11
            )
            found = frames.reduce_frame(compiled, frame, **columns_for(case)).rows()
            expected = frames.reduce_frame(compiled, log, **columns_for(case)).rows()
            totals = [
                [np.bincount(r.action, r.weight * v) for v in (r.trials, r.reward, r.reward**2)]
                for r in (found, expected)
            ]
            np.testing.assert_allclose(*totals, rtol=1e-10)

        log = make_log()
        log.loc[80, "item"] = "zz"
        with pytest.raises(ValueError, match="partition 1, row 5: unknown action 'zz'"):
            prior().condition_frame(dd.from_pandas(log, npartitions=2), **NAMES)

        modules = client.run(lambda: set(sys.modules)).values()
    assert any("pgm_bandits.posterior.frames" in loaded for loaded in modules)
    assert not any("jax" in loaded or "tests.examples" in loaded for loaded in modules)
