"""Effects by name, against least squares and lme4, and what they add up to."""

import json

import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.formulas.syntax import parse
from tests.examples import prior

FORMULA = "y ~ x * slot + I(x^2) + brand + (1 | dept/sku) + (1 | country:brand)"
TINY = dict.fromkeys(["sd(1|dept)", "sd(1 | dept:sku)", "sd(1|country:brand)"], 1e-4)
AT = {"x": 12.0, "slot": "side", "country": "fr"}


@pytest.fixture(scope="module")
def shop():
    rng, n = np.random.default_rng(0), 600
    items = pd.DataFrame({"dept": [*"aaabbb"], "brand": [*"pqpqrr"], "sku": [*"uvwxyz"]})
    log = items.iloc[rng.integers(6, size=n)].assign(x=rng.normal(10, 2, n))
    log = log.assign(slot=rng.choice(["top", "side"], n), country=rng.choice(["de", "fr"], n))
    is_top, is_q, is_r = log.slot == "top", log.brand == "q", log.brand == "r"
    design = np.c_[np.ones(n), log.x, is_top, log.x**2, is_q, is_r, log.x * is_top]
    log["y"] = design @ [5, 2, -3, 0.1, 1, 2, 0.5] + rng.normal(size=n)
    start = pb.from_formula(FORMULA, log, action="sku", items=items, priors=TINY | {"noise": 1})
    return start.condition_frame(log, action="sku", reward="y"), design, log


def test_fixed_effects_are_those_of_least_squares_in_the_datas_units(shop):
    posterior, design, log = shop
    assert posterior.is_exact
    table = posterior.effects().set_index(["term", "level"])
    names = ["Intercept", "x", "slot", "I(x^2)", "brand", "brand", "x:slot"]
    found = table.loc[[*zip(names, ["", "", "top", "", "q", "r", "top"], strict=True)]]
    covariance = np.linalg.inv(design.T @ design)
    mean, sd = covariance @ design.T @ log.y, np.sqrt(covariance.diagonal())
    assert (np.abs(found["mean"] - mean) < 0.05 * sd).all()
    np.testing.assert_allclose(found["high"] - found["low"], 2 * 1.96 * sd, rtol=0.04)
    assert table.loc[("slot", "side"), "std"] == 0
    assert [*table.loc["1|country:brand"].index[:3]] == ["de:p", "fr:p", "de:q"]


def test_an_actions_terms_add_up_to_its_prediction(shop):
    table = shop[0].effects("v", AT).set_index("term")
    wanted = shop[0].predict("v", AT).iloc[0]
    assert abs(table["total"].iloc[-1] - wanted["mean"]) < 0.05 * wanted["std"]
    assert table["level"][["slot", "brand", "1|dept:sku"]].tolist() == ["side", "q", "a:v"]
    assert table["std"].max() < 0.5  # no term has the prior's doubt about what the others hold
    assert "(new):q" in [*shop[0].effects("v", AT | {"country": "it"})["level"]]


def test_lift_compares_levels_and_sets(shop):
    posterior = shop[0]
    effect = posterior.effects().set_index(["term", "level"]).loc[("brand", "q")]
    for sides in ({"brand": "q"}, {"brand": "p"}), ({"v", "x"}, {"u"}):
        found = posterior.lift(*sides, AT).loc["difference"]
        wanted = effect[["mean", "low", "high"]].astype(float)
        np.testing.assert_allclose(found[["value", "low", "high"]], wanted, atol=0.02)
    found = posterior.lift({"slot": "top"}, {"slot": "side"}, {"x": 12.0, "country": "de"})
    low, high = found.loc["difference", ["low", "high"]]
    assert low < -3 + 0.5 * 12 < high < low + 0.6
    for side, problem in ({"brand": "s"}, "no action is among"), ({"size": 1}, "no column 'size'"):
        with pytest.raises(ValueError, match=problem):
            posterior.lift(side, "u", AT)


def test_arviz_has_the_users_names_and_none_of_ours(shop):
    data = shop[0].to_arviz().posterior
    assert not [name for name in data if name.startswith(("z(", "relative_"))]
    site = data["1|country:brand"]
    assert site.dims[2:] == ("country", "brand") and site.shape[2:] == (2, 3)
    assert data["1|dept:sku"]["dept:sku"].values.tolist()[:2] == ["a:u", "a:v"]
    gap = data["b_brand"].sel(brand="r") - data["b_brand"].sel(brand="p")
    assert gap.mean() == pytest.approx(2, abs=0.3)


def test_sleepstudy_shows_lme4s_numbers(data_dir):
    log = pd.read_csv(data_dir / "lme4" / "sleepstudy.csv")
    start = pb.from_formula("Reaction ~ Days + (Days | Subject)", log, action="Subject")
    table = start.condition_frame(log, action="Subject", reward="Reaction").effects()
    fits = json.loads((data_dir / "lme4" / "fits.json").read_text())["fits"]
    fit = next(x for x in fits if x["model"] == "sleepstudy" and x["method"] == "REML")
    np.testing.assert_allclose(table["mean"][:2], fit["fixed_effects"], rtol=0.005)
    modes = pd.read_csv(data_dir / "lme4" / "conditional_modes.csv")
    modes = modes.query("model == 'sleepstudy' and method == 'REML'").sort_values(["term", "group"])
    assert (np.abs(table["mean"][2:] - modes["mode"].to_numpy()) < 0.3 * table["std"][2:]).all()


@pytest.mark.slow
def test_a_presets_effects_are_the_steps_of_its_tree():
    items = pd.DataFrame({"dept": [*"AAB"], "sku": ["a1", "a2", "b1"]})
    tree = pb.Hierarchy.from_frame(items, ["dept", "sku"])
    start = pb.compile(pb.presets.gaussian(tree, scales=1, noise=1), actions=tree)
    table = (posterior := start.condition("a1", 4.0)).effects()
    assert [*table["term"].unique()] == ["Intercept", "1|dept", "1|dept:sku"]
    np.testing.assert_allclose(table["mean"], [1, 1, 0, 1, 0, 0], atol=0.03)
    np.testing.assert_allclose(posterior.effects("a1")["total"], [1, 2, 3], atol=0.03)

    start = pb.compile(pb.presets.amounts(tree, scales=0.5), actions=tree, period=1)
    posterior = start.condition(["a1"] * 200, [0, 0, 0, 30] * 50, time=1)
    table = posterior.effects("a1").set_index("term")
    assert table["total"]["clock"] == pytest.approx(posterior.mean()[0])
    assert table["total"]["1|dept:sku"] > 2 * table["total"]["Intercept"] > 0
    with pytest.raises(ValueError, match="model of your own"):
        prior().effects()


def test_totals_may_be_spelled_as_in_bambi_and_brms():
    spellings = "cbind(y, n - y)", "p(y, n)", "proportion(y, n)", "y | trials(n)"
    first, *others = (parse(f"{left} ~ (1 | g)") for left in spellings)
    assert others == [first] * 3 and (first.trials, first.family) == ("n", "clicks")


def test_priors_are_in_the_datas_units():
    log = pd.DataFrame({"sku": [*"abab"], "x": [0, 10, 20, 50], "y": [1.5, 2.5, 3.5, 7.5]})
    priors = {"x": dist.Normal(3, 0.5), "sd(1|sku)": "HalfNormal(10)"}
    start = pb.from_formula("y ~ x + (1 | sku)", log, action="sku", priors=priors)
    sites = start.sample_sites(4000, seed=0)
    assert [sites["b_x"].mean(), sites["b_x"].std()] == pytest.approx([3, 0.5], abs=0.03)
    assert sites["sd(1|sku)"].mean() == pytest.approx(10 * (2 / np.pi) ** 0.5, abs=0.4)
    for priors, problem in [
        ({"sd(1|skus)": 1}, r"did you mean 'sd\(1\|sku\)'"),
        ({"x": 2}, r"must be Normal\(mean, sd\)"),
        ({"noise": "Cauchy(0, 1)"}, "or a number that fixes it"),
        ({"noise": 0}, "above 0"),
    ]:
        with pytest.raises(ValueError, match=problem):
            pb.from_formula("y ~ x + (1 | sku)", log, action="sku", priors=priors)
