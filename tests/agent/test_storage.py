import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd
import pytest

import pgm_bandits as pb
from pgm_bandits.logs import apply_logs, editing
from tests.examples import CASES, T, clicks, context_for, normal, normal_on, play, prior

SAVED = Path(__file__).parents[1] / "saved"


@pytest.fixture
def path(tmp_path):
    agent = pb.HierTS(prior().condition("a1", 4.0), seed=0)
    agent.metadata["shop"] = "Zürich"
    agent.save(tmp_path / "agent.npz")
    return tmp_path / "agent.npz"


@pytest.mark.parametrize(
    "file", sorted(SAVED.glob("v*/*")), ids=lambda f: f"{f.parent.name}-{f.stem}"
)
def test_committed_files_of_every_version_still_open(file):
    """Never regenerate these files: they stand for those that users have saved."""
    case = file.stem if file.stem in CASES else "ep"
    agent = pb.HierTS.load(file, model=CASES[case][0] if file.stem in CASES else None)
    saved, at = agent.metadata, context_for(case)
    assert agent.actions == T.actions
    np.testing.assert_allclose(agent.propensities(at), saved["propensities"], atol=0.05)
    posterior = agent.posterior
    has_moved = file.stem == "nuts" and file.parent.name < "v3"  # its Student-t had no other engine
    assert posterior.method == ("ep" if has_moved else saved["method"])
    assert posterior.summary(at).query("is_action").n.tolist() == pytest.approx(saved["n"])
    allowed = 1e-9 if posterior.is_exact else 0.2
    assert (np.abs(posterior.mean(at) - saved["mean"]) < allowed * posterior.std(at)).all()
    assert len(play(agent, case, 3)) == 3


def test_there_is_a_committed_file_for_every_engine():
    engines = {CASES[file.stem][2] for file in SAVED.glob("v*/*") if file.stem in CASES}
    assert engines == {engine for _, _, engine in CASES.values()}


@pytest.mark.parametrize("file", sorted(SAVED.glob("shops-v3/*.npz")), ids=lambda f: f.stem)
def test_a_committed_shop_keeps_its_beliefs_and_knows_its_rows(file, tmp_path):
    """Each was made by `fit` and `update`, from the log beside it."""
    agent, log = pb.HierTS.load(file), pd.read_csv(file.with_name("log.csv"))
    saved, posterior, at = agent.metadata, agent.posterior, agent.metadata["context"]
    assert (agent.horizon, agent.floor) == (saved["horizon"], saved["floor"])
    assert agent.retired == ["hp-2"] and posterior.method == saved["method"]
    np.testing.assert_allclose((posterior.mean(at) - saved["mean"]) / saved["sd"], 0, atol=0.2)
    np.testing.assert_allclose(posterior.std(at), saved["sd"], rtol=0.2)
    log.loc[len(log)] = log.iloc[-1].to_dict() | {"id": "new"}
    log.to_csv(tmp_path / "log.csv", index=False)
    with editing(shutil.copy(file, tmp_path)) as copy:
        assert apply_logs(copy, [tmp_path / "log.csv"]) == 1
    assert f"{len(log)} observations" in pb.HierTS.load(tmp_path / file.name).explain()


def test_a_committed_file_keeps_its_policy():
    agent = pb.HierTS.load(SAVED / "v2" / "preset.npz")
    assert (agent.horizon, agent.floor, agent.retired) == (500, 0.1, ["a2"])
    assert agent.policy == pb.policies.Thompson(0.7)


def test_without_its_model_an_agent_has_no_sites(path):
    agent = pb.HierTS.load(path)
    assert agent.metadata == {"shop": "Zürich"}
    assert list(agent.posterior.summary().path) == list(T.nodes)
    for call in (lambda: agent.posterior.sample_sites(1), agent.posterior.to_arviz):
        with pytest.raises(ValueError, match="model="):
            call()
    agent.save(path)
    assert pb.HierTS.load(path, model=normal).posterior.sample_sites(2)["theta"].shape == (2, 3)


@pytest.mark.parametrize("labels", [3, ["007", 7, "=1+1"], [10**30, -1, 5]])
def test_labels_keep_their_types(labels, path):
    agent = pb.HierTS(pb.compile(normal, actions=labels))
    agent.save(path)
    assert pb.HierTS.load(path).actions == agent.actions


REGROUPED = pb.Hierarchy.from_paths([("A", "a1"), ("B", "a2"), ("B", "b1")])


@pytest.mark.parametrize(
    "model", [normal_on(T, scale=1.01), normal_on(T, noise=2.0), normal_on(REGROUPED), clicks]
)
def test_the_wrong_model_is_noticed(model, path):
    with pytest.raises(pb.StateFileError, match="not the model"):
        pb.HierTS.load(path, model=model)


@pytest.mark.parametrize("case", ["exact-curved", "nuts"])
def test_a_missing_or_wrong_model_is_named(case, path):
    pb.HierTS(prior(case)).save(path)
    with pytest.raises(pb.StateFileError, match="model="):
        pb.HierTS.load(path)
    with pytest.raises(pb.StateFileError, match="not the model"):
        pb.HierTS.load(path, model=CASES["exact-context"][0])


def test_the_same_tree_with_another_reward_is_the_wrong_model(path):
    pb.HierTS(
        pb.compile(pb.presets.clicks(T, base_rate=0.5, scales=1), actions=T, context_dim=1)
    ).save(path)
    with pytest.raises(pb.StateFileError, match="not the model"):
        pb.HierTS.load(path, model=pb.presets.counts(T, scales=1))


def test_swapped_prior_means_are_the_wrong_model(path):
    def with_means(means):
        def model(action, context=None, reward=None):
            theta = numpyro.sample("theta", dist.Normal(means, 1.0))
            numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)

        return model

    pb.HierTS(pb.compile(with_means(np.arange(64.0)), actions=64)).save(path)
    with pytest.raises(pb.StateFileError, match="not the model"):
        pb.HierTS.load(path, model=with_means(np.roll(np.arange(64.0), 32)))


def test_a_baseline_loads_only_its_own_kind(path):
    with pytest.raises(pb.StateFileError, match="holds no TS agent"):
        pb.TS.load(path)


def test_no_truncation_or_flipped_byte_goes_unnoticed(path):
    whole = path.read_bytes()
    for size in range(0, len(whole), 97):
        path.write_bytes(whole[:size])
        with pytest.raises(pb.StateFileError, match="truncated, corrupt"):
            pb.HierTS.load(path)
    for position in range(0, len(whole), 13):
        path.write_bytes(whole[:position] + bytes([whole[position] ^ 4]) + whole[position + 1 :])
        try:
            agent = pb.HierTS.load(path)
        except pb.StateFileError:
            continue
        np.testing.assert_allclose(agent.posterior.mean(), [3, 2, 1])  # a date or the like was hit


def test_a_newer_file_is_named(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": "pgm-bandits", "version": 99}))
    with pytest.raises(pb.StateFileError, match=r"version 99.*upgrade"):
        pb.HierTS.load(path)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(path, monkeypatch):
    def full_disk(*arguments, **options):
        raise OSError(28, "No space left on device")

    before, agent = path.read_bytes(), pb.HierTS(prior())
    monkeypatch.setattr(np, "save", full_disk)
    with pytest.raises(OSError, match="No space"):
        agent.save(path)
    agent.metadata["when"] = object()
    with pytest.raises(ValueError, match="JSON"):
        agent.save(path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


STALLED_SAVE = """
import sys, time, numpy as np, pgm_bandits as pb
agent = pb.HierTS.load(sys.argv[1])
agent.update("b1", 100.0)
np.save = lambda *arguments, **options: (print("writing", flush=True), time.sleep(600))
agent.save(sys.argv[1])
"""


def test_a_kill_during_a_save_leaves_the_old_file(path):
    command = [sys.executable, "-c", STALLED_SAVE, path]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        said = process.stdout.readline()
        process.kill()
    assert said == "writing\n"
    np.testing.assert_allclose(pb.HierTS.load(path).posterior.mean(), [3, 2, 1])


def test_saving_keeps_permissions_and_links(path):
    path.chmod(0o640)
    (link := path.with_name("link")).symlink_to(path)
    pb.HierTS(prior()).save(link)
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert "none yet" in pb.HierTS.load(path).explain()
