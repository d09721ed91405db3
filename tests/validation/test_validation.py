"""The checks of validation/ that are also tests, and the runner itself."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import pgm_bandits as pb
from validation import __main__ as runner
from validation import cifar_features
from validation.exact import against_lme4, against_nuts, against_oracles
from validation.paper import lemmas
from validation.paper.zooming import Zooming, laplacian_distances
from validation.results import MARKER

pytestmark = pytest.mark.slow

seeds = st.integers(0, 2**32)


@given(seeds, st.sampled_from([1, 3]))
def test_lemmas_2_and_8(seed, d):
    problem, action, _ = lemmas.random_case(seed, d, isotropic=False)
    assert lemmas.decomposition_error(problem, action) < 1e-8


@given(seeds, st.sampled_from([1, 3]))
def test_lemmas_3_and_9(seed, d):
    assert lemmas.shortfall(*lemmas.random_case(seed, d, isotropic=True)) < 1e-7


def test_lemma_9_needs_short_contexts():
    assert lemmas.long_context_shortfall() == pytest.approx(2 - 4 / 5)


@pytest.mark.parametrize("d", [1, 3, 10])
@settings(max_examples=2)
@given(seed=seeds, kind=st.sampled_from(against_oracles.KINDS))
def test_compiled_trees_match_both_oracles(d, seed, kind):
    for key, error in against_oracles.compare(against_oracles.make_problem(seed, d, kind)).items():
        assert error <= against_oracles.LIMITS[key][1], key


@pytest.mark.parametrize("model", [against_nuts.scalar, against_nuts.contextual])
def test_the_exact_posterior_matches_nuts(model):
    found = against_nuts.compare(model, 1000)
    assert found["r_hat"] < 1.01 and found["divergences"] == 0
    assert all(found[key] < 4 for key in ("mean", "sd", "sd of a gap")), found


@pytest.mark.parametrize("name", against_lme4.DESIGNS)
def test_lme4s_fits_are_reproduced(data_dir, name):
    found = against_lme4.compare(data_dir / "lme4", name)
    assert all(error < 1e-6 for error in found.values()), found


def test_the_embedding_puts_siblings_closer_than_cousins():
    tree = pb.Hierarchy.balanced(3, 2)
    distances = laplacian_distances(tree.parent, tree.leaves)
    assert 0 < distances[0, 1] == pytest.approx(distances[7, 8])
    assert distances[0, 1] != pytest.approx(distances[0, 3])


def test_zooming_keeps_a_covering_and_closes_in_on_the_peak():
    x, rng = np.linspace(0, 1, 101), np.random.default_rng(0)
    distances = np.abs(x[:, None] - x)
    agent, played = Zooming(distances, horizon=3000, noise=0.1, seed=0), []
    for _ in range(3000):
        played.append(agent.select())
        assert np.all((distances <= agent.radius).any(axis=1))
        agent.update(played[-1], -distances[30, played[-1]] + 0.1 * rng.normal())
    assert distances[30, played[-500:]].mean() < 0.05
    assert len(set(played)) < 50


def test_both_layouts_of_cifar_give_the_same_features(tmp_path):
    images = np.random.default_rng(0).integers(256, size=(100, 32, 32, 3), dtype=np.uint8)
    labels = np.column_stack([np.zeros(100), np.arange(100)]).astype(np.uint8)
    records = np.hstack([labels, images.transpose(0, 3, 1, 2).reshape(100, -1)])
    records[::-1].tofile(tmp_path / "train.bin")
    with pytest.raises(ValueError, match="no test image of apple"):
        cifar_features.make_features(tmp_path, None, 5)
    for name, image in zip(cifar_features.CLASSES, images, strict=True):
        (tmp_path / "test" / name).mkdir(parents=True)
        Image.fromarray(image).save(tmp_path / "test" / name / "0.png")
    arrays = cifar_features.make_features(tmp_path, lambda batch: batch[:, 3, 5] + 1.0, 5)
    np.testing.assert_array_equal(arrays["x_train"], arrays["x_test"])
    assert np.bincount(arrays["superclass_of_class"]).tolist() == [5] * 20


def test_the_grouping_is_cifars(data_dir):
    with np.load(data_dir / "cifar100" / "logits.npz") as file:
        ours = [cifar_features.GROUP[name] for name in cifar_features.CLASSES]
        assert ours == file["superclass_of_class"].tolist()


def test_the_runner_keeps_results_by_check_and_fails_when_one_does(tmp_path, monkeypatch):
    page = tmp_path / "results.md"
    page.write_text(f"An introduction\n{MARKER}\nstale")

    def run(name):
        return runner.main(["--quick", "--out", str(tmp_path), "--only", name])

    assert run("lme4") == 0
    assert "4 skipped" in page.read_text() and "passed" not in page.read_text()
    monkeypatch.setattr(lemmas, "shortfall", lambda *case: np.nan)
    assert run("lemmas") == 1
    text = page.read_text()
    assert text.startswith("An introduction") and "stale" not in text
    assert "4 skipped" in text and "2 passed, 3 **failed**" in text
    monkeypatch.delattr(lemmas, "run")
    assert run("lemmas") == 1
