"""A clock on a Gaussian model, by a dense Kalman filter that shares no code with the package."""

import numpy as np

WANDER_LASTS = 20.0


def filtered(prior, settings, action, period, reward, noise: float, until: int):
    """The mean and covariance of the actions' values in period ``until``, and the log evidence.

    ``prior`` is the covariance of the lasting values. The state is those, each action's move, the
    level's slow part and its jump. No row may be later than ``until``.
    """
    (move, lasts, jump, wander), k = settings, len(prior)
    kept = np.r_[np.ones(k), np.full(k, np.exp(-1 / lasts)), np.exp(-1 / WANDER_LASTS), 0.0]
    variance = np.r_[np.zeros(k), np.full(k, move**2), wander**2, jump**2]
    reads = np.hstack([np.eye(k), np.eye(k), np.ones((k, 2))])
    mean, covariance, log_evidence = np.zeros(2 * k + 2), np.diag(variance), 0.0
    covariance[:k, :k] = prior
    for t in range(min(period, default=until), until + 1):
        mean = kept * mean
        covariance = np.outer(kept, kept) * covariance + np.diag(variance * (1 - kept**2))
        for row in np.flatnonzero(period == t):
            h = reads[action[row]]
            spread, miss = h @ covariance @ h + noise**2, reward[row] - h @ mean
            gain = covariance @ h / spread
            mean, covariance = mean + gain * miss, covariance - np.outer(gain, gain) * spread
            log_evidence -= (miss**2 / spread + np.log(2 * np.pi * spread)) / 2
    return reads @ mean, reads @ covariance @ reads.T, log_evidence
