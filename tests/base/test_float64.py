import subprocess
import sys
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from pgm_bandits.base.float64 import float64, freeze


def closing_over_arrays():
    weights, index = np.array([0.1, 0.2]), np.array([1, 0])

    def function(x):
        return (x * weights)[index] + jnp.asarray(weights) + jnp.take(weights, index) @ weights

    return function, weights


EXPECTED = np.array([0.2, 0.1]) + np.array([0.1, 0.2]) + 0.04


@pytest.mark.parametrize("users_run_first", [True, False])
def test_one_array_serves_both_precisions(users_run_first):
    function, _ = closing_over_arrays()
    users = jax.jit(function)
    if users_run_first:
        users(jnp.ones(2))
    with float64():
        ours = jax.jit(freeze(function, np.ones(2)))
        results = [np.asarray(run(jnp.ones(2))) for run in (ours, function, users)]
    np.testing.assert_allclose(results, [EXPECTED] * 3, rtol=1e-15)
    for run in (users, jax.jit(lambda x: function(x)), function):
        assert run(jnp.ones(2)).dtype == np.float32
        np.testing.assert_allclose(run(jnp.ones(2)), EXPECTED, rtol=1e-6)


def test_a_frozen_function_owns_its_constants():
    function, weights = closing_over_arrays()
    with float64():
        frozen = freeze(function, np.ones(2))
        weights[:] = 0
        np.testing.assert_allclose(frozen(np.ones(2)), EXPECTED, rtol=1e-15)
        np.testing.assert_array_equal(freeze(function, np.ones(2))(np.ones(2)), 0)


def test_nothing_outside_the_block_changes():
    before, seen = jax._src.dtypes.canonicalize_value, []
    with pytest.raises(KeyError), float64(), float64():
        other = threading.Thread(target=lambda: seen.append(jnp.asarray(np.ones(1)).dtype))
        other.start()
        other.join()
        raise KeyError
    assert seen == [np.float32]
    assert jax._src.dtypes.canonicalize_value is before
    assert not jax.config.jax_enable_x64


FORK = """
import os, signal, sys, jax, numpy as np
from pgm_bandits.base.float64 import float64

def in_a_child(size):
    if not os.fork():
        signal.alarm(60)
        try:
            print(work(size), flush=True)
        except RuntimeError as error:
            print(error, flush=True)
        os._exit(0)
    os.wait()

def work(size):
    with float64():
        return float(jax.jit(lambda x: (x @ x).sum())(np.ones((size, size))))

in_a_child(2)
work(3)
in_a_child(500)
print(work(4))
"""


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_a_fork_after_jax_has_run_gets_an_error_and_not_a_hang():
    printed = subprocess.check_output([sys.executable, "-c", FORK], text=True)
    forked_before, forked_after, parent = printed.splitlines()
    assert (forked_before, parent) == ("8.0", "64.0")
    assert "forked after JAX had run" in forked_after and "--preload" in forked_after
