"""Logs that repeat, grow or overlap."""

from pathlib import Path

import numpy as np
import pytest

import pgm_bandits as pb
from tests.cli.files import counts, file_of, text, write
from tests.examples import T

HEADER = ["id", "action", "reward"]
ROWS = [[f"e{i}", T.actions[i % 3], 10.25 + i % 7] for i in range(200)]
FIT = "fit items.csv -o s.npz --model gaussian --set scales=1 --set noise=1 --set centre=12"


@pytest.fixture(autouse=True)
def catalogues(in_empty_folder):
    file_of("path\nA > a1\nA > a2\nB > b1\n", "items.csv")
    file_of("path\nA > a1\nA > a2\n", "less.csv")


@pytest.fixture
def empty(catalogues):
    model = pb.presets.gaussian(T, scales=1, noise=1, centre=12)
    pb.HierTS(prior := pb.compile(model, actions=T)).save("s.npz")
    return prior


def log(rows, name="log.csv"):
    return write(name, [HEADER, *rows])


def assert_holds(prior, rows, weight=None):
    expected = prior.condition([x[1] for x in rows], [x[2] for x in rows], weight=weight)
    found = pb.HierTS.load("s.npz").posterior
    np.testing.assert_allclose([found.mean(), found.std()], [expected.mean(), expected.std()])


@pytest.mark.parametrize(("order", "cut"), [((0, 1, 2), 1), ((1, 2, 0), 2), ((0, 2, 1), 2)])
def test_a_log_whose_last_line_was_half_written(run, empty, order, cut):
    """The cut falls in the reward, before the line break, in an unused column, or in the item."""
    rows = [[row[j] for j in order] for row in [HEADER, *ROWS]]
    file_of(text(rows[:101])[:-cut], "log.csv")
    run("update s.npz log.csv --skip-unknown")
    run("update s.npz --decay 0.5")
    for n in (150, 200):
        run(f"update s.npz {write('log.csv', rows[: n + 1])} --seen skip")
    early = 99 if order[-1] == 1 else 100
    assert_holds(empty, ROWS, [0.5] * early + [1] * (200 - early))


def test_a_half_written_weight_cannot_be_put_right(run, empty):
    rows = [[*HEADER, "w"], *([*row, 25] for row in ROWS)]
    run(f"update s.npz {file_of(text(rows[:101])[:-2])} --weight w")
    said = run(f"update s.npz {write('f.csv', rows)} --seen skip").err
    assert "warning: f.csv, line 101: this line was half written" in said
    assert sum(counts()) == 199 * 25 + 2


@pytest.mark.parametrize(
    "again",
    [
        [[*row[:2], row[2] + (i < 30)] for i, row in enumerate(ROWS[:100])],
        ROWS[95:],
        ROWS[:10],
        ROWS[150::-1],
    ],
    ids=["new rewards", "a later window", "an earlier one", "newest first"],
)
def test_an_overlap_gets_a_warning(run, empty, again):
    assert "warning" not in run(f"update s.npz {log(ROWS[:100], 'monday.csv')}").err
    said = run(f"update s.npz {log(again)} --seen skip").err
    assert "warning: log.csv seems to overlap monday.csv" in said and "--event" in said


@pytest.mark.parametrize("ids", [lambda day, i: f"{day}-{i}", lambda day, i: i % 24, lambda *_: ""])
def test_logs_that_only_look_alike_get_none(run, empty, ids):
    rng = np.random.default_rng(0)
    for day in range(4):
        rows = [[ids(day, i), rng.choice(T.actions), 12 + rng.integers(2)] for i in range(100)]
        assert "overlap" not in run(f"update s.npz {log(rows)}").err


def test_skipped_rows_are_applied_once_their_item_is_known(run, empty):
    run(f"{FIT} --force --skip-unknown {log(ROWS[:90], 'old.csv')}".replace("items", "less"))
    run(f"update s.npz {log(ROWS[:150])} --seen skip --skip-unknown")
    assert counts() == [50, 50]
    said = run("update s.npz old.csv --seen skip --catalogue items.csv --decay 0.5").err
    assert "but for 30 whose item was unknown" in said and counts() == [50, 50, 30]
    for rows in (ROWS[:150], ROWS[:90], ROWS[:150], ROWS, ROWS):
        run(f"update s.npz {log(rows)} --seen skip")
    assert counts() == [67, 67, 66]


def test_a_repeated_log_does_not_hold_back_a_new_catalogue(run):
    run(f"{FIT} {log(ROWS[:2])}".replace("items", "less"))
    command = "update s.npz log.csv --catalogue items.csv --set noise=2 --seen skip --decay 0.5"
    assert "1 new" in run(command).err and counts() == [1, 1, 0]
    before = Path("s.npz").read_bytes()
    assert "unchanged" in run(command).err and Path("s.npz").read_bytes() == before


def as_the_first_release_left_it(prior):
    agent = pb.HierTS(prior.condition([x[1] for x in ROWS[:100]], [x[2] for x in ROWS[:100]]))
    agent.metadata["cli"] = {
        "columns": {"action": "action", "reward": "reward", "context": [], "weight": None},
        "logs": [{"name": "old.csv", "rows": 100, "digest": "7d94faabae1d5dfe"}],
    }
    agent.save("s.npz")


def test_fingerprints_of_the_first_release_still_match(run, empty):
    as_the_first_release_left_it(empty)
    assert "first 100 rows came before, in old.csv" in run(f"update s.npz {log(ROWS)}", code=1).err
    run("update s.npz log.csv --seen skip")
    assert_holds(empty, ROWS)
