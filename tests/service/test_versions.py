"""Models that live in the database, and changes of the catalogue that come through it."""

import pandas as pd
import pytest
from fastapi.testclient import TestClient

import pgm_bandits as pb
from pgm_bandits.service import Replica
from pgm_bandits.service.web.routes import make_app
from tests.service.shops import AT_ONCE, PATHS, PRIORS, assert_same, counted, gaussian, on_both, run

ODD = "home'; DROP TABLE pgm_journal; -- é"


@pytest.fixture(autouse=True)
def in_the_database(database, monkeypatch, nothing_from_outside):
    monkeypatch.setenv("PGM_BANDITS_DATABASE", database)


def assert_holds(ours, prior):
    log = ours.export()
    assert_same(ours.posterior, prior.condition(log["action"], log["reward"]))


@on_both
def test_publishing_and_rolling_back_keep_each_reward_once(state, replica, tmp_path, capsys):
    first, second = PRIORS["gaussian"](), PRIORS["gaussian"]().condition("tv-1", 5.0)
    pb.HierTS(second).save(tmp_path / "second")
    path = state()
    assert run("publish", path, "--name", ODD) == 0
    assert run("publish", path, "--name", "cart", "--default-reward", "3") == 0
    path.unlink()
    with pytest.raises(ValueError, match="--default-reward"):
        replica(None, name=ODD)
    ours, other = (replica(None, name=ODD, **AT_ONCE) for _ in "ab")
    (cart := replica(None, name="cart", window=0)).decide(id="0")
    assert run("rollback", "--name", ODD) == 1 and "no earlier" in capsys.readouterr().err
    steps = [
        (("publish", tmp_path / "second", "--default-reward", 1), second, "v2"),
        (("rollback",), first, "v1"),
        (("rollback", "--to", 2), second, "v2"),
    ]
    for i, (command, prior, version) in enumerate(steps):
        ours.decide(id=str(i))
        counted(other)
        other._keeper.save()
        assert run(*command, "--name", ODD) == 0
        other.reward("0", i + 2)
        for each in ours, other:
            assert_holds(each, prior)
            assert each.health()["model"].startswith(version)
    assert cart.export()["reward"].tolist() == [3]
    assert run("fetch", "-o", path, "--name", ODD) == 0 and counted(pb.HierTS.load(path)) == 4
    assert run("update", path, "--retire", "hp-1") == run("publish", path, "--name", ODD) == 0
    assert counted(ours) == 4 and "hp-1" not in ours.decide(k=4)["actions"]


def test_what_cannot_be_served_is_not_published_or_returned_to(state, replica, database, capsys):
    def refused(*command):
        capsys.readouterr()
        assert run(*command) == 1
        return capsys.readouterr().err

    assert "there is no journal" in refused("serve", "--name", "home")
    with Replica(path := state(), database, **AT_ONCE) as ours:
        ours.decide()
    assert "no state has been published" in refused("serve")
    assert run("publish", path) == run("publish", path) == 0  # on the journal that it has had
    with Replica(database=database, **AT_ONCE) as later:
        later.decide()
    assert "another model's" in refused("publish", state("clicks", "clicks"))
    assert "printable" in refused("publish", path, "--name", "")
    assert run("prune", "--keep", "0") == 0
    assert "no version 1" in refused("rollback")
    assert "pruned" in refused("publish", state(name="fresh"))
    assert "exists" in refused("fetch", "-o", path)
    ours = replica(None)
    assert ours.health()["model"].startswith("v2") and counted(ours) == 2


@on_both
def test_no_replica_serves_an_item_once_it_is_retired(state, replica):
    ours, other = (replica(state(name=name), **AT_ONCE) for name in "ab")
    web = TestClient(make_app(ours), "http://localhost")
    with other._keeper.lock:  # so that only its requests can find out
        answer = web.post("/items", json={"retire": ["hp-1", "tv-1"]}).json()
        assert answer == {"added": [], "retired": ["hp-1", "tv-1"], "reinstated": []}
        assert other.decide(k=2, under="audio")["actions"] == ["hp-2"]
        assert web.post("/items", json={"reinstate": ["hp-1"]}).is_success
        assert len(other.decide(k=2, under="audio")["actions"]) == 2
    assert counted(other) == 3
    assert run("publish", state()) == 0  # edits outlast a model
    assert sorted(replica(None).decide(k=4)["actions"]) == [PATHS[3][1], "hp-1", "hp-2"]


def test_items_are_added_on_every_replica(state, replica, database):
    ours, other = (replica(state(name=name), holdout=1, **AT_ONCE) for name in "ab")
    web, new = TestClient(make_app(ours), "http://localhost"), [("audio", "hp-3"), ("toys", "t")]
    ours.decide(baseline=["hp-3"])
    for body, named in [
        ({"add": ["video > hp-1"]}, "to move it"),
        ({"add": ["audio"]}, "is a category"),
        ({"add": ["audio > hp-1 > red"]}, "category of another"),
        ({"add": ["a > x", "b > x"]}, "once"),
        ({"add": [{"sku": "x"}]}, "only a path"),
        ({"add": ["audio > hp-3"], "retire": ["gone"]}, "retire: unknown"),
        ({"retire": ["hp-1"], "reinstate": ["hp-1"]}, "choose one"),
    ]:
        response = web.post("/items", json=body)
        assert response.status_code == 422 and named in response.json()["detail"]
    assert counted(ours) == 0 and not ours._journal.edits(0)
    with other._keeper.lock:
        for _ in "once", "again":
            answer = web.post("/items", json={"add": ["audio > hp-3", new[1]]}).json()
            assert answer["added"] == ["hp-3", "t"]
        assert ours.decide(under="toys")["actions"] == ["t"]
        other.edit(retire=["t"])  # which its model has yet to get
        assert other.decide(available=["hp-3", "hp-1"])["actions"] == ["hp-1"]
    for each in ours, other:
        assert_holds(each, gaussian(pb.Hierarchy.from_paths([*PATHS, *new])))
    other.close()
    assert pb.HierTS.load(other._keeper._store._path).retired == ["t"]


@pytest.mark.slow
def test_an_item_is_added_as_its_kind_of_catalogue_names_it(state, replica, tmp_path):
    def served(name, prior, item):
        pb.HierTS(prior).save(tmp_path / name)
        ours = replica(tmp_path / name, name=name, **AT_ONCE)
        (label,) = ours.edit(add=[item])["added"]
        assert ours.decide(under=prior.summary()["path"][1])
        return label, ours.summary()["path"].tolist()

    joined = gaussian(pb.Hierarchy.from_paths(PATHS, join=" / "))
    assert served("joined", joined, "video > hp-1")[0] == "video / hp-1"
    rooted = gaussian(pb.Hierarchy.from_edges([("all", 7), (7, "a"), (7, "b")]))
    assert ("all", 7, "c") in served("rooted", rooted, "7 > c")[1]
    items = pd.DataFrame({"dept": ["x", "y"], "sku": ["a", "b"], "price": [1.0, 2.0]})
    log = pd.DataFrame({"sku": ["a", "b"] * 2, "y": [0.5, 1, 2, 3]})
    priced = pb.from_formula("y ~ price + (1 | dept/sku)", log, action="sku", items=items)
    assert ("y", "c") in served("priced", priced, {"dept": "y", "sku": "c", "price": 3})[1]
    ours = replica(tmp_path / "priced", name="priced")
    for item, named in (
        ("y > d", "an object with"),
        ({"dept": "y", "sku": "b", "price": 9}, "change"),
    ):
        with pytest.raises(ValueError, match=named):
            ours.edit(add=[item])
    with pytest.raises(ValueError, match="own code"):
        replica(state("segments"), **AT_ONCE).edit(add=["audio > new"])
