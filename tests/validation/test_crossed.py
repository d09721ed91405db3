import pytest

from validation import crossed

pytestmark = pytest.mark.slow


def test_lme4s_crossed_fit_is_reproduced(data_dir):
    found = crossed.against_lme4(data_dir / "crossed", "penicillin")
    assert all(error < 1e-6 for error in found.values()), found


def test_a_binomial_formula_matches_nuts(data_dir):
    found = crossed.against_nuts(data_dir / "crossed", "cbpp", 4000)
    assert all(error < 0.15 for error in found.values()), found
