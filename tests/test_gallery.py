import re
import runpy
from pathlib import Path

import numpy as np
import pytest

from pgm_bandits.engines.table import ENGINES
from pgm_bandits.modelling.structure import Verdict

MODELS = sorted((Path(__file__).parents[1] / "models").glob("*.py"))


def stated(path, field):
    return re.search(rf"^{field}: (.+)$", path.read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize("path", MODELS, ids=lambda path: path.stem)
def test_a_model_compiles_as_it_states(path):
    prior = runpy.run_path(str(path))["prior"]()
    assert prior._compiled.structure.verdict == stated(path, "Verdict")
    assert prior.method == stated(path, "Engine")
    if prior.is_exact:
        assert np.all(prior.std(np.ones(prior.context_dim) if prior.context_dim else None) > 0)


def test_the_gallery_covers_every_verdict_and_engine():
    assert {stated(path, "Verdict") for path in MODELS} == set(Verdict)
    assert {stated(path, "Engine") for path in MODELS} == set(ENGINES)
