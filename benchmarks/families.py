"""Each reward family's fit over a Poisson one, and its round over a click round.

All are formulas on one tree, with learned scales. A fit is of 10 rows an action. Rounds are the
first of an agent's life, refits included.
"""

import numpy as np
import pandas as pd

import pgm_bandits as pb
from benchmarks.report import Report, Setup, cpu_seconds
from pgm_bandits.families.table import titled

OWN = {
    "counts": [],
    "clicks": [],
    "amounts": [],
    "negative_binomial": [3.0],
    "beta_binomial": [20.0],
    "gamma": [2.0],
    "log_normal": [0.8],
    "student_t": [4.0, 1.0],
    "ordered_logistic": [-1.5, -0.5, 0.5, 1.5],
    "probit": [],
    "zero_inflated_poisson": [0.3],
}


def _rewards(name: str, eta: np.ndarray, n: float, rng: np.random.Generator) -> np.ndarray:
    if name == "amounts":
        return _rewards("clicks", eta, 1.0, rng) * _rewards("gamma", 3 + eta / 2, 1.0, rng)
    shift = {"clicks": -3.0, "beta_binomial": -2.0, "probit": -1.6}.get(name, 0.0)
    return titled(name).draw(eta + shift, np.full(len(eta), n), np.array(OWN[name]), rng)


def _times(setup: Setup, name: str, height: int) -> tuple[float, float]:
    """Milliseconds for a fit, and microseconds for a round."""
    rng, sku = np.random.default_rng(0), np.arange(10**height)
    items = pd.DataFrame(
        {f"level{j}": sku // 10**j for j in range(height - 1, 0, -1)} | {"sku": sku}
    )
    truth = sum(rng.normal(0, 0.4, 10**height)[items[level]] for level in items)
    n, action = 20.0 if name == "beta_binomial" else 1.0, rng.choice(sku, 10 * len(sku))
    log = pd.DataFrame({"sku": action, "y": _rewards(name, truth[action], n, rng), "n": n})
    reward, trials = ("cbind(y, n - y)", n) if n > 1 else ("y", None)
    formula = f"{reward} ~ (1 | {'/'.join(items)})"
    prior = pb.from_formula(formula, log, action="sku", items=items, family=name)

    # Rewards are drawn beforehand, at 64 levels of the truth, so that drawing them is not timed.
    levels = np.linspace(truth.min(), truth.max(), 64)
    stock = _rewards(name, np.repeat(levels, setup.history), n, rng).reshape(64, -1).tolist()
    level = levels.searchsorted(truth).clip(max=63).tolist()

    def play(rounds: int) -> None:
        agent = pb.HierTS(prior, seed=0)
        for i in range(rounds):
            chosen = agent.select()
            agent.update(chosen, stock[level[chosen]][i], trials=trials)

    def fit() -> None:
        prior.condition_frame(log, action="sku", reward="y")

    play(30)  # loads the kernels
    fit_time = cpu_seconds(fit) if height > 3 else setup.time(fit) / 1e6
    return 1e3 * fit_time, 1e6 * cpu_seconds(lambda: play(setup.history)) / setup.history


def run(setup: Setup, report: Report) -> None:
    for height in (2,) if setup.quick else (3, 5):
        names = [*OWN][:4] if setup.quick else OWN
        times = {name: _times(setup, name, height) for name in names}
        rows = [
            [name, fit, fit / times["counts"][0], one, one / times["clicks"][1]]
            for name, (fit, one) in times.items()
        ]
        header = ["", "fit, ms", "over Poisson", "round, µs", "over clicks"]
        report.table(f"Families at 1e{height} actions", header, rows)
        for name, _, fit, _, one in rows[2:]:
            report.at_most(f"a fit of {name} over a Poisson one, 1e{height}", 10, fit)
            report.at_most(f"a round of {name} over a click round, 1e{height}", 3, one)
