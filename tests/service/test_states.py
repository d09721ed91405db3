"""The state file: snapshots, new editions, pruning, and journals saved by earlier releases."""

import io
import shutil
from pathlib import Path

import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.agent.storage import contents
from pgm_bandits.cli.app import main
from pgm_bandits.service import Replica
from pgm_bandits.service.follower import Follower
from tests.service.servers import until
from tests.service.shops import PATHS, PRIORS, assert_same, counted, gaussian, on_both

SAVED = Path(__file__).parents[1] / "saved" / "journal-v1"
AT_ONCE = {"window": 0, "default_reward": 1}


def run(*arguments):
    with pytest.raises(SystemExit) as stop:
        main([*map(str, arguments)])
    return stop.value.code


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
    monkeypatch.setattr(Follower, "_learn", lambda self, x: learned.extend(x) or learn(self, x))
    assert_same(replica(path).posterior, other.posterior)
    assert len(learned) == 2


def test_snapshots_are_saved_while_it_runs(state, replica, monkeypatch):
    monkeypatch.setattr("pgm_bandits.service.replica._SNAPSHOT_EVERY", 0)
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
    ours._save()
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


def test_a_row_that_a_new_model_refuses_does_not_hold_up_the_others(state, replica):
    ours = replica(state(), window=0, default_reward=0)
    ours.decide_many([{"id": name, "available": ["hp-1"]} for name in "abcde"])
    ours.reward("d", 7.5)
    state("clicks")
    assert_same(ours.posterior, PRIORS["clicks"]().condition(["hp-1"] * 4, [0] * 4))


def test_a_snapshot_never_undoes_what_a_user_saved(state, replica, monkeypatch):
    ours, pack = replica(path := state(), **AT_ONCE), contents.pack

    def meanwhile(saved):
        monkeypatch.setattr(contents, "pack", pack)
        edit(path, lambda agent: agent.retire(["hp-1"]))
        return pack(saved)

    with ours._lock:
        ours.decide()
        counted(ours)
        monkeypatch.setattr(contents, "pack", meanwhile)
        for _ in "while it writes", "before":
            ours._save()
            assert pb.HierTS.load(path).retired == ["hp-1"]


def test_a_damaged_state_is_neither_served_nor_overwritten(state, replica):
    ours = replica(path := state(), **AT_ONCE)
    whole = path.read_bytes()
    path.write_bytes(whole[:999])
    ours.decide()
    assert counted(ours) == 1 and ours.health()["state_refused"]
    ours._save()
    assert path.read_bytes() == whole[:999]
    path.write_bytes(whole)
    assert counted(ours) == 1 and not ours.health()["state_refused"]


def test_a_failure_in_mid_lesson_counts_nothing_twice(state, replica, monkeypatch):
    ours, update = replica(state(), **AT_ONCE), pb.HierTS.update

    def failing(*arguments, **keywords):
        monkeypatch.setattr(pb.HierTS, "update", update)
        update(*arguments, **keywords)
        raise MemoryError

    with ours._lock:
        ours.decide()
        monkeypatch.setattr(pb.HierTS, "update", failing)
        with pytest.raises(MemoryError):
            counted(ours)
        assert not ours.health()["ok"]
    assert counted(ours) == 1 and ours.health()["ok"]


@on_both
def test_pruning_loses_nothing_that_the_state_lacks(state, wait, database, replica, capsys):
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
    assert run("prune", path, "--keep", "1h", "--database", database) == 0
    assert "Pruned 2 decisions" in capsys.readouterr().err
    with pytest.raises(LookupError, match="pruned"):
        other.reward("saved", 0)
    wait(1e6)
    assert counted(replica(path)) == 4
    assert other.export()["id"].tolist() == ["pending", "recent"]
    with pytest.raises(pb.StateFileError, match="pruned of events that this state has not learned"):
        replica(state(name="stale"))


def test_a_journal_that_is_behind_the_state_or_too_new_is_refused(state, database, sql):
    with Replica(path := state(), database, **AT_ONCE) as ours:
        ours.decide()
    for change, message in ("head = 0", "as after a restore"), ("version = 2", "upgrade"):
        with sql.writing() as connection:
            connection.exec_driver_sql(f"UPDATE pgm_journal SET {change}")
        with pytest.raises(pb.StateFileError, match=message):
            Replica(path, database)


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
        (f"fit items.csv served.csv -o new {model}", 0, "give it a new journal"),
        ("compare items.csv served.csv --model gaussian", 0, ""),
        ("update shop served.csv --action action --reward reward", 1, "would count twice"),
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


def test_a_journal_of_schema_1_opens(tmp_path):
    """Its state has learned the first lesson. A revision and a window that has closed remain."""
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    saved = pd.read_csv(SAVED / "log.csv")
    with Replica(tmp_path / "shop.npz") as ours:
        pd.testing.assert_frame_equal(ours.export(), saved, check_dtype=False)
        assert ours.decide([0, 0], id="slate")["actions"] == saved["action"][:2].tolist()
        saved.loc[0, "reward"] = ours.reward("slate", -2, saved["action"][0])["reward"]
        columns = {"action": "action", "reward": "reward", "context": ["context_0", "context_1"]}
        assert_same(ours.posterior, PRIORS["slopes"]().condition_frame(saved, **columns), [1, 2])
