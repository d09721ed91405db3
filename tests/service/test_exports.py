"""A reward counts once, whether a state has it from the journal, from an export, or from both."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.logs import served
from pgm_bandits.service import Replica, records
from tests.service.shops import AT_ONCE, assert_same, counted, run
from tests.service.test_terms import SAVED

MODEL = "--model gaussian --set scales=1 --set noise=1 --set centre=0 --set size=1"
TREE = pb.Hierarchy.from_paths([("a", "=1+1"), ("a", "b"), ("c", "7")])
FORMATS = {
    "csv.gz": lambda log, path: log.to_csv(path, index=False),
    "jsonl": lambda log, path: log.to_json(path, orient="records", lines=True),
    "parquet": lambda log, path: log.assign(time=rounded(log, "ms")).to_parquet(path),
    "xlsx": lambda log, path: log.assign(time=rounded(log, "s")).to_excel(path, index=False),
}


def rounded(log, unit):
    return pd.to_datetime(log["time"]).dt.round(unit).dt.tz_localize(None)


@pytest.fixture(autouse=True)
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("items.csv").write_text("path\na > =1+1\na > b\nc > 7\n")
    assert run(*f"fit items.csv -o shop {MODEL}".split()) == 0


@pytest.fixture
def export(capsys):
    def export(name="log.csv", *options):
        capsys.readouterr()
        assert run("export", "shop", *options) == 0
        Path(name).write_text(text := capsys.readouterr().out)
        return pd.read_csv(io.StringIO(text), dtype={"action": str})

    return export


def trade(ours, ids, revised=()):
    """Slates of two, and new rewards for earlier decisions."""
    ours.decide_many([{"id": f"-{i}", "k": 2, "under": "a"} for i in ids])
    for reward, some in (3, ids), (len(ids) % 7 + 0.5, revised):
        counted(ours)
        ours.reward_many(
            [{"id": f"-{i}", "action": "=1+1", "reward": reward + i % 5} for i in some]
        )


def assert_holds(found, log, weight=None):
    found = pb.HierTS.load(found) if isinstance(found, str) else found
    prior = pb.compile(pb.presets.gaussian(TREE, scales=1, noise=1), actions=TREE)
    actions = log["action"].str.removeprefix("'")
    assert_same(found.posterior, prior.condition(actions, log["reward"], weight=weight))


def refit(log="log.csv"):
    assert run(*f"fit items.csv {log} -o shop --force {MODEL}".split()) == 0


@pytest.mark.parametrize("is_pruned", [False, True])
def test_a_state_fitted_on_an_export_goes_on_with_its_journal(export, is_pruned):
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(6), revised=[0])
    early = export()
    if is_pruned:
        assert run("prune", "shop", "--keep", "0") == 0
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(6, 9), revised=[0, 1, 6])
        refit()  # which the running server takes up
        for ids in range(9, 10), range(10, 12):
            trade(ours, ids, revised=[1, 2, 7])
            everything = pd.concat([early[: len(early) * is_pruned], ours.export()])
            assert_holds(ours, everything)
        assert not ours.health()["state_refused"]
    with Replica("shop") as ours:
        assert_holds(ours, everything)


def test_a_journal_that_was_pruned_past_the_export_is_refused(export):
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(3))
        export()
        trade(ours, range(3, 6))
    assert run("prune", "shop", "--keep", "0") == 0
    refit()
    with pytest.raises(pb.StateFileError, match="pruned"):
        Replica("shop")


def test_rewards_may_be_revised_while_a_refitted_state_reads_the_journal(export, monkeypatch):
    shutil.copy("shop", "other")
    with Replica("other", "sqlite:///shop.sqlite", **AT_ONCE) as other:
        trade(other, range(6))
        export()
        refit()
        pages = records._pages

        def busy(*arguments):
            for i, page in enumerate(pages(*arguments)):
                trade(other, range(6 + i, min(7 + i, 8)), revised=[0, 5])
                counted(other)
                yield page

        with monkeypatch.context() as patch:
            patch.setattr(records, "PAGE", 2)
            patch.setattr(records, "_pages", busy)
            ours = Replica("shop")
        with ours:
            assert_holds(ours, other.export())


def test_the_rows_of_an_export_take_their_weight_from_the_journal_and_from_decay(
    export, database, wait
):
    with Replica("shop", database, half_life=8, **AT_ONCE) as ours:
        for ids in [0], [1]:
            trade(ours, ids)
            wait(8)
    export("log.csv", "--database", database)
    refit()
    assert run("update", "shop", "--decay", "0.3") == 0
    with Replica("shop", database, **AT_ONCE) as ours:
        trade(ours, [2], revised=[0, 1])
        assert_holds(ours, ours.export(), np.repeat([0.3 / 4, 0.3 / 2, 1], 2))


def test_a_journal_of_schema_1_is_refitted_too(export, tmp_path):
    shutil.copy(SAVED / "shop.npz.sqlite", "shop.sqlite")
    Path("items.csv").write_text('path\naudio > hp-1\naudio > hp-2\ntv-1\n"=tv,\'2"""\n')
    log = export()
    refit()
    with Replica("shop", default_reward="none") as ours:
        assert counted(ours) == len(log) > 3


@pytest.mark.parametrize(("form", "marks"), [*zip(FORMATS, [999, 16, 16, 999], strict=True)])
def test_update_adds_only_what_the_journal_has_not_taught(export, monkeypatch, form, marks):
    monkeypatch.setattr(served, "MOST_MARKS", marks)
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(40))
        FORMATS[form](export(), f"stale.{form}")
        trade(ours, range(40, 41), revised=[0])
    shutil.copy("shop", "far")  # from its journal
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(41, 44))
    FORMATS[form](log := export(), f"later.{form}")
    for name in "stale", "later", "stale":
        assert run("update", "far", f"{name}.{form}") == 0
    assert_holds("far", log)
    with Replica("far", "sqlite:///shop.sqlite", **AT_ONCE) as ours:
        trade(ours, range(44, 45), revised=[0, 42])
        assert_holds(ours, ours.export())


def test_update_takes_late_revisions_from_a_journal_that_is_at_hand(export):
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(4))
    shutil.copy("shop", "other")
    with Replica("other", "sqlite:///shop.sqlite", **AT_ONCE) as other:
        trade(other, range(4, 6), revised=[0, 1])
    log = export()
    assert run("update", "shop", "log.csv") == 0
    assert_holds("shop", log)
    with Replica("shop") as ours:
        assert_holds(ours, log)


@pytest.mark.parametrize("marks", [999, 32])
def test_the_export_of_another_journal_counts_in_full(export, monkeypatch, marks):
    monkeypatch.setattr(served, "MOST_MARKS", marks)
    shutil.copy("shop", "other")
    with Replica("shop", **AT_ONCE) as ours, Replica("other", **AT_ONCE) as other:
        trade(ours, range(30))
        trade(other, range(100, 160))
        trade(ours, range(30, 60))
    both = pd.concat([export(), export("other.csv", "--database", "sqlite:///other.sqlite")])
    assert run("update", "shop", "other.csv", "log.csv") == 0
    assert_holds("shop", both)


def test_a_new_journal_may_use_the_ids_of_an_export_again(export):
    with Replica("shop", **AT_ONCE) as ours:
        trade(ours, range(4))
    log = export()
    refit()
    with Replica("shop", "sqlite:///new", **AT_ONCE) as ours:
        trade(ours, range(4))
        assert_holds(ours, pd.concat([log, ours.export()]))


def test_update_asks_about_rows_that_the_last_release_may_have_learned(capsys):
    shutil.copy(SAVED / "shop.npz", "old")

    def size():
        return pb.HierTS.load("old").posterior.summary([0, 0])["n"][0]

    before = size()
    command = "update", "old", SAVED / "log.csv", "--context", "context_0,context_1"
    assert run(*command) == 1 and "--seen skip" in capsys.readouterr().err
    assert run(*command, "--seen", "skip") == 0 and size() == before
