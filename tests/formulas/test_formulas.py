import subprocess
import sys
from decimal import Decimal
from functools import cache

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpyro import handlers

import pgm_bandits as pb
from pgm_bandits.base.float64 import float64
from pgm_bandits.formulas import settings
from pgm_bandits.formulas.effects import Effects
from pgm_bandits.formulas.model import model_of

SHOP = "y ~ price + slot + (1 | dept/sku) + (1 + price | country) + (1 | country:dept)"
ITEMS = pd.DataFrame(
    {
        "sku": list("fedcba"),
        "dept": ["toys", "toys", "toys", "food", "food", "food"],
        "price": [10.0, 20, 40, 15, 30, 35],
    }
)
NAMES = {"action": "sku", "reward": "y"}
HERE = {"country": 7, "slot": "top"}


def make_log(n=120):
    rng = np.random.default_rng(0)
    item, country = rng.integers(6, size=n), rng.integers(7, 10, n)
    slot, x = rng.choice(["top", "low"], n), rng.normal(50, 4, n)
    mean = (
        2.0 * (item < 3) + (slot == "top") - 0.05 * ITEMS["price"].to_numpy()[item] * (country - 6)
    )
    columns = {"sku": ITEMS["sku"].to_numpy()[item], "country": country, "slot": slot, "x": x}
    return pd.DataFrame(columns | {"y": mean + rng.normal(size=n), "n": 5, "won": item % 3})


LOG = make_log()


@cache
def shop():
    return pb.from_formula(SHOP, LOG, action="sku", items=ITEMS)


def recipe(formula, data=LOG, items=ITEMS, family=None):
    return settings.read(formula, data, "sku", items, family)


def shop_design(rows):
    """The columns of SHOP, term by term, written without the package."""
    rows = rows.merge(ITEMS, on="sku", how="left")
    price = ((rows["price"] - 25) / ITEMS["price"].std(ddof=0)).to_numpy()[:, None]
    dept, sku, slot = (pd.get_dummies(rows[c]).to_numpy(float) for c in ("dept", "sku", "slot"))
    country = pd.get_dummies(rows["country"]).to_numpy(float)
    both = (country[:, :, None] * dept[:, None]).reshape(len(rows), -1)
    return np.c_[np.ones(len(rows)), price, slot], dept, sku, both, country, country * price


def test_the_posterior_is_that_of_a_dense_model_with_the_stated_priors():
    asked = pd.DataFrame({"sku": ITEMS["sku"], **HERE})
    fixed, *plain, country, slope = shop_design(pd.concat([LOG, asked]))
    rng, n, size = np.random.default_rng(1), len(LOG), LOG["y"].std(ddof=0)
    y = LOG["y"].to_numpy() - LOG["y"].mean()

    def given(scales):
        """The log posterior density of the scales, and the answers' first two moments there."""
        sd, noise, rho = size * np.abs(scales[:5]), size * scales[5], scales[6]
        joint = sd[3] * country + sd[4] * rho * slope, sd[4] * np.sqrt(1 - rho**2) * slope
        design = np.hstack([2.5 * size * fixed, *map(np.multiply, sd, plain), *joint])
        seen, new = design[:n] / noise, design[n:]
        covariance = np.linalg.inv(np.eye(seen.shape[1]) + seen.T @ seen)
        mode = covariance @ (shift := seen.T @ y / noise)
        misfit = y @ y / noise**2 - mode @ shift - np.linalg.slogdet(covariance)[1]
        prior = np.log(1 - rho**2) - scales[:6] @ scales[:6] / 2
        square = (new @ mode) ** 2 + (new @ covariance * new).sum(axis=1)
        return prior - misfit / 2 - n * np.log(noise), new @ mode, square

    at, chain = np.array([0.5, 0.2, 0.2, 0.5, 0.3, 0.55, 0.0]), []
    state = given(at)
    for step in rng.normal(size=(6000, 7)) * [0.4, 0.1, 0.1, 0.3, 0.2, 0.025, 0.3]:  # Metropolis
        if (
            abs(at[6] + step[6]) < 1
            and (new := given(at + step))[0] - state[0] > -rng.exponential()
        ):
            at, state = at + step, new
        chain.append(state[1:])
    mean, square = np.mean(chain, axis=0)
    sd = np.sqrt(square - mean**2)

    posterior = shop().condition_frame(LOG, **NAMES)
    assert posterior.method == "marginal" and "sparse" in posterior.explain()
    assert np.abs((posterior.mean(HERE) - LOG["y"].mean() - mean) / sd).max() < 0.05
    np.testing.assert_allclose(posterior.std(HERE), sd, rtol=0.03)


def test_a_frame_s_action_and_reward_are_the_formula_s_by_default():
    named = shop().condition_frame(LOG, **NAMES).mean(HERE)
    np.testing.assert_array_equal(shop().condition_frame(LOG).mean(HERE), named)
    with pytest.raises(ValueError, match="'sku'"):
        shop().condition_frame(LOG.drop(columns="sku"))


def test_explain_states_the_priors_in_the_data_s_units():
    text, size = shop().explain(), LOG["y"].std(ddof=0)
    slope = size / ITEMS["price"].std(ddof=0)
    for line in [
        f"b_price ~ Normal(0, {2.5 * slope:.3g}), price centred at 25",
        f"sd(price|country) ~ HalfNormal({slope:.3g})",
        f"sd(1|dept:sku) ~ HalfNormal({size:.3g})",
        "cor(1,price|country) ~ LKJ(2)",
    ]:
        assert line in text


def mean_at_random_sites(formula, seed, data=LOG):
    """The model's predictor for the log's rows, at a draw from its prior."""
    found = recipe(formula, data)
    context = {
        name: data[name].to_numpy() if levels is float else data[name].map(levels.find).to_numpy()
        for name, levels in Effects(found).context.items()
    }
    action = data["sku"].map(found.tree.actions.index).to_numpy()
    with float64():
        trace = handlers.trace(handlers.seed(model_of(found), seed)).get_trace(action, context)
        return np.asarray(trace["reward"]["fn"].loc)


ROWS = LOG.merge(ITEMS, on="sku", how="left")
X, PRICE, ONE = ROWS["x"].to_numpy(), ROWS["price"].to_numpy(), np.ones(len(ROWS))
SLOT, DEPT = (pd.get_dummies(ROWS[c]).to_numpy(float).T for c in ("slot", "dept"))


@pytest.mark.parametrize(
    ("right", "columns"),
    [
        ("x * price", [ONE, X, PRICE, X * PRICE]),
        ("x + x:price", [ONE, X, X * PRICE]),
        ("0 + x + log(price)", [X, np.log(PRICE)]),
        ("x + x:slot", [ONE, *(X * SLOT)]),
        ("0 + slot:dept", [*(SLOT[0] * DEPT), *(SLOT[1] * DEPT)]),
        ("0 + (0 + x | dept)", [*(X * DEPT)]),
        ("0 + (slot || dept)", [*DEPT, *(SLOT[1] * DEPT)]),
        ("0 + (0 + dept:scale(x) || slot)", [(X - X.mean()) * s * d for s in SLOT for d in DEPT]),
    ],
)
def test_a_model_spans_the_columns_that_r_would_make(right, columns):
    """Centring may change the priors, but never what a formula can express."""
    draws = np.array([mean_at_random_sites(f"y ~ {right}", s) for s in range(len(columns) + 1)])
    both = np.vstack([draws, columns])
    unit = both / np.linalg.norm(both, axis=1, keepdims=True)
    ranks = (np.linalg.matrix_rank(rows, 1e-9) for rows in (unit, unit[: len(draws)]))
    assert set(ranks) == {len(columns)}


@pytest.mark.parametrize("place", ["log", "catalogue"])
def test_scale_gives_a_slope_per_sd(place):
    """With 3,000 rows and little noise, the posterior mean is the least-squares slope."""
    rng = np.random.default_rng(0)
    items = pd.DataFrame({"sku": range(30), "x": rng.normal(50, 19, 30)})
    log = items.sample(3000, replace=True, random_state=0)
    log["y"] = 0.101 * log["x"] + rng.normal(0, 0.1, len(log))
    items = items if place == "catalogue" else None
    x = (log if items is None else items)["x"]
    slope = np.polyfit((log["x"] - x.mean()) / x.std(ddof=1), log["y"], 1)[0]
    prior = pb.from_formula("y ~ scale(x)", log, action="sku", items=items)
    draws = prior.condition_frame(log, **NAMES).sample_sites(400, seed=0)["b_scale(x)"]
    assert draws.mean() == pytest.approx(slope, abs=4 * draws.std() / 20)


def test_a_boolean_has_a_slope_for_each_of_its_levels():
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"sku": "a", "x": rng.integers(1, 9, 500), "on": rng.random(500) < 0.5})
    log["y"] = np.where(log["on"], 1.0, -2.0) * log["x"] + rng.normal(0, 0.1, 500)
    posterior = pb.from_formula("y ~ x:on", log, action="sku").condition_frame(log, **NAMES)
    found = [posterior.mean({"x": 5, "on": on})[0] for on in (False, True)]
    assert found == pytest.approx([-10, 5], abs=0.04)  # 6 standard errors


@pytest.mark.parametrize(
    "last", [[3, 4], [3, Decimal("4.5")], [3, "4"], [True, np.False_]], ids=str
)
def test_a_column_of_objects_is_read_the_same_in_either_order(last):
    log = LOG[:102].assign(x=pd.Series([None] * 100 + last, dtype=object))
    for rows in (log, log[::-1]):
        found = recipe("y ~ x", rows).settings
        assert ("x" in found["levels"]) == ("4" in last)
        assert found["flags"] == ["x"] * (last[0] is True)
        assert "4" in last or found["units"]["x"][0] == np.mean([*map(float, last)])


def test_units_do_not_matter():
    formula = "y ~ x * slot + (1 + x | dept)"
    moved = LOG.assign(x=1e6 + 300 * LOG["x"], y=5e4 + 1e-3 * LOG["y"])
    found = (mean_at_random_sites(formula, 0, moved) - 5e4) / 1e-3
    np.testing.assert_allclose(found, mean_at_random_sites(formula, 0), atol=1e-6)


@pytest.mark.parametrize(
    "convert",
    [
        pl.from_pandas,
        lambda frame: pl.from_pandas(frame).lazy(),
        pa.Table.from_pandas,
        lambda frame: dd.from_pandas(frame, npartitions=2),
        lambda frame: frame.astype({"sku": "category"}),
        lambda frame: frame.astype(object),
        lambda frame: frame.convert_dtypes(),
    ],
)
def test_every_kind_of_frame_gives_the_same_model(convert):
    found, expected = recipe(SHOP, convert(LOG), convert(ITEMS)), recipe(SHOP)
    assert found.tree == expected.tree
    assert Effects(found).priors() == Effects(expected).priors()
    assert found.settings["levels"] == expected.settings["levels"]


def test_groups_are_categories_that_take_unseen_values():
    assert [(x.levels, x.spare) for x in Effects(recipe(SHOP)).context.values()] == [
        (("low", "top"), 0),
        ((7, 8, 9), 1),
    ]
    posterior = shop().condition_frame(LOG, **NAMES)
    assert (posterior.std(HERE | {"country": "new"}) > 2 * posterior.std(HERE)).all()
    with pytest.raises(ValueError, match="no level 'tpo'; did you mean 'top'"):
        posterior.mean(HERE | {"slot": "tpo"})


def test_a_nesting_gives_categories_even_without_a_catalogue():
    prior = pb.from_formula("y ~ (1 | dept/sku)", ROWS, action="sku")
    assert prior.context_dim is None and "a Gaussian tree" in prior.explain()
    assert pb.HierTS(prior).select(under=("food",)) in "abc"
    assert list(Effects(recipe("y ~ (1 | country/sku)", ROWS, None)).context) == ["country"]


@pytest.mark.parametrize(
    ("formula", "data", "family", "centre"),
    [
        ("won ~ 1", LOG, "gaussian", LOG["won"].mean()),
        ("won ~ 1", pd.DataFrame({"won": [True, False, False, None]}), "clicks", np.log(1.5 / 2.5)),
        (
            "cbind(won, n - won) ~ 1",
            pd.DataFrame({"won": [2], "n": 9}),
            "clicks",
            np.log(2.5 / 7.5),
        ),
        ("cbind(won, n) ~ 1", pd.DataFrame({"won": [2], "n": 7}), "clicks", np.log(2.5 / 7.5)),
        ("won ~ offset(log(n))", pd.DataFrame({"won": [2], "n": 10}), "counts", np.log(0.25)),
    ],
)
def test_the_family_and_its_centre_come_from_the_rewards(formula, data, family, centre):
    found = recipe(formula, data).settings
    assert (found["family"], found["centre"]) == (family, pytest.approx(centre))


@pytest.mark.parametrize(
    "left", ["cbind(won, n - won) ~", "cbind(won, lost) ~", "won ~ offset(log(n)) +"]
)
def test_a_frame_s_trials_are_those_that_the_formula_names(left):
    log = LOG.assign(lost=LOG["n"] - LOG["won"])
    prior = pb.from_formula(f"{left} (1 | sku)", log, action="sku")
    found = prior.condition_frame(log, action="sku", reward="won")
    expected = prior.condition(log["sku"], log["won"], trials=log["n"])
    assert found.method == "ep" and found.mean()[0] == pytest.approx(0.4, abs=0.05)
    np.testing.assert_allclose(found.mean(), expected.mean())


WIDE = pd.DataFrame({"y": np.arange(3000.0), "a": range(3000), "b": range(3000)})


@pytest.mark.parametrize(
    ("formula", "arguments", "problem"),
    [
        ("y ~ prize", {}, "no column 'prize' in data or items; did you mean 'price'"),
        ("z ~ price", {}, "no column 'z' in data"),
        ("slot ~ price", {}, "'slot' of data must hold numbers"),
        ("y ~ price", {"action": "id"}, "no column 'id' in items"),
        ("y ~ price", {"family": "weibull"}, "family must be one of"),
        ("y ~ price", {"family": "clicks"}, "cannot be negative"),
        ("cbind(won, n) ~ price", {"family": "counts"}, "written for 'clicks'"),
        ("y ~ price", {"data": LOG[:0]}, "give family="),
        ("y ~ price", {"data": {"y": [1]}}, "frame, not dict"),
        ("y ~ price", {"items": ITEMS[:0]}, "is empty"),
        ("y ~ price", {"items": ITEMS.replace(40, np.nan)}, "gives 'd' no value of 'price'"),
        ("y ~ price", {"items": ITEMS.replace(40, np.inf)}, "must be finite"),
        ("y ~ price", {"items": ITEMS.replace("a", "b")}, "'b' more than one value of 'price'"),
        ("y ~ price", {"items": ITEMS.replace("a", None)}, "has a missing value"),
        ("y ~ log(price)", {"items": ITEMS.replace(40, 0)}, "not finite where price is 0"),
        ("y ~ x + x:x", {}, "multiplies x by itself.*write I"),
        ("y ~ (slot * price * price | dept)", {}, "multiplies price by itself"),
        ("y ~ log(dept)", {}, "'dept' is a category"),
        ("y ~ day", {"data": LOG.assign(day=pd.Timestamp(0))}, "convert it first"),
        ("y ~ (factor(sku) | slot) + (x | dept)", {}, "24 sds and correlations"),
        ("y ~ (1 | a/b)", {"data": WIDE}, "9,006,001 combinations"),
    ],
)
def test_bad_data_is_explained(formula, arguments, problem):
    with pytest.raises(ValueError, match=problem):
        pb.from_formula(formula, **{"data": LOG, "action": "sku", "items": ITEMS} | arguments)


def test_rewards_unlike_the_log_give_a_warning():
    with pytest.warns(pb.ApproximationWarning) as caught:
        shop().condition("a", 100.0, HERE)
    assert "data like these rows" in str(caught[0].message)


PLAY = """
import sys
import pgm_bandits as pb
agent, context = pb.HierTS.load(sys.argv[1]), {"country": 7, "slot": "top"}
print(*agent.posterior.mean(context))
for _ in range(150):
    agent.update(agent.select(context), 9.0, context)
print(agent.posterior.mean(context).max())
agent.save(sys.argv[1])
assert not {"jax", "formulae"} & set(sys.modules)
"""


@pytest.mark.slow
def test_a_saved_agent_plays_and_refits_without_jax(tmp_path):
    agent, path = pb.HierTS(shop().condition_frame(LOG, **NAMES), seed=0), tmp_path / "shop.npz"
    agent.save(path)
    out = subprocess.check_output([sys.executable, "-c", PLAY, path], text=True).splitlines()
    np.testing.assert_allclose(np.array(out[0].split(), float), agent.posterior.mean(HERE))
    assert float(out[1]) > 7
    loaded = pb.HierTS.load(path).posterior
    assert "LKJ(2)" in loaded.explain()
    assert loaded.sample_sites(3)["price|country"].shape == (3, 4)


def test_a_new_item_is_scored_at_once_from_its_features_and_categories():
    agent = pb.HierTS(shop().condition_frame(LOG, **NAMES), seed=0)
    before, sd = agent.posterior.mean(HERE), agent.posterior.std(HERE)
    new = pd.DataFrame({"sku": list("xyz"), "dept": ["toys", "toys", "food"], "price": [5, 45, 5]})
    items = pd.concat([new, ITEMS])
    agent.migrate(pb.from_formula(SHOP, LOG, action="sku", items=items))
    mean, spread = agent.posterior.mean(HERE), agent.posterior.std(HERE)
    assert np.abs((mean[3:] - before) / sd).max() < 0.2
    truth = 2.0 * (new["dept"] == "toys") + 1 - 0.05 * new["price"]
    assert (np.abs(mean[:3] - truth) < 2 * spread[:3]).all() and mean[0] > mean[1:3].max() + 1
    assert settings.with_items(recipe(SHOP), items) == recipe(SHOP, items=items)
