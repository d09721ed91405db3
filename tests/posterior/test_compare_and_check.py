"""`compare`, `check` and ArviZ's groups for a log, with small runs of their studies."""

import warnings

import arviz as az
import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import integrate, stats
from scipy.special import expit

import pgm_bandits as pb
from pgm_bandits.families.table import named
from tests.examples import CASES, T_COVARIANCE, log_for, prior
from validation import offline
from validation import questions as study
from validation.report import Status

COLUMNS = {"action": "item", "reward": "y"}


def frame_for(case, copies=1):
    action, reward, context = log_for(case)
    columns = {"item": action, "y": reward} | ({} if context is None else {"x": context[:, 0]})
    return pd.concat([pd.DataFrame(columns)] * copies, ignore_index=True)


@given(
    st.floats(-8, 4),
    st.floats(0.01, 2.5),
    st.sampled_from([1, 30, 5000]),
    st.floats(0, 1),
    st.booleans(),
)
def test_the_quadrature_finds_a_narrow_likelihood(mean, sd, trials, share, is_poisson):
    y, eta = round(share**2 * trials), np.linspace(-25, 25, 200_001)
    log = (
        stats.poisson.logpmf(y, trials * np.exp(eta))
        if is_poisson
        else stats.binom.logpmf(y, trials, expit(eta))
    )
    log += stats.norm.logpdf(eta, mean, sd)
    expected = np.log(integrate.trapezoid(np.exp(log - log.max()), eta)) + log.max()
    family = named("poisson") if is_poisson else named("binomial")
    found = family.log_predictive(*np.array([[mean, sd**2, y, trials]]).T, np.empty(0))
    assert found == pytest.approx(expected, abs=5e-3)


def test_the_scores_are_those_of_dense_conditioning(monkeypatch):
    """With a fold for each row, the held-out densities have a closed form."""
    monkeypatch.setattr(
        "pgm_bandits.posterior.questions.compare._deal",
        lambda w, *_: np.eye(4)[:, [0, 1, 2, 3] * 2],
    )
    log = frame_for("exact").assign(y=np.arange(8.0) % 3 + np.arange(8) / 9)
    table = pb.compare({"tree": prior(), "svi": prior("svi")}, log, **COLUMNS, folds=4)
    code = pd.factorize(log.item)[0]
    cov, scores = T_COVARIANCE[np.ix_(code, code)] + np.eye(8), []
    for row in range(8):
        rest = np.arange(8) % 4 != row % 4
        pull = np.linalg.solve(cov[np.ix_(rest, rest)], cov[rest, row])
        sd = np.sqrt(cov[row, row] - pull @ cov[rest, row])
        scores.append(stats.norm.logpdf(log.y[row], pull @ log.y[rest], sd))
    expected = (
        sum(scores),
        np.std(scores) * 8**0.5,
        stats.multivariate_normal(cov=cov).logpdf(log.y),
    )
    assert tuple(table.loc["tree", ["elpd", "se", "log_evidence"]]) == pytest.approx(expected)
    assert table.elpd["svi"] == pytest.approx(sum(scores), abs=0.4) and table.tied.all()
    assert np.isnan(table.log_evidence["svi"]) and list(table["rank"]) == [0, 1]


def test_weights_are_copies_whatever_the_frame():
    priors = {case: prior(case) for case in ("ep", "ep-context")}
    log, options = frame_for("ep-context", 5), COLUMNS | {"context": ["x"]}
    weighted = pl.from_pandas(frame_for("ep-context").assign(w=5)).lazy()
    pd.testing.assert_frame_equal(
        pb.compare(priors, log, **options), pb.compare(priors, weighted, **options, weight="w")
    )


@pytest.mark.parametrize(
    ("priors", "problem"),
    [
        (lambda: [prior()], "priors by name"),
        (lambda: {"a": prior().condition("a1", 1.0)}, "already holds evidence"),
        (lambda: {"a": prior(), "b": prior("ep")}, "cannot be compared"),
        (lambda: {"a": prior()}, "too few rows for 5 folds"),
        (lambda: {"a": prior("exact-context")}, "context columns"),
    ],
)
def test_bad_comparisons(priors, problem):
    with pytest.raises(ValueError, match=problem):
        pb.compare(priors(), frame_for("exact"), **COLUMNS)


def test_compare_picks_the_true_tree_and_calls_a_tie_a_tie():
    apart, alike = study.comparison(0, 1.0), study.comparison(0, 0.0)
    assert list(apart.tied) == [True, False, False] and apart.index[0] == "true"
    assert apart.log_evidence.idxmax() == "true" and alike.tied.all()


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::pgm_bandits.ApproximationWarning")
@pytest.mark.parametrize(
    ("rows", "size"),
    [(study.best_and_lift, [6]), (offline.slates, [12, 150]), (study.checks, [1])],
)
def test_the_studies(rows, size):
    assert [row for row in rows(*size) if row.status is Status.FAILED] == []


def said(start, log, **options):
    with pytest.warns(pb.ApproximationWarning):
        (warning,) = start.check(log, **options).warnings
    return warning


def test_the_remedy_follows_the_misfit():
    start, rng = study.ads_prior(), np.random.default_rng(0)
    shared = study.ads_log(0, 0.0)
    shared["clicks"] = rng.binomial(5000, 0.03 * rng.lognormal(0, 0.5, 30)[shared.day])
    assert "Add (1 | day) " in said(start, shared, **study.TOTALS)
    undated = study.ads_log(0, 0.5).rename(columns={"day": "batch"})
    assert "a column that tells its rows apart" in said(start, undated, **study.TOTALS)
    assert "(1 | ad:batch)" in said(start, undated, **study.TOTALS, by=["batch"])
    noisy = pd.DataFrame({"item": "a1", "y": rng.normal(0, 3, 1000)})
    assert "make it 3 times as large" in said(prior(), noisy, **COLUMNS).replace("2.9", "3")


@pytest.mark.parametrize("form", ["moments", "text", "seconds"])
def test_single_clicks_are_grouped_by_their_date_and_never_by_an_outcome(form):
    rng = np.random.default_rng(0)
    ad, day = rng.integers(5, size=6000), rng.integers(10, size=6000)
    click = rng.random(6000) < 0.1 * rng.lognormal(0, 0.6, (5, 10))[ad, day]
    seconds = 86_400 * (20_000 + day) + rng.integers(86_400, size=6000)
    moments = pd.to_datetime(seconds, unit="s", utc=True)
    time = {"moments": moments, "text": moments.astype(str), "seconds": seconds}[form]
    log = pd.DataFrame(
        {"ad": np.array(study.ADS)[ad], "click": click, "time": time, "orders": 2 * click}
    )
    log["click_time"] = log.time.where(click)
    warning = said(study.ads_prior(), log, action="ad", reward="click")
    assert "(1 | ad:day) to its formula, where day is the date of time" in warning


def test_a_curve_that_the_model_takes_for_a_line_is_miscalibrated():
    rng = np.random.default_rng(0)
    x = rng.normal(size=3000)
    log = pd.DataFrame({"item": "a1", "x": x, "y": rng.random(3000) < expit(-2 + 3 * x.clip(0))})
    assert "Where the model predicts" in said(prior("ep-context"), log, **COLUMNS, context=["x"])


@pytest.mark.parametrize("case", ["exact-context", "exact-sparse", "ep-counts", "svi"])
def test_arviz_gets_the_likelihood_of_its_own_draws(case):
    log, options = frame_for(case, 2), COLUMNS | {"context": ["x"] if CASES[case][1] else None}
    posterior = prior(case).condition_frame(log, **options)
    with warnings.catch_warnings(action="ignore"):  # these rewards are 0 or 1, whatever the model
        assert all("'clicks'" in each for each in posterior.check(log, **options).warnings)
    data, code = posterior.to_arviz(log, **options), pd.factorize(log.item)[0]
    if case == "exact-context":
        theta = data.posterior["theta"].values[:, :, code]
        mean = theta[..., 0] + theta[..., 1] * log.x.to_numpy()
    else:
        mean = data.posterior["expected_reward"].values[:, :, code]
    law = stats.poisson(mean) if case == "ep-counts" else stats.norm(mean)
    expected = getattr(law, "logpmf" if case.startswith("ep") else "logpdf")(log.y.to_numpy())
    np.testing.assert_allclose(data.log_likelihood["reward"], expected, atol=1e-7)
    z = (data.posterior_predictive["reward"].values - law.mean()) / law.std()
    assert (z.mean(), z.std()) == pytest.approx((0, 1), abs=0.03)
    assert az.loo(data).n_data_points == len(data.observed_data["reward"]) == 16
