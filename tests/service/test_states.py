"""The state file: snapshots, new editions, restores, pruning and exports."""

import io
import json
from functools import partial
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.agent.storage import contents
from pgm_bandits.service import Replica
from pgm_bandits.service.follower import Follower
from pgm_bandits.service.journal import RowChange
from pgm_bandits.service.places import Place
from tests.service.servers import until
from tests.service.shops import (
    AT_ONCE,
    PATHS,
    PRIORS,
    assert_same,
    counted,
    gaussian,
    on_both,
    run,
    segments,
)


def edit(path, change):
    agent = pb.HierTS.load(path)
    change(agent)
    agent.save(path)


def test_a_restart_replays_only_what_follows_the_snapshot(state, database, replica, monkeypatch):
    path, other = state(), replica(state(name="other"), **AT_ONCE)
    with Replica(path, database, **AT_ONCE) as ours:
        ours.decide(k=3)
    assert counted(pb.HierTS.load(path)) == 3
    other.decide(k=2)
    assert counted(other) == 5
    learned, learn = [], Follower._learn
    monkeypatch.setattr(Follower, "_learn", lambda *x, **y: learned.extend(x[1]) or learn(*x, **y))
    assert_same(replica(path).posterior, other.posterior)
    assert len(learned) == 2


def test_snapshots_are_saved_while_it_runs(state, replica, monkeypatch):
    monkeypatch.setattr("pgm_bandits.service.keeper._SNAPSHOT_EVERY", 0)
    replica(path := state(), **AT_ONCE).decide()
    until(lambda: counted(pb.HierTS.load(path)) == 1)


def test_a_state_keeps_its_place_in_each_journal(state, tmp_path):
    path = state()
    for name, total in ("a", 1), ("b", 2), ("a", 3):
        with Replica(path, f"sqlite:///{tmp_path}/{name}", **AT_ONCE) as ours:
            ours.decide()
            assert counted(ours) == total


def test_a_snapshot_is_no_reason_for_another_worker_to_load(state, replica):
    path, loads = state(), []
    ours = replica(path, load=lambda path: loads.append(path) or pb.HierTS.load(path), **AT_ONCE)
    ours.decide()
    replica(path).close()
    assert counted(pb.HierTS.load(path)) == counted(ours) == len(loads) == 1


def test_a_new_catalogue_and_retired_items_are_taken_up(state, replica):
    ours = replica(path := state(), **AT_ONCE)
    ours.decide(id="x", available=["hp-1"])
    counted(ours)
    ours._keeper.save()
    ours.decide(available=["hp-2"])
    larger = gaussian(pb.Hierarchy.from_paths([("audio", "new"), *PATHS]))
    edit(path, lambda agent: (agent.migrate(larger), agent.retire(["hp-1"])))
    ours.reward("x", 4)
    assert_same(ours.posterior, larger.condition(["hp-1", "hp-2"], [4, 1]))
    assert set(ours.decide(k=3, under="audio")["actions"]) == {"new", "hp-2"}


def test_a_revision_knows_of_a_decay_that_a_user_made(state, wait, database, replica):
    with Replica(path := state(), database, half_life=8, **AT_ONCE) as ours:
        ours.decide(id="before", available=["hp-1"])
        wait(8)
    edit(path, lambda agent: agent.decay(0.3))
    with Replica(path, database, **AT_ONCE) as ours:
        ours.decide(id="after", available=["hp-1"])
    ours = replica(path)
    ours.reward_many([{"id": "before", "reward": 5}, {"id": "after", "reward": 7}])
    wanted = PRIORS["gaussian"]().condition(["hp-1"] * 2, [5, 7], weight=[0.15, 1])
    assert_same(ours.posterior, wanted)


def test_rewards_of_an_item_that_is_not_here_yet_wait_for_it(state, database, replica, tmp_path):
    larger = gaussian(pb.Hierarchy.from_paths([("audio", "new"), *PATHS]))
    pb.HierTS(larger).save(tmp_path / "ahead")
    replica(tmp_path / "ahead", **AT_ONCE).decide(id="x", available=["new"])
    with Replica(path := state(), database) as behind:
        behind.reward("x", 6)
        assert counted(behind) == 0 and behind.health()["set_aside"] == 2
    edit(path, lambda agent: agent.migrate(larger))
    assert_same(replica(path).posterior, larger.condition("new", 6))


def test_no_reward_is_too_many_to_wait():
    rows = [RowChange(float(i), "gone\n", {"slot": i % 3}, None, 1.0) for i in range(100_500)]
    place = Place()
    for start in range(0, len(rows), 500):
        place.set_aside(rows[start : start + 500])
    place.attach(agent := pb.HierTS(PRIORS["gaussian"]()), "x")
    saved = learner_of(agent).attachments
    assert len(saved["journal_x"]) < 10 * len(rows)
    place = Place.within(saved, "x")
    assert place.n_waiting == len(rows) and [*chain(*place.take_back())] == rows
    of_0_2 = np.frombuffer(json.dumps({"lesson": 1, "aside": rows[:2]}).encode(), np.uint8)
    assert [*Place.within({"journal_x": of_0_2}, "x").take_back()] == [rows[:2]]


def test_a_row_that_a_new_model_refuses_does_not_hold_up_the_others(state, replica):
    ours = replica(path := state("segments"), **AT_ONCE)
    places = [{"country": "de", "slot": slot} for slot in ("top", "top", "side", "top", "top")]
    ours.decide_many([{"context": each, "available": ["hp-1"]} for each in places])
    pb.HierTS(prior := segments(slots=["top", "foot"])).save(path)
    assert_same(ours.posterior, prior.condition(["hp-1"] * 4, [1] * 4, places[0]), places[0])
    assert ours.health()["set_aside"] == 1


def test_a_snapshot_never_undoes_what_a_user_saved(state, replica, monkeypatch):
    ours, pack = replica(path := state(), **AT_ONCE), contents.pack

    def meanwhile(saved):
        monkeypatch.setattr(contents, "pack", pack)
        edit(path, lambda agent: agent.retire(["hp-1"]))
        return pack(saved)

    with ours._keeper.lock:
        ours.decide()
        counted(ours)
        monkeypatch.setattr(contents, "pack", meanwhile)
        for _ in "while it writes", "before":
            ours._keeper.save()
            assert pb.HierTS.load(path).retired == ["hp-1"]


def test_a_damaged_state_is_neither_served_nor_overwritten(state, replica):
    ours = replica(path := state(), **AT_ONCE)
    whole = path.read_bytes()
    path.write_bytes(whole[:999])
    ours.decide()
    assert counted(ours) == 1 and ours.health()["state_refused"]
    ours._keeper.save()
    assert path.read_bytes() == whole[:999]
    path.write_bytes(whole)
    assert counted(ours) == 1 and not ours.health()["state_refused"]


def test_a_failure_in_mid_lesson_counts_nothing_twice(state, replica, monkeypatch):
    ours, update = replica(state(), **AT_ONCE), pb.HierTS.update

    def failing(*arguments, **keywords):
        monkeypatch.setattr(pb.HierTS, "update", update)
        update(*arguments, **keywords)
        raise MemoryError

    with ours._keeper.lock:
        ours.decide()
        monkeypatch.setattr(pb.HierTS, "update", failing)
        with pytest.raises(MemoryError):
            counted(ours)
        assert not ours.health()["ok"]
    assert counted(ours) == 1 and ours.health()["ok"]


@on_both
def test_pruning_loses_nothing_that_the_state_lacks(
    state, wait, database, replica, monkeypatch, capsys
):
    monkeypatch.setenv("PGM_BANDITS_DATABASE", database)
    path = state()
    with Replica(path, database, **AT_ONCE) as first:
        first.decide(id="saved")
    other = replica(state(name="other"), **AT_ONCE)
    other.decide(id="unsaved")
    assert counted(other) == 2
    replica(state(name="slow"), window=1e6, default_reward=1).decide(id="pending")
    wait(7200)
    other.decide(id="recent")
    assert counted(other) == 3
    assert run("prune", path, "--keep", "1h") == 0
    assert "Pruned 2 decisions" in capsys.readouterr().err
    with pytest.raises(LookupError, match="pruned"):
        other.reward("saved", 0)
    wait(1e6)
    assert counted(replica(path)) == 4
    assert other.export()["id"].tolist() == ["pending", "recent"]
    with pytest.raises(pb.StateFileError, match="pruned of events that this state has not learned"):
        replica(state(name="stale"))


@on_both
def test_a_restored_database_stays_refused(state, database, replica, sql, monkeypatch, capsys):
    def decide_three_times(ours):
        for _ in range(3):
            ours.decide()
            counted(ours)

    def copy(source, target):
        with sql.writing() as connection:
            for table in "journal", "decisions", "lessons":
                rows, to = f"SELECT * FROM {source}_{table}", f"{target}_{table}"
                connection.exec_driver_sql(f"CREATE TABLE IF NOT EXISTS {to} AS {rows}")
                connection.exec_driver_sql(f"DELETE FROM {to}")
                connection.exec_driver_sql(f"INSERT INTO {to} {rows}")

    monkeypatch.setenv("PGM_BANDITS_DATABASE", database)
    ours = replica(path := state(), **AT_ONCE)
    copy("pgm", "backup")
    before = path.read_bytes()
    decide_three_times(ours)
    ours._keeper.save()
    with ours._keeper.lock:  # so that it first looks when the numbers have caught up
        copy("backup", "pgm")
        with pytest.raises(pb.StateFileError, match="as after a restore"):
            Replica(path, database)
        decide_three_times(other := replica(state(name="other"), **AT_ONCE))
    for _ in "level", "ahead":
        for attempt in partial(counted, ours), partial(Replica, path, database):
            with pytest.raises(pb.StateFileError, match="as after a restore"):
                attempt()
        assert not (health := ours.health())["ok"] and "restore" in health["problem"]
        assert run("prune", path, "--keep", "0") == 1 and "restore" in capsys.readouterr().err
        decide_three_times(other)
    path.write_bytes(before)  # the remedy that the message gives
    assert counted(ours) == 9 and ours.health()["ok"]


@pytest.mark.slow
def test_the_commands_read_an_export_as_it_is(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text("path\na > =1+1\na > b\n")
    Path("old.csv").write_text("sku,spent,age\nb,1.5,30\n=1+1,2,40\n")
    model = "--model gaussian --set scales=1 --set noise=1 --context age"
    assert run(*f"fit items.csv old.csv -o shop {model} --action sku --reward spent".split()) == 0
    with Replica("shop", **AT_ONCE) as ours:
        calls = [{"id": str(age), "context": {"age": age}} for age in range(20, 60)]
        ours.decide_many(calls)
        ours.reward_many([{"id": str(age), "reward": age % 3} for age in range(20, 60)])
    capsys.readouterr()
    assert run("export", "shop") == 0
    Path("served.csv").write_text(text := capsys.readouterr().out)
    assert ",=1+1" not in text and ",'=1+1" in text
    for command, code, remark in [
        ("evaluate shop served.csv", 1, "would flatter it"),
        (f"fit items.csv served.csv -o new {model}", 0, ""),
        ("compare items.csv served.csv --model gaussian", 0, ""),
        ("update shop served.csv --action action --reward reward", 0, "40 rows came from"),
    ]:
        assert run(*command.split()) == code and remark in capsys.readouterr().err
    assert pb.HierTS.load("new").posterior.summary([30])["n"][0] == pytest.approx(40)


def test_any_text_of_a_client_stays_in_its_cell(state, capsys):
    texts = ["a\rb", "a\nb", '"a', "a,b", "é"]
    with Replica(path := state("segments"), **AT_ONCE) as ours:
        for i, text in enumerate(texts):
            ours.decide({"country": text, "slot": "top"}, id=str(i))
    assert run("export", path) == 0
    assert pd.read_csv(io.StringIO(capsys.readouterr().out))["country"].tolist() == texts


def test_export_and_prune_make_no_journal(state, tmp_path, capsys):
    assert run("export", path := state()) == run("prune", path, "--keep", "1d") == 1
    assert "there is no journal" in capsys.readouterr().err and not [*tmp_path.glob("*.sqlite")]
