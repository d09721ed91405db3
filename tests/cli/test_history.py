"""Logs that repeat, grow or overlap."""

import gzip
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.logs import apply_logs, editing, ledger, records
from pgm_bandits.logs.columns import EXPORT
from tests.cli.files import counts, file_of, text, write
from tests.examples import T, prior

SAVED = Path(__file__).parents[1] / "saved" / "logs-v2"
HEADER = ["id", "action", "reward"]
ROWS = [[f"e{i}", T.actions[i % 3], 10.25 + i % 7] for i in range(200)]
FIT = "fit items.csv -o s.npz --model gaussian --set scales=1 --set noise=1 --set centre=12"


@pytest.fixture(autouse=True)
def catalogues(in_empty_folder):
    file_of("path\nA > a1\nA > a2\nB > b1\n", "items.csv")
    file_of("path\nA > a1\nA > a2\n", "less.csv")


@pytest.fixture(scope="module")
def priors():
    gaussian = pb.presets.gaussian(T, scales=1, noise=1, centre=12)
    return [pb.compile(model, actions=T) for model in (gaussian, pb.presets.clicks(T, scales=1))]


@pytest.fixture
def empty(priors):
    pb.HierTS(priors[0]).save("s.npz")
    return priors[0]


@pytest.fixture
def clicks(priors):
    pb.HierTS(priors[1]).save("s.npz")


def totals():
    """Each item's clicks and trials."""
    rows = learner_of(pb.HierTS.load("s.npz")).evidence.rows()
    return np.array(
        [np.bincount(rows.action, rows.weight * x, 3) for x in (rows.reward, rows.trials)]
    )


def totals_of(frame):
    frame = frame.assign(n=frame.get("n", 1)).groupby("action")[["reward", "n"]].sum()
    return frame.reindex(T.actions, fill_value=0).to_numpy().T


def views(n, seed=0, gap="1s", shares=(0.4, 0.3, 0.3), unit=None):
    """Timestamped rows, at random moments that are ``gap`` apart on average."""
    rng = np.random.default_rng(seed)
    time = pd.Timestamp("2024-05-01") + rng.exponential(size=n).cumsum() * pd.Series(
        [pd.Timedelta(gap)] * n
    )
    action, reward = rng.choice(T.actions, n, p=shares), (rng.random(n) < 0.1).astype(int)
    return pd.DataFrame({"time": time.dt.floor(unit or "us"), "action": action, "reward": reward})


def apply(run, *frames, options="", code=0):
    for i, frame in enumerate(frames):
        frame.to_csv(f"{i}.csv", index=False)
    return run(f"update s.npz {options}", *(f"{i}.csv" for i in range(len(frames))), code=code).err


def log(rows, name="log.csv"):
    return write(name, [HEADER, *rows])


def assert_holds(prior, rows, weight=None, rtol=1e-7):
    expected = prior.condition([x[1] for x in rows], [x[2] for x in rows], weight=weight)
    found = pb.HierTS.load("s.npz").posterior
    np.testing.assert_allclose([found.mean(), found.std()], [expected.mean(), expected.std()], rtol)


@pytest.mark.parametrize(
    ("order", "cut"), [((0, 1, 2), 2), ((0, 1, 2), 1), ((1, 2, 0), 2), ((0, 2, 1), 2)]
)
@pytest.mark.parametrize("event", ["", "--event id", "--event="])
def test_a_log_whose_last_line_was_half_written(run, empty, order, cut, event):
    """The cut falls in the reward, before the line break, in an unused column, or in the item."""
    rows = [[row[j] for j in order] for row in [HEADER, *ROWS]]
    file_of(text(rows[:101])[:-cut], "log.csv")
    run(f"update s.npz log.csv --skip-unknown {event}")
    run("update s.npz --decay 0.5")
    for n in (150, 200):
        run(
            f"update s.npz {write('log.csv', rows[: n + 1])} --seen skip",
            *["--event="] * (event == "--event="),
        )
    early = (
        99 if order[-1] == 1 or (event == "--event id" and order[-1] == 0) else 100
    )  # "e9" was taken
    assert_holds(empty, ROWS, [0.5] * early + [1] * (200 - early))


def test_half_an_id_is_not_counted_beside_the_whole(run, empty):
    rows = [[*row[1:], f"{row[0]}-end"] for row in ROWS[:40]]
    header = ["action", "reward", "id"]
    run(f"update s.npz {file_of(text([header, *rows[:30]])[:-3])} --event id")
    run(f"update s.npz {write('f.csv', [header, *rows])}")
    assert_holds(empty, ROWS[:40])


@pytest.mark.parametrize("event", ["", "--event="])
def test_a_half_written_weight_is_put_right(run, empty, event):
    rows = [[*HEADER, "w"], *([*row, 25] for row in ROWS)]
    run(f"update s.npz {file_of(text(rows[:101])[:-2])} --weight w {event}")
    run(f"update s.npz {write('f.csv', rows)} --seen skip {event}")
    assert_holds(empty, ROWS, [25] * 200)


AGAIN = {
    "new rewards": [[*row[:2], row[2] + (i < 30)] for i, row in enumerate(ROWS[:100])],
    "a later window": ROWS[95:],
    "an earlier one": ROWS[:10],
    "newest first": ROWS[150::-1],
    "twice in one file": ROWS[90:150] + ROWS[140:],
}


@pytest.mark.parametrize("again", AGAIN.values(), ids=AGAIN)
def test_rows_with_ids_count_once_with_no_option(run, empty, again):
    run(f"update s.npz {log(ROWS[:100], 'monday.csv')}")
    run(f"update s.npz {log(again)}")
    assert_holds(empty, [*{row[0]: row for row in ROWS[:100] + again}.values()])


@pytest.mark.parametrize("again", [*AGAIN.values()][:4], ids=[*AGAIN][:4])
def test_an_overlap_that_only_an_unknown_column_shows_stops(run, empty, again):
    header = ["token", *HEADER[1:]]
    run(f"update s.npz {write('monday.csv', [header, *ROWS[:100]])}")
    command = f"update s.npz {write('log.csv', [header, *again])}"
    assert "log.csv seems to overlap monday.csv" in run(command, "--seen=skip", code=1).err
    run(command, "--seen=apply")
    assert sum(counts()) == 100 + len(again)


@pytest.mark.parametrize(
    ("gap", "unit"), [("1s", None), ("3s", "s"), ("100ms", "s"), ("5min", "D")], ids=str
)
def test_timestamped_rows_count_once(run, clicks, gap, unit):
    rows = views(3000, gap=gap, unit=unit)
    apply(run, rows[:2000])
    assert "1,000 rows came before, by time" in apply(
        run, rows[1000:].sample(frac=1, random_state=0)
    )
    np.testing.assert_array_equal(totals(), totals_of(rows))


def test_a_moment_is_the_same_in_any_format_or_zone(run, clicks):
    rows = views(300, gap="10s", unit="s")
    apply(run, rows[:150])
    rows[100:250].to_parquet("f.parquet")
    run("update s.npz f.parquet")
    apply(run, rows[200:].assign(time=rows.time.dt.tz_localize("UTC").dt.tz_convert("Asia/Tokyo")))
    np.testing.assert_array_equal(totals(), totals_of(rows))


def test_fit_counts_overlapping_and_joined_logs_once(run):
    rows = views(300)
    pd.concat([rows[:150], rows[100:200]]).to_csv("0.csv", index=False)
    rows[180:].to_csv("1.csv", index=False)
    run("fit items.csv 0.csv 1.csv -o s.npz --set scales=1")
    assert "unchanged" in run("update s.npz 1.csv --decay 0.5").err
    np.testing.assert_array_equal(totals(), totals_of(rows))


def test_a_late_click_revises_its_timestamped_row_for_good(run, clicks):
    rows = views(500).assign(clicked_at="")
    apply(run, rows)
    late = rows[rows.reward == 0][::40].assign(reward=1, clicked_at="2024-05-02 10:00:00")
    assert f"Applied 0 rows and revised {len(late)}" in apply(run, late)
    apply(run, rows)  # the old export does not take them back
    assert totals().sum(axis=1).tolist() == [rows.reward.sum() + len(late), 500]


@pytest.mark.parametrize("shares", [(0.4, 0.3, 0.3), (0.96, 0.02, 0.02)], ids=["even", "a winner"])
@pytest.mark.parametrize(("gap", "unit"), [("5s", "s"), ("50ms", "s"), ("1s", "D")], ids=str)
def test_servers_that_share_moments_lose_no_rows(run, clicks, gap, unit, shares):
    servers = [views(n, n, gap, shares, unit) for n in (3000, 2900, 500)]
    apply(run, *servers)
    np.testing.assert_array_equal(totals(), totals_of(pd.concat(servers)))


@pytest.mark.parametrize("shares", [(0.4, 0.3, 0.3), (0.96, 0.02, 0.02)], ids=["even", "a winner"])
def test_row_numbers_that_start_again_lose_no_rows(run, clicks, shares):
    days = [
        views(1000, day, shares=shares).assign(id=range(1000)).drop(columns="time")
        for day in range(3)
    ]
    for day in days:
        apply(run, day)
    np.testing.assert_array_equal(totals(), totals_of(pd.concat(days)))


def test_an_items_own_id_is_no_events(run, clicks):
    days = [views(200, day).drop(columns="time") for day in range(2)]
    for day in days:
        apply(run, day.assign(id="product-" + day.action))
    np.testing.assert_array_equal(totals(), totals_of(pd.concat(days)))


def test_rows_that_may_be_other_events_stop_the_command(run, clicks):
    days = [views(300, day, shares=(1, 0, 0)).assign(time=range(300)) for day in range(2)]
    apply(run, days[0])
    assert "may be another event" in apply(run, days[1], code=1)
    apply(run, days[1], options="--seen apply")
    np.testing.assert_array_equal(totals(), totals_of(pd.concat(days)))


def test_an_overlap_of_rows_that_cannot_be_told_apart_stops(run, clicks):
    rows = views(6000).drop(columns="time")
    apply(run, rows[:2000])
    assert "0.csv seems to overlap" in apply(run, rows[1000:3000], code=1)
    apply(run, rows[2000:4000], rows[4000:])
    np.testing.assert_array_equal(totals(), totals_of(rows))


def report(fetched, spell):
    """The last seven days, whose totals go on rising for a while."""
    rows = [
        (spell(day), item, device, "on" if fetched < 8 else item, n // 10 + j, n, n / 7)
        for day in range(fetched - 7, fetched)
        for j, item in enumerate(T.actions)
        for device, size in [("phone", 100), ("desk", 30)]
        for n in [size * min(fetched - day, 3) + day]
    ]
    return pd.DataFrame(rows, columns=["day", "action", "device", "status", "reward", "n", "cost"])


@pytest.mark.parametrize(
    "spell", [int, "2024-05-1{}".format, "5/1{}/2024".format], ids=["7", "ISO", "US"]
)
def test_a_total_replaces_that_of_the_same_item_and_date(run, clicks, spell):
    reports = [report(fetched, spell) for fetched in (7, 8, 9)]
    reports[1].loc[:1, ["reward", "n"]] = 0, 0  # invalid traffic was taken out
    reports[0]["status"] = np.where(reports[0].action == "a1", "a1", "on")
    apply(run, *reports[:2], options="--trials n")
    apply(run, reports[2], options="--decay 0.5")
    final = pd.concat(reports).drop_duplicates(["day", "action", "device"], keep="last")
    weight = np.where(final.day == spell(8), 1, 0.5)
    final = final.assign(reward=final.reward * weight, n=final.n * weight)
    np.testing.assert_allclose(totals(), totals_of(final), rtol=1e-12)


def test_reports_joined_in_one_file_or_given_a_new_column_count_once(run, clicks):
    reports = [report(6, "2024-05-1{}".format)[6:], report(7, "2024-05-1{}".format)]
    apply(run, pd.concat(reports), options="--trials n")
    np.testing.assert_array_equal(totals(), totals_of(reports[1]))
    assert "may be another" in apply(run, reports[1].assign(currency="EUR"), code=1)


def test_a_few_rows_of_a_day_are_not_found_among_its_many_others(run, clicks):
    rows = views(300, unit="D")
    first = rows.drop_duplicates("action")
    apply(run, first, rows.drop(first.index))
    np.testing.assert_array_equal(totals(), totals_of(rows))


def test_reports_of_other_devices_or_months_replace_nothing(run, clicks):
    may = report(7, int)
    apply(run, may[may.device == "phone"], may[may.device == "desk"], options="--trials n")
    np.testing.assert_array_equal(totals(), totals_of(may))
    june = may.assign(
        reward=may.reward + np.resize([3, -2], len(may))
    )  # whose days count from 0 too
    assert "may be another event" in apply(run, june, code=1)


def export(rows):
    rows = rows.assign(id=[f"-d{i // 2}" for i in rows.index], position=rows.index % 2 + 1)
    rows = rows.assign(action=np.take(T.actions, rows.index % 3), propensity=0.5)
    return rows.assign(id="'" + rows.id)[list(EXPORT)]


def test_an_exports_rows_are_known_by_their_ids(run):
    rows = export(views(60))
    rows[:41].to_csv("0.csv", index=False)
    run("fit items.csv 0.csv -o s.npz --action sku --reward click --set scales=1")
    rows.loc[:5, "reward"] = 1
    file_of(gzip.compress(rows.to_csv(index=False).encode()), "later.csv.gz")
    run("update s.npz later.csv.gz")
    np.testing.assert_array_equal(totals(), totals_of(rows))


def test_records_are_bounded_and_what_they_drop_does_not_count_twice(run, clicks, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_GUESSED", 100)
    rows = views(200)
    apply(run, rows[:80], rows[80:160])
    assert len(learner_of(pb.HierTS.load("s.npz")).attachments["applied/stamp"]) == 80
    assert "not on record" in apply(run, rows[50:], code=1)
    apply(run, rows[:80], rows[50:])
    np.testing.assert_array_equal(totals(), totals_of(rows))


def test_python_shares_the_record_and_the_lock(run, empty):
    run(f"update s.npz {log(ROWS[:100], 'old.csv')}")
    with editing("s.npz") as agent:
        agent.metadata = {}
        assert apply_logs(agent, [log(ROWS[50:])]) == 100
        with pytest.raises(ValueError, match="line 3: reward is 1e"):
            apply_logs(agent, [log([["e0", "a1", 3], ["new", "a1", 1e15]])])
    assert "unchanged" in run(f"update s.npz {log(ROWS[50:])}").err
    assert_holds(empty, ROWS)


@pytest.mark.parametrize("ids", [lambda day, i: f"{day}-{i}", lambda day, i: i % 24, lambda *_: ""])
def test_logs_that_only_look_alike_all_count(run, empty, ids):
    rng = np.random.default_rng(0)
    for day in range(4):
        rows = [[ids(day, i), rng.choice(T.actions), 12 + rng.integers(2)] for i in range(100)]
        run(f"update s.npz {log(rows)}")
    assert sum(counts()) == 400


def test_skipped_rows_are_applied_once_their_item_is_known(run, empty):
    run(f"{FIT} --force --skip-unknown {log(ROWS[:90], 'old.csv')}".replace("items", "less"))
    run(f"update s.npz {log(ROWS[:150])} --seen skip --skip-unknown")
    assert counts() == [50, 50]
    said = run("update s.npz old.csv --seen skip --catalogue items.csv --decay 0.5").err
    assert "Applied 30 rows" in said and counts() == [50, 50, 30]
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
    said = run(f"update s.npz {log(ROWS)} --event=", code=1).err
    assert "first 100 rows came before, in old.csv" in said
    run("update s.npz log.csv")
    assert_holds(empty, ROWS)


def saved(name, rows, *more):
    """A state from 0.2 that has learned the first 100 rows, and a log under its names."""
    shutil.copy(SAVED / name, "s.npz")
    return write("log.csv", [["id", "sku", "y", *more], *rows])


def test_a_log_that_the_second_release_applied_is_not_applied_again(run, empty):
    revised = [[*row[:2], row[2] + (i == 70)] for i, row in enumerate(ROWS)]
    saved("whole.npz", ROWS[:100]).rename("old.csv")
    command = f"update s.npz {saved('whole.npz', revised[60:])}"
    assert "Give old.csv" in run(command, code=1).err
    run("update s.npz old.csv log.csv")
    assert_holds(empty, revised, [0.5] * 100 + [1] * 100)
    assert pb.HierTS.load("s.npz").metadata == {}


def test_its_skipped_rows_and_half_written_line_are_honoured(run, empty):
    run(f"update s.npz {saved('cut.npz', ROWS)} --catalogue items.csv")
    assert_holds(empty, ROWS)


def test_its_timestamped_log_may_grow_and_then_overlap(run, empty):
    rows = [[f"2024-05-01 10:{i // 60:02}:{i % 60:02}", *row[1:]] for i, row in enumerate(ROWS)]
    shutil.copy(SAVED / "times.npz", "s.npz")
    for part in (rows[:150], rows[50:]):
        run(f"update s.npz {write('log.csv', [['time', 'sku', 'y'], *part])}")
    assert_holds(empty, ROWS)


def test_its_events_can_be_revised(run, monkeypatch):
    rows = [[*row[:2], row[2] + i % 9, 1 + i % 2, i / 4] for i, row in enumerate(ROWS)]
    monkeypatch.setattr(records, "today", lambda: 0)  # so that they have not expired
    saved("events.npz", rows[:70], "w", "x").rename("first.csv")
    saved("events.npz", rows[30:], "w", "x")
    run("update s.npz first.csv"), run("update s.npz log.csv")
    model = pb.presets.gaussian(T, scales=1, noise=1, centre=12)
    _, action, reward, weight, x = map(np.array, zip(*rows, strict=True))
    with pytest.warns(pb.ApproximationWarning, match="Context column"):
        expected = pb.compile(model, actions=T, context_dim=1).condition(
            action, reward, x[:, None], weight=weight * np.where(x < 12.5, 0.5, 1)
        )
    np.testing.assert_allclose(pb.HierTS.load("s.npz").posterior.mean([3]), expected.mean([3]))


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


@pytest.mark.slow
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
    run(f"update s.npz {log(ROWS[:100], 'old.csv')} --event=")
    run("update s.npz --decay 0.5")
    assert "Give old.csv" in run(f"update s.npz {log(revised)} --event id", code=1).err
    assert "100 rows and revised 30" in run("update s.npz old.csv log.csv --event id").err
    assert_holds(empty, revised, [0.5] * 100 + [1] * 100)


def test_events_expire_and_then_do_not_count_twice_in_silence(run, empty, monkeypatch):
    def update_on(day, rows, *more, code=0):
        monkeypatch.setattr(records, "today", lambda: day)
        said = run(f"update s.npz {log(rows, f'{day}.csv')} --event id", *more, code=code).err
        return said, len(learner_of(pb.HierTS.load("s.npz")).attachments["applied/stamp"])

    assert update_on(0, ROWS[:100], "--expire", "7")[1] == 100
    assert update_on(7, ROWS[50:150])[1] == 150
    assert update_on(8, ROWS[150:])[1] == 200
    assert update_on(15, ROWS[199:])[1] == 50
    assert "not on record" in update_on(15, ROWS[:40], code=1)[0]
    run("update s.npz 0.csv 7.csv")
    update_on(16, ROWS)
    assert_holds(empty, ROWS)
    assert "no longer on record" in update_on(17, [["e0", "a1", 99]], code=1)[0]
    assert "It counts as it was" in update_on(17, [["e0", "a1", 99]], "--seen=skip")[0]
