import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")
os.environ.setdefault("MPLBACKEND", "Agg")
os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")  # which cost more than they save here
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")  # the workers have the cores

SLOW_CASES = {"postgresql", "nuts", "svi", "gibbs"}


def pytest_configure(config):
    """Many tests compile the same JAX programs, so all workers and all runs share one cache."""
    folder = config.rootpath / ".pytest_cache" / "jax"
    os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """A test that is repeated for each database or engine is slow with a server or with chains."""
    for item in items:
        if hasattr(item, "callspec") and SLOW_CASES & set(item.callspec.id.split("-")):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def data_dir():
    """The folder of outside data sets. Tests that ask for it are skipped when it is absent."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("PGM_BANDITS_DATA", default))
    if not folder.is_dir():
        pytest.skip("no outside data: set PGM_BANDITS_DATA")
    return folder
