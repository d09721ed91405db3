"""``fit --formula``, against `from_formula` on the same tables."""

import json

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from tests.cli.files import counts, file_of

ITEMS = pd.DataFrame(
    {"sku": ["007", "7", "x", "y"], "dept": [*"AABB"], "price": [1.5, 20, 3, 1234.25]}
)
FORMULA = "y ~ log(price) + age + factor(slot) + (1 | dept/sku) + (1 | country)"


@pytest.fixture
def log(in_empty_folder):
    rng, n = np.random.default_rng(0), 300
    log = pd.DataFrame({"sku": rng.choice(ITEMS["sku"], n), "slot": rng.integers(1, 4, n)})
    log = log.assign(country=rng.choice(["de", "NA", None], n), age=rng.integers(18, 80, n))
    log["y"] = rng.normal(size=n) + log["slot"] + (log["country"] == "NA") + (log["sku"] == "7")
    log.to_csv("log.csv", index=False)
    ITEMS.to_csv("items.csv", index=False, sep=";", decimal=",")
    return log


def test_a_formula_gives_the_librarys_posterior_and_scores_a_new_item(run, log):
    said = run("fit items.csv log.csv -o s.npz --action sku --formula", FORMULA).err
    assert "Rewards: gaussian" in said
    prior = pb.from_formula(FORMULA, log, action="sku", items=ITEMS)
    expected = prior.condition_frame(log, action="sku", reward="y")
    for x in ({"age": 30, "slot": 2, "country": c} for c in ("NA", None)):
        found = pb.HierTS.load("s.npz").posterior
        np.testing.assert_allclose(found.mean(x), expected.mean(x), atol=0.1 * found.std(x).min())

    file_of(ITEMS.to_csv(index=False) + "new,B,3\n", "more.csv")
    file_of("sku,slot,country,age,y\nx,1,fr,20,1\n")
    said = run("update s.npz f.csv --catalogue more.csv").err
    assert "1 new, 0 gone" in said
    assert counts()[-1] == 0 and sum(counts()) == 301
    command = "select s.npz --top 9 --under B --context age=30,slot=1,country=de --format json"
    assert {row["action"] for row in json.loads(run(command).out)} == {"x", "y", "new"}
    assert "unchanged" in run("update s.npz f.csv --catalogue more.csv --seen skip").err


def test_a_context_of_text_gets_a_formula_on_the_tree(run, log):
    file_of("path\nA > 007\nA > 7\nB > b > x\ny\n", "items.csv")
    said = run("fit items.csv log.csv -o s.npz --action sku --reward y --context country").err
    assert "y ~ (1 | level_1/level_2/sku) + (1 | country) + (1 | country:level_1)" in said
    found = pb.HierTS.load("s.npz").posterior
    gap = found.mean({"country": "NA"}) - found.mean({"country": "de"})
    assert gap == pytest.approx(np.ones(4), abs=0.5)  # its standard error is about 0.2


def test_a_report_with_failures_is_its_own_catalogue(run):
    file_of("ad,device,won,lost\na,pc,1,9\na,tv,2,18\nb,pc,3,4\n")
    run("fit f.csv f.csv -o s.npz --action ad --formula", "cbind(won, lost) ~ device + (1 | ad)")
    assert counts() == [30, 7]


@pytest.mark.parametrize(
    ("formula", "more", "code", "message"),
    [
        ("y ~ prize + (1 | sku)", "", 1, "no column 'prize'"),
        ("yy ~ (1 | sku)", "", 1, "no column 'yy'"),
        ("y ~ exit(1)", "", 1, "runs no code"),
        ("y ~ (1 | sku)", "--set noise=1", 2, "--set"),
    ],
)
def test_mistakes_in_a_formula(run, log, formula, more, code, message):
    command = f"fit items.csv log.csv -o s.npz --action sku {more} --formula"
    assert message in run(command, formula, code=code).err
