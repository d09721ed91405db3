"""Sites whose names mean something else to ArviZ, xarray or netCDF."""

import arviz as az
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest

import pgm_bandits as pb
from tests.examples import T

# The site's name, and its variable's.
NAMES = {
    "action": "action",
    "node": "node",
    "chain": "chain_",
    "draw": "draw__",
    "draw_": "draw_",
    "shop/price": "shop.price",
    "a/b": "a.b_",
    "a.b": "a.b",
    "node_dim_0": "node_dim_0",
}


@pytest.fixture(scope="module")
def data():
    def model(action, context=None, reward=None):
        theta = pb.tree_normal("theta", T, scale=1.0)
        for number, name in enumerate(NAMES):
            numpyro.deterministic(name, np.full(2, number) + 0 * theta[0])
        numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)

    return pb.compile(model, actions=T).to_arviz()


def assert_whole(draws):
    for number, name in enumerate(NAMES.values()):
        assert draws.data_vars[name].shape[2:] == (2,)
        assert (draws.data_vars[name] == number).all()
    assert tuple(draws["expected_reward"].coords["action_"].values) == T.actions
    assert draws["theta_nodes"].coords["node_"].values[0] == "(root)"


def test_every_site_is_kept(data):
    assert_whole(data.posterior)


def test_every_site_survives_a_file(data, tmp_path):
    data.to_netcdf(str(tmp_path / "draws.nc"), engine="h5netcdf")
    assert_whole(az.from_netcdf(str(tmp_path / "draws.nc")).posterior)
