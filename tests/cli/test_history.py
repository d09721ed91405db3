"""Logs that repeat, grow or overlap."""

from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.cli import events
from tests.cli.files import counts, file_of, text, write
from tests.examples import T, prior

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


def assert_holds(prior, rows, weight=None, rtol=1e-7):
    expected = prior.condition([x[1] for x in rows], [x[2] for x in rows], weight=weight)
    found = pb.HierTS.load("s.npz").posterior
    np.testing.assert_allclose([found.mean(), found.std()], [expected.mean(), expected.std()], rtol)


@pytest.mark.parametrize(
    ("order", "cut"), [((0, 1, 2), 2), ((0, 1, 2), 1), ((1, 2, 0), 2), ((0, 2, 1), 2)]
)
@pytest.mark.parametrize("event", ["", "--event id"])
def test_a_log_whose_last_line_was_half_written(run, empty, order, cut, event):
    """The cut falls in the reward, before the line break, in an unused column, or in the item."""
    rows = [[row[j] for j in order] for row in [HEADER, *ROWS]]
    file_of(text(rows[:101])[:-cut], "log.csv")
    run(f"update s.npz log.csv --skip-unknown {event}")
    run("update s.npz --decay 0.5")
    for n in (150, 200):
        run(f"update s.npz {write('log.csv', rows[: n + 1])} --seen skip")
    early = 99 if order[-1] == 1 or (event and order[-1] == 0) else 100  # "e9" was taken
    assert_holds(empty, ROWS, [0.5] * early + [1] * (200 - early))


def test_half_an_id_is_not_counted_beside_the_whole(run, empty):
    rows = [[*row[1:], f"{row[0]}-end"] for row in ROWS[:40]]
    header = ["action", "reward", "id"]
    run(f"update s.npz {file_of(text([header, *rows[:30]])[:-3])} --event id")
    run(f"update s.npz {write('f.csv', [header, *rows])}")
    assert_holds(empty, ROWS[:40])


def test_a_half_written_weight_cannot_be_put_right(run, empty):
    rows = [[*HEADER, "w"], *([*row, 25] for row in ROWS)]
    run(f"update s.npz {file_of(text(rows[:101])[:-2])} --weight w")
    said = run(f"update s.npz {write('f.csv', rows)} --seen skip").err
    assert "warning: f.csv, line 101: this row has changed since" in said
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


def test_late_conversions_revise_their_rows(run):
    shown = [[f"e{i}", T.actions[i % 3], 0] for i in range(150)]
    converted = [[*row[:2], int(i < 30)] for i, row in enumerate(shown)]
    run(f"fit items.csv {log(shown)} -o s.npz --set scales=2,1,1 --set base_rate=0.2 --event id")
    assert "Applied 0 rows and revised 30." in run(f"update s.npz {log(converted)}").err
    assert "unchanged" in run("update s.npz log.csv").err
    model = pb.presets.clicks(T, scales=[2, 1, 1], base_rate=0.2)
    assert_holds(pb.compile(model, actions=T), converted, rtol=1e-4)


NIGHT = st.tuples(
    st.lists(
        st.lists(st.tuples(st.integers(0, 7), st.integers(0, 3)), max_size=8),
        min_size=1,
        max_size=3,
    ),
    st.sampled_from([1.0, 1.0, 0.5, 0.0]),
)


@pytest.mark.parametrize("case", ["exact", "exact-context", "exact-sparse", "ep-counts"])
@settings(max_examples=10, derandomize=True, deadline=None, suppress_health_check=list(HealthCheck))
@given(nights=st.lists(NIGHT, min_size=1, max_size=4))
def test_any_mix_of_repeats_and_revisions_gives_the_final_table(run, case, nights):
    """Each night brings some logs. An event weighs what decay has left since it first came."""
    start, final, left = prior(case), {}, {}
    pb.HierTS(start).save("s.npz")
    options = "--event id --weight w" + " --context x" * bool(start.context_dim)
    for logs, decay in nights:
        agent = pb.HierTS.load("s.npz")
        agent.decay(decay)
        agent.save("s.npz")
        left = {i: weight * decay for i, weight in left.items()}
        for n, rows in enumerate(logs):
            cells = ([i, T.actions[i % 3], y, 1 + i % 2, i / 4] for i, y in rows)
            write(f"{n}.csv", [[*HEADER, "w", "x"], *cells])
            final, left = final | dict(rows), {i: 1.0 for i, _ in rows} | left
        run(f"update s.npz {options}", *(f"{n}.csv" for n in range(len(logs))))
    expected = start.condition(
        [T.actions[i % 3] for i in final],
        list(final.values()),
        [[i / 4] for i in final] if start.context_dim else None,
        weight=[left[i] * (1 + i % 2) for i in final],
    )
    found, x = pb.HierTS.load("s.npz").posterior, [0.7] if start.context_dim else None
    np.testing.assert_allclose(
        [found.mean(x), found.std(x)], [expected.mean(x), expected.std(x)], 1e-6, 1e-9
    )


def test_an_id_must_name_one_row(run, empty):
    slate = [[*HEADER, "position"], ["d1", "a1", 1, 1], ["d1", "a2", 0, 2]]
    said = run(f"update s.npz {write('log.csv', slate)} --event id", code=1).err
    assert "line 2: another row has the same id" in said and "--event id,position" in said
    run("update s.npz log.csv log.csv --event id,position")
    assert counts() == [1, 1, 0]
    slate[2][1] = "b1"
    assert "line 3: another row" in run(f"update s.npz {write('log.csv', slate)}", code=1).err
    slate[2][0] = ""
    assert "line 3: id is empty" in run(f"update s.npz {write('log.csv', slate)}", code=1).err


def test_a_log_that_was_applied_without_events_can_be_put_on_record(run, empty):
    revised = [[*row[:2], row[2] + (i < 30)] for i, row in enumerate(ROWS)]
    run(f"update s.npz {log(ROWS[:100], 'old.csv')}")
    run("update s.npz --decay 0.5")
    assert "Give old.csv" in run(f"update s.npz {log(revised)} --event id", code=1).err
    assert "100 rows and revised 30" in run("update s.npz old.csv log.csv --event id").err
    assert_holds(empty, revised, [0.5] * 100 + [1] * 100)


def test_events_expire_and_then_do_not_count_twice_in_silence(run, empty, monkeypatch):
    def update_on(day, rows, *more, code=0):
        monkeypatch.setattr(events, "today", lambda: day)
        said = run(f"update s.npz {log(rows, f'{day}.csv')} --event id", *more, code=code).err
        return said, len(learner_of(pb.HierTS.load("s.npz")).attachments["events"])

    assert update_on(0, ROWS[:100], "--expire", "7")[1] == 100
    assert update_on(7, ROWS[50:150])[1] == 150
    assert update_on(8, ROWS[150:])[1] == 150
    assert "expired" in update_on(9, ROWS[:40], code=1)[0]
    update_on(10, ROWS)
    assert_holds(empty, ROWS)
    assert "counts as it stood" in update_on(11, [["e0", "a1", 99]])[0]
