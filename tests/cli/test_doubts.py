"""Logs that would give a sure and wrong answer if they were taken as they look."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.logs.ranges import limit_among, limits_of
from tests.cli.files import counts, file_of, write

FIT = "fit items.csv log.csv -o s.npz --force"
FIXED = "--set scales=1 --set noise=1"


@pytest.fixture(autouse=True)
def catalogue(in_empty_folder):
    file_of("action,path\na,a\nb,b\n", "items.csv")


def shop(n=200, **columns):
    rng = np.random.default_rng(0)
    log = {"action": rng.choice(["a", "b"], n), "reward": rng.normal(10, 1, n)}
    log = pd.DataFrame(log | {"price": rng.uniform(1, 50, n)} | columns)
    log.to_csv("log.csv", index=False)
    return log


@pytest.mark.parametrize("model", [[], ["--model", "gaussian"], ["--formula", "rate ~ (1|action)"]])
def test_rates_with_weights_are_refused(run, model):
    file_of("action,rate,n\na,0.30,10\nb,0.20,10\n", "log.csv")
    assert "with --trials n" in run(f"{FIT} --reward rate --weight n", *model, code=1).err
    assert not Path("s.npz").exists()


def test_means_of_several_days_are_refused_too_but_a_histogram_is_not(run):
    for means in ([0.3, 0.25, 0.2, 0.22], [12.31, 12.4, 11.95, 12.02]):
        write("log.csv", [["action", "reward", "n"], *zip("aabb", means, [100] * 4, strict=True)])
        assert "looks like a mean" in run(f"{FIT} --weight n --set scales=1", code=1).err
    run(f"{FIT} --weight n {FIXED}")
    run("fit items.csv -o s.npz --force --model gaussian --set scales=1")
    assert "looks like a mean" in run("update s.npz log.csv --weight n", code=1).err
    write(
        "log.csv", [["action", "reward", "n"], *zip("aabb", [4, 5, 4, 5], [100] * 4, strict=True)]
    )
    run("update s.npz log.csv --weight n")
    assert counts() == [200, 200]


def test_whole_numbers_in_a_context_are_labels_or_amounts_or_a_question(run):
    ids = np.arange(200) % 10 + 101
    log = shop(
        household=ids,
        hh=ids,
        age=ids,
        reward=np.where(ids == 105, 9, 1) + np.resize([0.1, -0.1, 0], 200),
    )
    assert "(1 | household)" in run(f"{FIT} --context household").err
    for typed in ("105", "105.0"):
        best = run(f"best s.npz --format csv --context household={typed}").out
        assert float(best.splitlines()[1].split(",")[1]) == pytest.approx(9, abs=0.1)
    assert "hh:category or hh:number" in run(f"{FIT} --context hh", code=1).err
    assert "hh is a category" in run(f"{FIT} --context hh:category {FIXED}", code=1).err
    for name in ("age", "hh:number"):
        assert f"context_centre={log.age.mean()}" in run(f"{FIT} --context {name} {FIXED}").err


def test_fit_says_what_it_checked_and_what_it_did_not(run):
    rng, ids = np.random.default_rng(1), np.arange(2000) % 100
    reward = rng.normal(0, 0.35, 100)[ids] + rng.normal(size=2000)
    shop(2000, reward=reward, hh=ids)
    said = run(f"{FIT} {FIXED}").err
    assert "No misfit was found in the calibration and the totals by row, action." in said
    assert "Not checked: price, hh." in said
    shop(2000, reward=reward, household=ids)
    said = run(f"{FIT} {FIXED}").err
    assert "The totals by household vary" in said and "+ (1 | household)'" in said
    assert "No misfit" not in said


@pytest.mark.parametrize(
    ("column", "absurd"), [("reward", 1e15), ("reward", -1.7e9), ("price", 1e6)]
)
def test_one_absurd_value_is_refused_unless_the_range_is_widened(run, column, absurd):
    log, fit = shop(), f"{FIT} --context price {FIXED}"
    run(fit)
    before = Path("s.npz").read_bytes()
    log.loc[7, column] = absurd
    log.to_csv("log.csv", index=False)
    log[7:8].to_csv("one.csv", index=False)
    assert f"log.csv, line 9: {column} is {absurd:g}" in run(fit, code=1).err
    said = run("update s.npz one.csv", code=1).err
    assert f"one.csv, line 2: {column} is" in said and Path("s.npz").read_bytes() == before
    advised = said.partition("allow it with ")[2].rstrip(".\n")
    run(f"update s.npz {advised}"), run("update s.npz one.csv")
    assert sum(counts()) == pytest.approx(201)
    assert limits_of(pb.HierTS.load("s.npz"))[column] >= abs(absurd)
    run(f"{fit} {advised}")


def test_a_large_order_among_rare_ones_is_data(run):
    shop(5000, reward=np.where(np.arange(5000) < 3, 20, 0))
    run(f"{FIT} --model gaussian --set scales=1")
    run(f"update s.npz {write('f.csv', [['action', 'reward'], ['a', 2000]])}")
    assert sum(counts()) == 5001


def test_a_long_tail_has_no_limit_but_a_gap_has():
    tail = np.random.default_rng(0).lognormal(0, 3, 10**5)
    assert limit_among([tail]) == limit_among([np.array([0, 0, 1e-3, 50])]) == np.inf
    assert tail.max() < limit_among([tail, np.array([1e15, 1e15])]) < 1e15


def test_an_absurd_number_in_the_catalogue_is_refused(run):
    shop().drop(columns="price").to_csv("log.csv", index=False)
    file_of("action,price\na,1\nb,50\nc,20\nd,1e6\n", "items.csv")
    assert (
        "items.csv, line 5: price is 1e+06" in run(FIT, "--formula", "reward ~ price", code=1).err
    )
