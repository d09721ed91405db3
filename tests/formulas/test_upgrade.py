"""Formulas that 0.2 read otherwise than R. Never regenerate `saved/`, which 0.2 itself wrote."""

from pathlib import Path

import numpy as np
import pytest

import pgm_bandits as pb
from pgm_bandits.formulas.syntax import parse
from pgm_bandits.formulas.upgrade import upgraded

SAVED = Path(__file__).with_name("saved")


@pytest.mark.parametrize("name", ["plain", "curved"])  # the second is compiled again as it loads
def test_a_saved_formula_means_what_it_meant(name, tmp_path):
    pb.HierTS.load(SAVED / f"{name}.npz").save(tmp_path / "again.npz")
    agent = pb.HierTS.load(tmp_path / "again.npz")
    saved, posterior = agent.metadata, agent.posterior
    np.testing.assert_allclose(
        posterior.mean(saved["at"]), saved["mean"], atol=0.2 * min(saved["sd"])
    )
    sites = posterior.sample_sites(4000, seed=0)
    assert sites.keys() == saved["sites"].keys()
    for site, (shape, mean, sd) in saved["sites"].items():
        assert list(sites[site].shape[1:]) == shape
        assert sites[site].mean() == pytest.approx(mean, abs=0.3 * sd), site


@pytest.mark.parametrize(
    ("saved", "meant"),
    [
        ("y ~ a*b + (a*c - a)", "y ~ 1 + b + c + a:b + a:c"),
        ("cbind(y, n - y) ~ d - (b - c)", "cbind(y, n - y) ~ 1 + d + c"),
        ("cbind(y, m) ~ a/(factor(b) - 1)", "cbind(y, m) ~ 1 + a + a:factor(b)"),
        ("y ~ a:(1 + `b c`) + offset(log(n))", "y ~ 1 + a + a:`b c` + offset(log(n))"),
        ("y ~ x + x:x + (1*x - 1 || a/b)", "y ~ 1 + x + (0 + x || a) + (0 + x || a:b)"),
        ("y ~ a*b + (1 + x | g/h)", "y ~ a*b + (1 + x | g/h)"),
    ],
)
def test_a_text_is_restated_only_if_it_would_be_misread(saved, meant):
    assert upgraded({"formula": saved})["formula"] == meant
    assert not parse(meant).squared
