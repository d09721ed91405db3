"""`fit` finds a log's times, and the other commands follow them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb

FIT = (
    "fit items.csv log.csv -o s.npz --force --levels ad --action ad --reward clicks --trials shown"
)


@pytest.fixture(autouse=True)
def catalogue():
    Path("items.csv").write_text("ad\na\nb\nc\n")


def write(times, path="log.csv", name="date", leader="a", spread=0.0, **more):
    """A row for each ad at each time."""
    rng, n = np.random.default_rng(0), len(times)
    rates = np.tile([0.1 if ad == leader else 0.05 for ad in "abc"], n)
    clicks = rng.binomial(4000, rates * np.exp(rng.normal(0, spread, 3 * n)))
    log = {"ad": [*"abc"] * n, name: np.repeat(times, 3), "shown": 4000, "clicks": clicks}
    pd.DataFrame(log | more).to_csv(path, index=False)


def clock():
    return " ".join(pb.HierTS.load("s.npz").explain().split())


DAYS = pd.date_range("2024-05-20", periods=14)


@pytest.mark.parametrize(
    ("name", "times", "period", "latest"),
    [
        ("date", DAYS.strftime("%Y-%m-%d"), "1d", "2024-06-02"),
        ("Tag", DAYS.strftime("%d.%m.%Y"), "1d", "2024-06-02"),
        ("Day", DAYS.strftime("%m/%d/%Y"), "1d", "2024-06-02"),
        ("date", 45432 + np.arange(14), "1d", "2024-06-02"),
        ("ts", (1716163200 + 40_000 * np.arange(14)) * 1000, "1d", "2024-05-26"),
        ("shown_at", pd.date_range(DAYS[0], periods=14, freq="50min", tz="CET"), "1h",
         "2024-05-20T08:00"),
        ("week", pd.date_range("2024-05-20", periods=14, freq="7D"), "1w", "2024-08-19"),
        ("month", pd.period_range("2024-01", periods=14, freq="M"), "1mo", "2025-02-01"),
        ("Week No", 1 + np.arange(14), "1", "14"),
    ],
)  # fmt: skip
def test_fit_finds_the_times_and_their_period(run, name, times, period, latest):
    write(times, name=name)
    assert f"Clock: periods of {period}, by the column {name}." in run(FIT).err
    assert f"the latest begins at {latest}." in clock()


def test_the_parts_of_a_date_are_joined(run):
    write(DAYS.day, name="day", month=np.repeat(DAYS.month, 3), year=2024)
    run(FIT)
    assert "Periods of 1d; the latest begins at 2024-06-02" in clock()


def test_dates_of_other_things_make_no_clock(run):
    write(DAYS, name="signup_date", exported_at="2024-07-01", weekday=3)
    assert "Clock" not in run(FIT).err
    assert "column signup_date" in run(f"{FIT} --time signup_date").err


def test_the_options_overrule_it(run):
    write(DAYS)
    assert "Clock" not in run(f"{FIT} --period none").err + clock()
    run(f"{FIT} --period 1w")
    assert "Periods of 1w; the latest begins at 2024-05-27" in clock()
    assert "period must be" in run(f"{FIT} --period soon", code=1).err


def test_ambiguous_dates_are_asked_about_once(run):
    write(DAYS[-2:].strftime("%d/%m/%Y"))
    assert "--dates dmy or mdy" in run(FIT, code=1).err
    run(f"{FIT} --dates dmy")
    write(["03/06/2024"], "next.csv")
    run("update s.npz next.csv")
    assert "2024-06-03" in clock()


def test_a_bad_time_names_its_line_and_a_blank_one_counts_among_the_old(run):
    times = list(DAYS.strftime("%Y-%m-%d"))
    write([*times, "soon"])
    assert "line 44" in run(FIT, code=1).err
    write([*times, ""])
    run(FIT)
    assert "180,000 observations" in clock() and "2024-06-02" in clock()


@pytest.mark.slow
def test_updates_and_questions_follow_the_clock(run):
    def leader(options=""):
        return json.loads(run(f"best s.npz --format json {options}").out)[0]["label"]

    write(DAYS)
    run(FIT)
    write(pd.date_range("2024-06-03", periods=4), "next.csv", leader="c")
    run("update s.npz next.csv --catalogue items.csv --set base_rate=0.07")
    assert (leader(), leader("--time 2024-05-25")) == ("c", "a")
    assert run("select s.npz --time 2024-05-25").out == "a\n"
    assert "lasting" in run("summary s.npz").out
    Path("bare.csv").write_text("ad,shown,clicks\nb,100000,50000\n")
    run("update s.npz bare.csv")
    assert leader("--time 2024-06-06") == "b"


@pytest.mark.parametrize(("spread", "family"), [(0.0, " Binomial"), (0.2, "BetaBinomial")])
def test_totals_that_scatter_without_dates_get_a_wider_family(run, spread, family):
    write(np.arange(14), name="batch", leader="", spread=spread)
    run(FIT)
    assert family in clock()
    assert pb.HierTS.load("s.npz").posterior.best().p_best.max() < 0.95
