import csv
import io
import json
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from filelock import FileLock

import pgm_bandits as pb
from pgm_bandits.agent.hierts import learner_of
from pgm_bandits.cli.app import _typed
from pgm_bandits.evidence.choosing import choose_family
from pgm_bandits.logs.columns import EXPORT
from pgm_bandits.logs.reading import LogRows
from pgm_bandits.logs.settings import choose_settings
from tests.cli.files import CATALOGUE, ITEMS, LOG, PATHS, counts, save, write
from tests.examples import prior

FIT = (
    "--levels department,aisle,item_id --action item_id --reward revenue "
    "--set scales=500 --set noise=900"
)
MODEL = """
import numpyro, numpyro.distributions as dist, pgm_bandits as pb
open("ran", "w").close()
def model(action, context=None, reward=None, *, tree):
    theta = pb.tree_normal("theta", tree, scale=1.0)[action]
    numpyro.sample("reward", dist.Normal(theta * context[:, 0] ** 2, 1.0), obs=reward)
"""


@pytest.fixture
def t():
    """Tree T after a reward of 4 on a1, saved from Python."""
    pb.HierTS(prior().condition("a1", 4.0), seed=0).save("t.npz")


@pytest.fixture
def shop(run):
    write("items.csv", CATALOGUE), write("log.csv", LOG)
    return run(f"fit items.csv log.csv -o s.npz {FIT}")


def test_help_imports_nothing_heavy():
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "pgm_bandits", "fit", "--help"],
        capture_output=True,
        text=True,
        check=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported and not imported & {"jax", "pandas", "numba", "scipy"}
    assert "Examples:" in done.stdout


@pytest.mark.parametrize(
    "command",
    [
        "fit items.csv log.csv -o s.npz --reward clik",
        "update t.npz log.csv --reward clik",
        "update t.npz --catalogue items.csv --path clik",
        "evaluate t.npz log.csv --reward clik",
    ],
)
def test_a_wrong_column_name_is_reported_before_anything_is_loaded(t, command):
    write("items.csv", [["path"], ["A > a1"]])
    write("log.csv", [["action", "click", "propensity"], ["a1", 1, 1]])
    python = [sys.executable, "-X", "importtime", "-m", "pgm_bandits"]
    done = subprocess.run([*python, *command.split()], capture_output=True, text=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "has no column 'clik'" in done.stderr and "pyarrow" in imported
    assert not imported & {"jax", "numba", "pgm_bandits.agent.hierts"}


@pytest.mark.parametrize(("given", "used"), [({}, "1"), ({"OPENBLAS_NUM_THREADS": "2"}, "2")])
def test_lapack_is_given_one_thread_unless_the_user_says_otherwise(given, used):
    Path("mine.py").write_text("import os; print(os.environ['OPENBLAS_NUM_THREADS']); os._exit(0)")
    others = {name: x for name, x in os.environ.items() if name != "OPENBLAS_NUM_THREADS"}
    command = [sys.executable, "-um", "pgm_bandits", "explain", "--model", "mine.py:model"]
    done = subprocess.run(command, env=others | given, capture_output=True, text=True)
    assert done.stdout.strip() == used, done.stderr


def test_a_log_with_other_names_is_told_the_options(run):
    write("items.csv", [["path"], ["A > a1"]])
    write("log.csv", [["sku", "click"], ["a1", 1]])
    assert "with --action and --reward." in run("fit items.csv log.csv -o s.npz", code=1).err
    assert "with --reward." in run("fit items.csv log.csv -o s.npz --action sku", code=1).err


def test_an_export_stands_in_for_a_log_whatever_its_names(run):
    write("items.csv", [["dept", "sku"], ["A", "a1"], ["A", "a2"]])
    write("served.csv", [list(EXPORT), [1, 0, "a1", 1, 0.5, 1], [2, 0, "a2", 1, 0.5, 0]])
    run("fit items.csv served.csv -o s.npz --action sku --formula", "click ~ (1 | sku)")
    assert counts() == [1, 1]


def test_windows_expands_wildcards_and_nothing_else(monkeypatch):
    monkeypatch.setenv("price", "9")
    write("a.csv", []), write("b.csv", [])
    rest = ["--retire", "$price,%price%,~", "--formula", "y ~ a*b", "none*.csv", "*"]
    assert _typed(["*.csv", *rest], is_windows=True) == ["a.csv", "b.csv", *rest]
    assert _typed(["*.csv"], is_windows=False) == ["*.csv"]


def test_labels_are_written_whatever_the_encoding_of_stdout(run):
    write("items.csv", [["path"], ["A > Łódź"]])
    run("fit items.csv -o s.npz --model gaussian --set scales=1 --set noise=1")
    command = [sys.executable, "-m", "pgm_bandits", "select", "s.npz"]
    written = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert written.decode().strip() == "Łódź"


def test_integer_ids_from_pandas_reach_a_state_that_the_command_line_made(run):
    write("items.csv", [["path"], ["A > 7"], ["A > 8"]])
    run("fit items.csv -o s.npz --model gaussian --set scales=1 --set noise=1")
    agent = pb.HierTS.load("s.npz")
    agent.update_frame(pd.DataFrame({"id": [8, 8], "y": 1.0}), action="id", reward="y")
    agent.save("s.npz")
    assert counts() == [0, 2]


@pytest.mark.parametrize("way", ["clean", "utf-16 with tabs", "decimal commas", "parquet"])
def test_fit_gives_the_librarys_posterior(run, way):
    done = run(f"fit {save('items', CATALOGUE, way)} {save('log', LOG, way)} -o s.npz {FIT}")
    assert "gaussian preset" in done.err and "centre=620" in done.err and not done.out
    tree, reward = pb.Hierarchy.from_paths(PATHS), [float(row[3]) for row in LOG[1:]]
    model = pb.presets.gaussian(tree, centre=620.3, scales=500, noise=900, size=900)
    expected = pb.compile(model, actions=tree).condition([row[1] for row in LOG[1:]], reward)
    np.testing.assert_allclose(pb.HierTS.load("s.npz").posterior.mean(), expected.mean(), 1e-10)


def test_fit_needs_only_column_names(run):
    rng = np.random.default_rng(0)
    item = rng.integers(5, size=2000)
    clicks = rng.random(2000) < np.array([0.3, 0.02, 0.02, 0.02, 0.02])[item]
    write("log.csv", [["sku", "click"], *zip(np.array(ITEMS)[item], clicks, strict=True)])
    write("items.csv", [["path"], *([" > ".join(path)] for path in PATHS)])
    done = run("fit items.csv log.csv -o s.npz --action sku --reward click")
    assert "clicks preset, since every reward is 0 or 1" in done.err and "learned" in done.err
    assert re.search(r"scale\[level_3\] +[\d.]+ \([\d.]+ to [\d.]+\)", run("explain s.npz").out)
    assert run("select s.npz").out == "007\n"


@pytest.mark.parametrize(
    ("reward", "trials", "preset"),
    [
        ([0, 1, 0, 0], None, "clicks"),
        ([0, 3, 1, 0], [5, 9, 1, 2], "clicks"),
        ([0, 3, 1, 0], [0.5, 2, 1, 2], "counts"),
        (np.random.default_rng(0).poisson(2, 200), None, "counts"),
        ([0, 0, 50, 0, 20], None, "amounts"),
        (np.random.default_rng(0).lognormal(2, 1, 200), None, "amounts"),
        ([310.5, 0, 42.25, 180], [1000, 800, 900, 950], "amounts"),
        ([31.5, 22.25, 27, 30], [1000, 800, 900, 950], "clicks"),
        ([0, 0, 50, 0, -20], None, "gaussian"),
        ([0, 4, 10, 6, 0, 8, 10], None, "gaussian"),
        ([4, 5, 3, 4, 1], None, "gaussian"),
        ([0.5, 1, 0.7, 0.2, 0], None, "gaussian"),
    ],
)
def test_the_choice_of_preset(reward, trials, preset):
    rows = LogRows(
        np.zeros(len(reward), int), np.array(reward, float), None, None, trials and np.array(trials)
    )
    assert choose_family(lambda: [rows])[0] == preset


def test_settings_follow_the_log():
    rows = LogRows(np.zeros(2), np.array([1e9, 1e9 + 4]), np.array([[1.0, 7], [3, 7]]), None, None)
    expected = {"centre": 1e9 + 2, "size": 2, "context_centre": [2, 7], "context_size": [1, 7]}
    assert choose_settings("gaussian", lambda: [rows]) == expected
    no_clicks = LogRows(np.zeros(2), np.zeros(2), None, None, np.array([40.0, 59]))
    assert choose_settings("clicks", lambda: [no_clicks]) == {"base_rate": 0.005}


def test_fit_does_not_overwrite(run, shop):
    assert "--force" in run(f"fit items.csv log.csv -o s.npz {FIT}", code=1).err


def test_a_log_applied_twice_is_noticed(run, shop):
    before = Path("s.npz").read_bytes()
    resaved = save("again", [LOG[0], *LOG[:0:-1]], "decimal commas")
    assert "6 rows came before, in log.csv" in run(f"update s.npz {resaved}", code=1).err
    run("update s.npz log.csv --seen skip --decay 0.5")
    assert Path("s.npz").read_bytes() == before
    run("update s.npz log.csv --seen apply")
    write("next.csv", [LOG[0], *(["thu", *row[1:]] for row in LOG[1:])])
    run("update s.npz next.csv next.csv", code=1)
    run("update s.npz next.csv")
    assert counts() == [6, 3, 3, 3, 3]


def test_a_log_that_has_grown_gives_only_its_new_rows(run, t):
    rows = [["action", "reward"], *(["a2", i] for i in range(30))]
    run(f"update t.npz {write('day.csv', rows[:26])}")
    assert "its first 25 rows" in run(f"update t.npz {write('day.csv', rows)}", code=1).err
    assert "Applied 5 rows" in run("update t.npz day.csv --seen skip").err
    assert counts("t.npz") == [1, 30, 0]


def test_a_bad_row_is_named_by_line_and_nothing_changes(run, t):
    before = Path("t.npz").read_bytes()
    write("good.csv", [["action", "reward", "w"], ["a1", 1, 1]])
    write("bad.csv", [["action", "reward", "w"], [], ["zz", 1, 1], ["a1", 1, -1]])
    command = "update t.npz good.csv bad.csv --weight w --decay 0.5"
    assert "bad.csv, line 3: action 'zz'" in run(command, code=1).err
    assert "bad.csv, line 4: weight cannot be" in run(command, "--skip-unknown", code=1).err
    assert Path("t.npz").read_bytes() == before
    assert "skipped 1 row. bad.csv, line 3" in run("update t.npz bad.csv --skip-unknown").err


def test_update_moves_to_a_new_catalogue_then_decays_then_learns(run, shop):
    write("new.csv", [*CATALOGUE[:2], *CATALOGUE[3:], ["toys", "", "kite"]])
    write("night.csv", [LOG[0], ["thu", "kite", 1, 5]])
    command = "update s.npz night.csv --catalogue new.csv --decay 0.5"
    assert "lacks 1 item with evidence: '1e5'" in run(command, code=1).err
    assert "1 new, 1 gone" in run(command, "--drop", "--set", "noise=3").err
    assert counts() == [1, 0.5, 0.5, 0.5, 1]
    settings = learner_of(pb.HierTS.load("s.npz")).compiled.recipe.settings
    assert (settings["centre"], settings["noise"]) == (620.3, 3)


def test_tails_are_set_by_name_or_by_number(run):
    write("items.csv", CATALOGUE), write("log.csv", LOG)
    assert "tails=laplace" in run(f"fit items.csv log.csv -o s.npz {FIT} --set tails=laplace").err
    assert "tails must be" in run("update s.npz --set tails=fat", code=1).err
    run("update s.npz --set tails=4")
    compiled = learner_of(pb.HierTS.load("s.npz")).compiled
    assert (compiled.engine.name, compiled.recipe.settings["tails"]) == ("gibbs", 4)


def test_an_agent_with_integer_labels_keeps_them(run):
    tree = pb.Hierarchy.from_paths([("A", 7), ("A", 8)])
    model = pb.presets.gaussian(tree, scales=1, noise=1)
    pb.HierTS(pb.compile(model, actions=tree).condition(7, 1.0)).save("s.npz")
    write("items.csv", [["path"], ["A > 7"], ["A > 9"]])
    run(f"update s.npz {write('log.csv', [['action', 'reward'], [9, 1]])} --catalogue items.csv")
    assert counts() == [1, 1]
    assert json.loads(run("select s.npz --exclude 7 --format json").out) == [{"action": 9}]


@pytest.mark.slow
def test_two_updates_at_once_lose_nothing(t):
    def start(item):
        log = write(f"{item}.csv", [["action", "reward"], [item, 1]])
        command = [sys.executable, "-m", "pgm_bandits", "update", "t.npz", log]
        return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)

    with FileLock("t.npz.lock"):  # hold both at the door, so that they truly race
        first, second = start("a2"), start("b1")
        assert all("Waiting" in process.stderr.readline() for process in (first, second))
    for process in (first, second):
        process.communicate()
    assert (first.returncode, second.returncode) == (0, 0) and counts("t.npz") == [1, 1, 1]


def test_select(run, t):
    before = Path("t.npz").read_bytes()
    assert run("select t.npz -n 100").out != run("select t.npz -n 100").out
    assert run("select t.npz -n 100 --seed 1").out == run("select t.npz -n 100 --seed 1").out
    assert run("select t.npz --available a2,b1 --exclude b1").out == "a2\n"
    slate = json.loads(run("select t.npz --top 5 --format json").out)
    assert sorted(row["action"] for row in slate) == ["a1", "a2", "b1"] and slate[2]["rank"] == 3
    assert Path("t.npz").read_bytes() == before


def test_summary(run, t):
    rows = json.loads(run("summary t.npz --format json").out)
    assert [row["path"] for row in rows] == ["", "A", "A > a1", "A > a2", "B", "B > b1"]
    assert [row["mean"] for row in rows] == pytest.approx([1, 2, 3, 2, 1, 1])
    assert run("summary t.npz --top 1").out.split()[4:] == ["A", ">", "a1", "1", "3", "0.866"]
    assert len(run("summary t.npz --depth 1").out.splitlines()) == 4


def test_a_label_that_looks_like_a_formula_stays_text_and_comes_back(run, shop):
    rows = list(csv.DictReader(io.StringIO(run("summary s.npz --format csv").out)))
    assert "'=1+1" in [row["name"] for row in rows]
    chosen = run("select s.npz --available =1+1 --format csv").out.split()[1]
    run(f"update s.npz {write('next.csv', [LOG[0], ['thu', chosen, 1, 1]])}")
    assert chosen == "'=1+1" and counts()[-1] == 2


def test_a_model_file_runs_only_when_it_is_named(run):
    Path("mine.py").write_text(MODEL)
    write("items.csv", [["path"], ["A > a"], ["A > b"]])
    write("log.csv", [["action", "reward", "x"], ["b", 40, 2]])
    run("fit items.csv log.csv -o s.npz --context x --model mine.py:model")
    Path("ran").unlink()
    assert "fitted with 'mine.py:model'" in run("select s.npz --context 1", code=1).err
    assert not Path("ran").exists()
    assert run("select s.npz --context x=1 --seed 0 --model mine.py:model").out == "b\n"
    assert "--context x=X" in run("select s.npz --context z=1 --model mine.py:model", code=1).err


def test_a_model_with_its_own_tree_must_match_the_catalogue(run):
    model = f"{Path(__file__).parents[2] / 'models' / 'catalogue.py'}:prior"
    assert "exact" in run("explain --model", model).out
    write("items.csv", [["path"], *([f"A > {i}"] for i in range(6))])
    assert "`tree` parameter" in run("explain items.csv --model", model, code=1).err


def test_evaluate(run, t):
    action = np.random.default_rng(0).choice(["a1", "a2", "b1"], 600)
    rows = [["action", "reward", "p"], *([a, 10 * (a == "a1"), 1 / 3] for a in action)]
    done = run(f"evaluate t.npz {write('log.csv', rows)} --propensity p --format json")
    estimates = {row["estimate"]: row for row in json.loads(done.out)}
    assert estimates["doubly_robust"]["value"] == pytest.approx(6.94, abs=0.1) and not done.err
    few = write("few.csv", [rows[0], *([a, 1 + (a == "a2"), 0.5] for a in action if a != "a1")])
    done = run(f"evaluate t.npz {few} --propensity p --format json")
    assert [row["value"] is None for row in json.loads(done.out)] == [False] + [True] * 5
    assert "warning: Poor overlap" in done.err
    rows[9][2] = 0
    bad = write("bad.csv", rows)
    assert "line 10: a propensity" in run(f"evaluate t.npz {bad} --propensity p", code=1).err
    run("update t.npz log.csv")
    assert "flatter" in run("evaluate t.npz log.csv --propensity p", code=1).err


def test_simulate_and_explain_a_state(run, t):
    assert "3 actions" in run("explain t.npz").out
    rows = json.loads(run("simulate t.npz --rounds 30 --runs 3 --format json").out)
    expected = pb.simulate(prior().condition("a1", 4.0), rounds=30, runs=3, seed=0)
    assert [row["agent"] for row in rows] == ["HierTS", "FlatTS", "TS"]
    assert rows[0]["regret"] == pytest.approx(expected.regret[:, -1].mean())


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("select none.npz", 1, "none.npz: No such file"),
        ("select items.csv", 1, "not a saved agent"),
        ("select t.npz --exclude A1", 1, "Did you mean 'a1'"),
        ("select t.npz --exclude a1,a2,b1", 1, "no action is available"),
        ("select t.npz --context 1", 1, "takes no --context"),
        ("select t.npz --under C", 1, "no child 'C'"),
        ("select t.npz --values items.csv", 1, "FILE:COLUMN"),
        ("update t.npz --policy ucb", 2, "bayes-ucb"),
        ("update t.npz --policy thompson=-1", 1, "temperature"),
        ("update t.npz --retire zz", 1, "not in the catalogue"),
        ("update t.npz", 2, "give a log"),
        ("update t.npz --decay 2", 2, "--decay"),
        ("update t.npz none.csv", 1, "none.csv: No such file"),
        ("update t.npz --catalogue items.csv --drop", 1, "--model"),
        ("fit items.csv -o s.npz", 2, "--model"),
        ("fit items.csv -o no/s.npz --model clicks", 1, "does not exist"),
        ("fit items.csv -o s.npz --model clicks --levels a --path b", 2, "only one"),
        ("explain items.csv --model click", 2, "gaussian, clicks, counts"),
        ("explain items.csv --model clicks --set noise=1", 2, "no 'noise'"),
        ("explain items.csv --model clicks --set scales", 2, "numbers"),
        ("explain items.csv --model broken.py:model", 1, "broken.py, line 2: NameError"),
        ("explain items.csv --model none.py:model", 1, "no such model file"),
        ("explain items.csv --model empty.py:model", 1, "no function 'model'"),
        ("explain t.npz --method nuts", 2, "state file"),
    ],
)
def test_mistakes_get_a_message_and_an_exit_code(run, t, command, code, message):
    write("items.csv", [["path"], ["A > a"], ["A > b"]])
    Path("broken.py").write_text("x = 1\ny = z\n")
    Path("empty.py").touch()
    done = run(command, code=code)
    assert message in done.err and not done.out
