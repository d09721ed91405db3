"""numba's cache, tried on a package of two small kernels around a copy of `base/jit.py`."""

import os
import shutil
import subprocess
import sys

import pytest

from pgm_bandits.base import jit

pytestmark = pytest.mark.slow

HELPER = """
from pgm_bandits.base.jit import inline
@inline
def step(x):
    return x + {}
"""
ENTRY = """
from pgm_bandits.base.jit import kernel
from pgm_bandits.helper import step
@kernel
def entry(x):
    return step(x)
print(entry(10), "cached" if entry.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    folder = tmp_path / "pgm_bandits"
    (folder / "base").mkdir(parents=True)
    (folder / "__init__.py").touch()
    shutil.copy(jit.__file__, folder / "base")
    (folder / "helper.py").write_text(HELPER.format(1))
    (folder / "entry.py").write_text(ENTRY)
    return folder


def run(package, **variables):
    inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NUMBA_", "XDG_"))}
    command = [sys.executable, "-B", "-m", "pgm_bandits.entry"]
    output = subprocess.check_output(command, cwd=package.parent, env=inherited | variables)
    return output.decode().strip()


def test_a_change_to_a_helper_in_another_file_is_compiled(package):
    assert [run(package), run(package)] == ["11 compiled", "11 cached"]
    (package / "helper.py").write_text(HELPER.format(2))
    assert run(package) == "12 compiled"
    (package / "unrelated.py").write_text(HELPER.format(3))
    assert run(package) == "12 cached"


def test_kernels_run_where_no_folder_is_writable(package, tmp_path):
    # A file in a folder's place stops even root, whom permissions would not.
    (package / "__pycache__").touch()
    (home := tmp_path / "home").touch()
    before = set(tmp_path.rglob("*"))
    assert run(package, HOME=str(home)) == "11 compiled"
    assert set(tmp_path.rglob("*")) == before
    given = {"HOME": str(home), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert [run(package, **given), run(package, **given)] == ["11 compiled", "11 cached"]
