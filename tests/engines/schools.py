"""Eight schools, a funnel whose posterior is known by quadrature."""

import numpy as np
import numpyro
import numpyro.distributions as dist
from scipy import stats

K = 8
ORDER = np.arange(K)  # a NumPy array that the model closes over
EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
WEAK = np.array([15.0, 10, 16, 11, 9, 11, 10, 18]) ** -2


def schools(action, reward):
    mu = numpyro.sample("mu", dist.Normal(0.0, 5.0))
    tau = numpyro.sample("tau", dist.HalfCauchy(5.0))
    theta = numpyro.sample("theta", dist.Normal(mu, tau).expand([K]))[ORDER]
    numpyro.sample("reward", dist.Normal(theta[action], 1.0), obs=reward)


def schools_scale(mean, weight):
    """A grid of tau, and the posterior's mass at each point."""
    tau = np.exp(np.linspace(-9, 7, 800))
    totals = (25 + np.diag(t**2 + 1 / weight) for t in tau)
    log_mass = np.array([stats.multivariate_normal.logpdf(mean, cov=total) for total in totals])
    return tau, np.exp(log_mass - log_mass.max()) * tau / (25 + tau**2)


def schools_by_quadrature(mean, weight):
    """The posterior means and sds of theta."""
    (tau, mass), first, second = schools_scale(mean, weight), [], []
    for t in tau:
        prior = 25 + t**2 * np.eye(K)
        gain = prior @ np.linalg.inv(prior + np.diag(1 / weight))
        first.append(gain @ mean)
        second.append(first[-1] ** 2 + np.diag(gain) / weight)
    first, second = (np.average(m, axis=0, weights=mass) for m in (first, second))
    return first, np.sqrt(second - first**2)
