"""The commands that ask a question, on files as an analyst has them."""

import io
import json
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from tests.examples import T, prior
from validation.questions import ADS, ads_log


def frame(done):
    return pd.read_csv(io.StringIO(done.out))


@pytest.fixture
def posterior():
    posterior = prior().condition(["a1", "b1"], [4.0, 1.0])
    pb.HierTS(posterior, seed=0, policy=pb.policies.Greedy()).save("t.npz")
    return posterior


def test_best_lift_and_predict_print_what_the_methods_give(run, posterior):
    for command, table in [
        ("best t.npz --plot best.png", posterior.best()),
        ("best t.npz --depth 1 --top 1", posterior.best(depth=1).head(1)),
        ("lift t.npz A>a2 B", posterior.lift("a2", "B").reset_index()),
        ("predict t.npz", posterior.predict().reset_index()),
        ("predict t.npz --under A", posterior.predict(under="A")),
    ]:
        pd.testing.assert_frame_equal(
            frame(run(f"{command} --format csv")), table.reset_index(drop=True)
        )
    assert Path("best.png").read_bytes().startswith(b"\x89PNG")
    assert "'zz' is no action or category" in run("lift t.npz a1 zz", code=1).err
    assert run("summary t.npz").out.split()[:7] == [
        "path",
        "n",
        "mean",
        "std",
        "average",
        "average_std",
        "observed",
    ]


def test_fit_names_the_remedy_and_the_remedy_mends_it(run):
    pd.DataFrame({"ad": ADS}).to_csv("ads.csv", index=False)
    ads_log(0, 0.5).to_csv("log.csv", index=False)
    ads_log(0, 0.0).to_csv("clean.csv", index=False)
    options = "-o s.npz --levels ad --action ad --reward clicks --trials shown --force"
    options += " --period none --model clicks"
    said = run(f"fit ads.csv log.csv {options}").err
    assert "warning: The totals by ad:day vary" in said
    assert (
        frame(run("check s.npz log.csv --format csv --plot c.svg")).set_index("by").ratio["ad:day"]
        > 20
    )
    assert "No misfit" in run("check s.npz clean.csv --by day").err

    flags = shlex.split(said.partition("To mend it, fit with ")[2].splitlines()[0])
    assert flags == ["--formula", "clicks ~ (1 | ad) + (1 | ad:day)"]
    assert "No misfit" in run(f"fit ads.csv log.csv {options}", *flags).err
    table = frame(run("best s.npz --context day= --format csv"))
    assert table.p_best.max() < 0.35 and table.eval("low < 0.03 < high").all()

    Path("rows.csv").write_text("day,ad\n3,ad1\n99,ad0\n")
    found = frame(run("predict s.npz rows.csv --format csv"))
    expected = pb.HierTS.load("s.npz").posterior.predict(found.ad, found)
    pd.testing.assert_frame_equal(found[["mean", "std"]], expected)
    assert (
        frame(run("predict s.npz rows.csv --under", "(all)", "--format", "csv"))["std"].min() > 0.01
    )
    Path("rows.csv").write_text("day,ad\n3,ad1\n4,ad9\n")
    assert "line 3: ad 'ad9'" in run("predict s.npz rows.csv", code=1).err


def test_compare_ranks_orders_of_levels_formulas_and_the_flat_model(run):
    rng, sku = np.random.default_rng(0), np.arange(48)
    items = pd.DataFrame({"sku": sku, "dept": sku // 6, "brand": sku % 6})
    items.to_csv("items.csv", index=False)
    log = pd.DataFrame({"action": sku.repeat(3)})
    log.assign(reward=rng.normal(rng.normal(0, 2, 8)[log.action // 6])).to_csv(
        "log.csv", index=False
    )
    command = "compare items.csv log.csv --levels brand,sku --levels dept,sku --folds 3"
    done = run(f"{command} --format csv --formula", "reward ~ (1 | dept) + (1 | sku)")
    assert frame(done).set_index("name").tied.to_dict() == {
        "dept,sku": True,
        "reward ~ (1 | dept) + (1 | sku)": True,
        "brand,sku": False,
        "flat": False,
    }
    assert "same left side" in run(command, "--formula", "y ~ 1", "--formula", "z ~ 1", code=1).err


@pytest.mark.parametrize("top", [1, 0])
def test_evaluate_reads_a_journals_export_as_it_is(run, posterior, top):
    """Greedy fills the slate with a1 and a2, or with a2 and b1 where a1 is sold out."""
    agent = pb.HierTS.load("t.npz")
    agent.metadata["cli"] = {"columns": {"action": "sku", "reward": "click"}}
    agent.save("t.npz")
    stock = [["a1", "a2", "b1"], ["a2", "b1"]]
    slates = [(x, (a, b)) for x in stock for a in x for b in x if a != b] * 20
    rows = [
        (
            f"d{i}",
            "2024-05-01",
            item,
            place + top,
            1 / len(x),
            10 ** T.actions.index(item),
            "|".join(x),
        )
        for i, (x, slate) in enumerate(slates)
        for place, item in enumerate(slate)
    ]
    names = ["id", "time", "action", "position", "propensity", "reward", "stock"]
    pd.DataFrame(rows, columns=names).to_csv("served.csv", index=False)
    done = run("evaluate t.npz served.csv --available stock --format json")
    found = {row["estimate"]: row["value"] for row in json.loads(done.out)}
    assert found["ips"] == pytest.approx(0.75 * 5.5 + 0.25 * 55) and "warning" not in done.err
    assert found["lift"] == pytest.approx(found["doubly_robust"] - found["logged"])


def test_effects_priors_and_limits(run):
    items = pd.DataFrame({"dept": [*"aabb"], "brand": [*"pqpq"], "sku": [*"wxyz"]})
    items.to_csv("items.csv", index=False)
    log = pd.DataFrame({"sku": [*"wxyz"] * 50, "land": ["de"] * 100 + ["fr"] * 100})
    log.assign(y=[0, 2, 0, 2] * 25 + [1, 3, 1, 3] * 25).to_csv("log.csv", index=False)
    said = run(
        "fit items.csv log.csv -o s.npz --action sku --model gaussian --prior noise=1",
        *("--formula", "y ~ land + brand + (1 | dept/sku)"),
        *("--prior", "sd(1|dept)=0.01", "--prior", "sd(1|dept:sku)=0.01"),
    ).err
    assert "200 observations on 4 actions" in said and "Engine" not in said
    table = frame(run("effects s.npz --term brand --format csv"))
    assert table["mean"].tolist() == pytest.approx([0, 2], abs=0.02)
    table = frame(run("effects s.npz x --context land=fr --format csv"))
    assert table["total"].iloc[-1] == pytest.approx(3, abs=0.02)
    assert "1|dept:sku" in run("effects s.npz").out
    assert "no term 'size'" in run("effects s.npz --term size", code=1).err
    for sides, gap in ("land=fr land=de", 1), ("x,z brand=p --context land=de", 2):
        assert frame(run(f"lift s.npz {sides} --format csv")).value[0] == pytest.approx(
            gap, abs=0.02
        )
    chosen = frame(run("select s.npz --top 3 --max-per dept=1 --context land=de --format csv"))
    assert sorted(chosen.action) == ["x", "z"]
