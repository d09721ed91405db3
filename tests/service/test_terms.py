"""What a journal accepts: its kind of reward, the meaning of silence, and its older schema."""

import io
import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import sqlalchemy as sa

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.logs.served import MARKS, PLACE, journals_of
from pgm_bandits.logs.states import Notes
from pgm_bandits.service import Replica, records, schema
from tests.service.shops import (
    AT_ONCE,
    PRIORS,
    SILENT,
    TABLES,
    assert_same,
    counted,
    on_both,
    run,
)

SAVED = Path(__file__).parents[1] / "saved" / "journal-v1"
REVENUE, RATINGS = [20.0] + [0.0] * 19, [1.0, 3.0, 4.0, 5.0, 5.0]


@pytest.fixture
def fitted(tmp_path):
    """Save a state that has learned these rewards."""

    def fitted(rewards, name="fitted.npz", column="reward", kind="gaussian"):
        agent = pb.HierTS(PRIORS[kind]().condition(["tv-1"] * len(rewards), rewards))
        Notes.of(agent).remember(columns={"reward": column})
        agent.save(tmp_path / name)
        return tmp_path / name

    return fitted


def as_schema_1(sql, path):
    """Leave what release 0.2 would have written, whose tables the saved journal shows."""
    with closing(sqlite3.connect(f"file:{SAVED}/shop.npz.sqlite?immutable=1", uri=True)) as old:
        kept = {
            name: {row[1] for row in old.execute(f"PRAGMA table_info({name})")}
            for name in TABLES.all.tables
        }
    with sql.writing() as connection:
        for name, table in TABLES.all.tables.items():
            if not kept[name]:
                table.drop(connection)
            for column in kept[name] and {*table.c.keys()} - kept[name]:
                connection.exec_driver_sql(f"ALTER TABLE {name} DROP COLUMN {column}")
        connection.exec_driver_sql("UPDATE pgm_journal SET version = 1")
    agent = pb.HierTS.load(path)
    learner_of(agent).evidence.extent.rows = 0
    for name in journals_of(attachments := learner_of(agent).attachments):
        lesson = json.loads(attachments[PLACE + name].tobytes())["lesson"]
        attachments[PLACE + name] = np.frombuffer(b'{"lesson": %d, "aside": []}' % lesson, np.uint8)
        del attachments[MARKS + name], attachments[f"traffic_{name}"]
    agent.save(path)


def everything(sql):
    with sql.reading() as connection:
        return [
            connection.exec_driver_sql(f"SELECT * FROM {name} ORDER BY 1").all()
            for name in sorted(sa.inspect(connection).get_table_names())
        ]


def test_a_shop_that_reports_only_its_purchases(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text("path\nall > a\nall > b\n")
    Path("log.csv").write_text("sku,spent\n" + ("a,20\n" + "a,0\n" * 9 + "b,0\n" * 10) * 5)
    model = "--model gaussian --set scales=5 --set noise=5"
    assert run(*f"fit items.csv log.csv -o shop {model} --action sku --reward spent".split()) == 0
    with Replica("shop", window=0) as ours:
        ours.decide_many([{"id": str(i), "available": ["a"]} for i in range(3000)])
        ours.reward_many([{"id": str(i), "reward": 20} for i in range(0, 3000, 10)])
        assert ours.summary()["mean"].iloc[-2] == pytest.approx(2.0, abs=0.01)
    capsys.readouterr()
    assert run("export", "shop") == 0
    assert len(pd.read_csv(io.StringIO(capsys.readouterr().out))) == 3000


@pytest.mark.parametrize(
    ("rewards", "given", "earned"),
    [
        (REVENUE, None, [0]),
        (RATINGS, None, []),
        (RATINGS * 20 + [0], None, []),
        (REVENUE, "none", []),
        (RATINGS, 2.5, [2.5]),
    ],
)
def test_silence_means_what_the_log_shows_unless_one_is_told(
    fitted, replica, rewards, given, earned
):
    ours = replica(fitted(rewards), window=0, default_reward=given)
    ours.decide()
    assert ours.export()["reward"].tolist() == earned
    assert counted(ours) == len(rewards) + len(earned)


@pytest.mark.parametrize("rewards", [[], [*RATINGS, 0.0]], ids=["no log", "ratings from 0"])
def test_serve_asks_where_the_log_cannot_tell(fitted, tmp_path, capsys, rewards):
    assert run("serve", path := fitted(rewards)) == 1
    assert "--default-reward none" in capsys.readouterr().err
    assert run("serve", path, "--default-reward", "nil") == 2
    assert [*tmp_path.iterdir()] == [path]


def test_a_log_of_purchases_alone_is_not_taken_for_ratings(fitted, replica, tmp_path):
    log = pd.DataFrame({"sku": ["a", "b"] * 3, "y": RATINGS + RATINGS[:1]})
    prior = pb.from_formula("y ~ (1 | sku)", log, action="sku", family="gamma")
    pb.HierTS(prior.condition(log.sku, log.y)).save(tmp_path / "gamma")
    for path in tmp_path / "gamma", fitted(RATINGS, column="order_value"):
        with pytest.raises(ValueError, match="--default-reward 0"):
            Replica(path)
    ours = replica(fitted(RATINGS, kind="amounts"), window=0)
    ours.decide()
    assert ours.export()["reward"].tolist() == [0] and counted(ours) == len(RATINGS) + 1
    assert counted(replica(fitted(REVENUE, "normal"))) == len(REVENUE) + 1  # the same kind


def test_the_journal_remembers_what_silence_means(fitted, database):
    path = fitted(RATINGS)  # a log of purchases alone looks the same
    for given in 0, None, "none", None:
        with Replica(path, database, window=0, default_reward=given) as ours:
            ours.decide()
    assert counted(pb.HierTS.load(path)) == len(RATINGS) + 2


@on_both
@pytest.mark.parametrize("version", [1, 2])
def test_another_model_is_refused_and_changes_nothing(state, fitted, database, sql, version):
    with Replica(clicks := state("clicks"), database, window=0) as ours:
        ours.decide_many([{"id": str(i)} for i in range(500)])
        ours.reward_many([{"id": str(i), "reward": 1} for i in range(0, 500, 20)])
    if version == 1:
        as_schema_1(sql, clicks)
    before = everything(sql)
    with pytest.raises(pb.StateFileError, match="holds clicks and this state learns amounts"):
        Replica(fitted(REVENUE), database, half_life=60, default_reward=0)
    assert everything(sql) == before
    with Replica(clicks, database) as ours:
        assert counted(ours) == 500


def test_a_running_server_does_not_take_up_another_model(fitted, state, replica):
    ours = replica(fitted(REVENUE, "shop.npz"), window=0)
    ours.decide()
    for replace in lambda: state("clicks"), lambda: fitted(RATINGS, "shop.npz"):
        replace()
        assert counted(ours) == len(REVENUE) + 1 and ours.health()["state_refused"]


def test_another_catalogue_formula_or_family_for_the_same_reward_is_served(state, fitted, replica):
    first = replica(fitted([0, 1], column="clicked", kind="clicks"), window=0)
    first.decide(available=["hp-1"])
    assert counted(first) == 3
    assert replica(state("formula")).health()["ok"]  # whose column has another name
    assert counted(replica(fitted([0, 0, 1], "normal.npz", column="clicked"))) == 4
    assert counted(replica(state("aisles"))) == 0  # whose items are all new


@on_both
def test_silent_decisions_of_schema_1_are_learned_at_last(state, database, sql, monkeypatch):
    with Replica(path := state(), database, window=0, **SILENT) as ours:
        ours.decide_many([{"id": str(i), "available": ["hp-1"]} for i in range(10)])
        ours.reward("3", 2)
    as_schema_1(sql, path)
    before = everything(sql)
    with pytest.raises(ValueError, match="--default-reward"):
        Replica(path, database)
    assert everything(sql) == before
    monkeypatch.setattr(records, "PAGE", 4)
    with pytest.MonkeyPatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(records, "_fill", lambda *_: 1 / 0)  # a crash, after the upgrade's commit
        Replica(path, database, default_reward=0)
    with Replica(path, database) as ours:
        assert_same(
            ours.posterior, PRIORS["gaussian"]().condition(["hp-1"] * 10, np.eye(10)[3] * 2)
        )
        assert len(ours.export()) == 10


def test_the_saved_journal_of_schema_1_opens_whole(tmp_path):
    """Its state has learned the first lesson. A revision and a window that has closed remain."""
    shutil.copytree(SAVED, tmp_path, dirs_exist_ok=True)
    saved = pd.read_csv(SAVED / "log.csv")
    columns = {"action": "action", "reward": "reward", "context": ["context_0", "context_1"]}
    for reward in -2, 6:  # the second time, it has been upgraded
        with Replica(tmp_path / "shop.npz") as ours:
            pd.testing.assert_frame_equal(ours.export(), saved, check_dtype=False)
            assert ours.decide([0, 0], id="slate")["actions"] == saved["action"][:2].tolist()
            saved.loc[0, "reward"] = ours.reward("slate", reward, saved["action"][0])["reward"]
            wanted = PRIORS["slopes"]().condition_frame(saved, **columns)
            assert_same(ours.posterior, wanted, [1, 2])


def test_the_saved_journal_of_schema_2_opens_whole(tmp_path):
    """It has two versions of a named model, a control group, and edits of the catalogue."""
    shutil.copytree(SAVED.with_name("journal-v2"), tmp_path, dirs_exist_ok=True)
    saved, log = json.loads((tmp_path / "answers.json").read_text()), tmp_path / "export.csv"
    log, database = pd.read_csv(log), f"sqlite:///{tmp_path}/shop.db"
    for _ in "the second version", "the first, which has learned no lesson":
        with Replica(database=database, name="home", holdout=0.5, period="none") as ours:
            pd.testing.assert_frame_equal(ours.export(), log, check_dtype=False)
            assert ours.gain()["difference"] == pytest.approx(saved["gain"]["difference"])
            assert list(ours.posterior.actions) == saved["actions"]
            np.testing.assert_allclose(ours.posterior.mean(), saved["mean"], rtol=1e-4)
            for unit, group in log[["unit", "group"]][:12].to_numpy():
                decision = ours.decide(unit=unit, baseline=["tv-1"])
                assert decision["group"] == group and decision["actions"] != ["hp-2"]
        assert not run("rollback", "--database", database, "--name", "home", "--to", 1)


@on_both
def test_export_upgrades_to_the_tables_of_a_new_journal(state, database, sql, monkeypatch, capsys):
    def columns():
        with sql.reading() as connection:
            found = sa.inspect(connection).get_multi_columns()
        return {key: [(x["name"], str(x["type"])) for x in each] for key, each in found.items()}

    monkeypatch.setenv("PGM_BANDITS_DATABASE", database)
    with Replica(path := state(), database, **AT_ONCE) as ours:
        ours.decide(id="kept")
    new = columns()
    as_schema_1(sql, path)
    assert columns() != new
    assert run("export", path) == 0 and "kept" in capsys.readouterr().out
    assert columns() == new
    with sql.writing() as connection:
        connection.exec_driver_sql(f"UPDATE pgm_journal SET version = {schema.VERSION + 1}")
    with pytest.raises(pb.StateFileError, match="upgrade pgm-bandits"):
        Replica(path, database)
