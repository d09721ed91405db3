"""What 500 rounds of NUTS cost.

The model is a 10 × 10 tree with Student-t edges. Our CPU time runs from `compile` to the last
`update`, with the default refits, and includes all compilation. A cold fit is NumPyro's
`MCMC(NUTS)` on the same model and the 500 rows played: one chain of 1,000 + 1,000 transitions,
compiled anew, as each call of `run` is. The fastest of three is used.
"""

import time

import jax
import numpy as np
from numpyro.infer import MCMC, NUTS

import pgm_bandits as pb
from validation.approximate.student_tree import draw_truth, model
from validation.report import Setup, judged, skipped


def play(rounds: int) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    truth, rows = draw_truth(rng), []
    agent = pb.HierTS(pb.compile(model, actions=100, method="nuts"), seed=0)
    for _ in range(rounds):
        action = agent.select()
        rows.append((action, rng.normal(truth[action])))
        agent.update(*rows[-1])
    action, reward = zip(*rows, strict=True)
    return np.array(action), np.array(reward)


def cold_fit_seconds(action, reward) -> float:
    start = time.process_time()
    mcmc = MCMC(NUTS(model), num_warmup=1000, num_samples=1000, progress_bar=False)
    mcmc.run(jax.random.PRNGKey(0), action=action, reward=reward)
    jax.block_until_ready(mcmc.get_samples())
    return time.process_time() - start


def run(setup: Setup):
    if setup.quick:
        yield skipped("500 rounds", "needs a full run")
        return
    start = time.process_time()
    rows = play(500)
    ours = time.process_time() - start
    cold = min(cold_fit_seconds(*rows) for _ in range(3))
    measured = f"{ours / cold:.1f} cold fits ({ours:.0f} s against {cold:.1f} s)"
    yield judged("500 rounds", measured, "< 10", ours < 10 * cold)
