"""Stochastic variational inference, on request.

No Gaussian guide holds the funnel that a learned scale makes with the values below it, and the
ELBO does not show what is missed. So the default guide is checked by its importance weights, and
where it fails, its draws only start the Markov chains that give the answer.
"""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.errors import FitError
from pgm_bandits.base.float64 import float64
from pgm_bandits.base.progress import steps
from pgm_bandits.engines.nuts import NutsEngine
from pgm_bandits.engines.protocol import Diagnostics
from pgm_bandits.engines.sampling.batches import over_draws
from pgm_bandits.engines.sampling.draws import Draws, Earlier
from pgm_bandits.engines.sampling.guides import Guide, NumPyroGuide
from pgm_bandits.engines.sampling.low_rank import LowRankGuide
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.structure import Structure

_PACES = (1.0, 0.3, 0.1, 0.03)  # each is kept until the ELBO stops rising
_ONLINE_PACES = (1.0, 0.2)
_MAX_ROUNDS = 100
_USUAL_ROUNDS = 2.5  # at each pace
_FLAT = 0.02  # nats per round
_SHORTER = "A model that is Gaussian given its scales, on its own engine, would make it short."
_CHECKED = 400  # draws
_MOST_ERROR = 0.4  # the sd of the log weights, at which the guide is 0.08 nats from the posterior
_USES_CHAINS = np.zeros(1)  # the memory of a fit whose guide failed, so that refits skip the guide


class SviEngine(NutsEngine):
    """Fits a guide, and starts each refit from the parameters of the last."""

    name = "svi"

    def __init__(
        self,
        structure: Structure,
        seed: int,
        draws: int | None = None,
        guide: Callable[..., Any] | None = None,
    ) -> None:
        super().__init__(structure, seed, draws)
        self._guide: Guide = (
            LowRankGuide(self.batches) if guide is None else NumPyroGuide(self.program, guide)
        )
        self._improve = jax.jit(self._guide.improve)
        self._draw = over_draws(self._guide.draw)
        if isinstance(self._guide, LowRankGuide):
            self._log_weight = over_draws(self._guide.log_weight)

    def infer(
        self, rows: Rows | None, count: int, rng: np.random.Generator, earlier: Earlier | None
    ) -> Draws:
        if not isinstance(self._guide, LowRankGuide):
            return self._from_guide(rows, count, rng, earlier)
        start, figures = None, {}
        has_failed = earlier is not None and earlier.memory.size == _USES_CHAINS.size
        if self._guide.can_hold_the_model and not has_failed:
            draws = self._from_guide(rows, count, rng, earlier)
            seeds = rng.integers(2**63, size=_CHECKED)
            with np.errstate(invalid="ignore"):
                error = self.batches.map(self._log_weight, seeds, (draws.memory, rows)).std()
            start, figures = draws.z, {"guide_error": float(error)}
            if error <= _MOST_ERROR:
                return draws._replace(diagnostics=Diagnostics(draws.diagnostics.figures | figures))
        if earlier is None:
            draws = self._finished(rows, count, rng, start)
        else:
            draws = super().infer(rows, count, rng, earlier)
        found = Diagnostics(draws.diagnostics.figures | figures, draws.diagnostics.problems)
        return draws._replace(diagnostics=found, memory=_USES_CHAINS)

    def describe(self, found: Diagnostics) -> str:
        is_checked = isinstance(self._guide, LowRankGuide)
        return "NUTS takes over where the guide fails its check" * is_checked

    def _from_guide(
        self, rows: Rows | None, count: int, rng: np.random.Generator, earlier: Earlier | None
    ) -> Draws:
        # The prior has no parameters, and a saved agent may have been loaded with another guide.
        if earlier is not None and earlier.memory.size == self._guide.n_parameters:
            start = earlier.memory
        else:
            start = self._guide.start(rng)
        paces = _PACES if earlier is None else _ONLINE_PACES
        parameters, figures, problems = self._optimise(start, rows, paces, rng)

        def more(n: int, rng: np.random.Generator) -> Floats:
            return self.batches.map(self._draw, rng.integers(2**63, size=max(n, 2)), parameters)[:n]

        z = more(count, rng)
        if (z == z[0]).all() and count > 1:
            problems.append(
                "Every draw from the guide is the same, so the agent will not explore. "
                "Use a guide with some spread, such as the default."
            )
        return Draws(
            z, Diagnostics({"draws": count, **figures}, tuple(problems)), {}, parameters, more
        )

    def _optimise(
        self,
        parameters: Floats,
        rows: Rows | None,
        paces: tuple[float, ...],
        rng: np.random.Generator,
    ) -> tuple[Floats, dict[str, float], list[str]]:
        stage, rounds, before, is_first = 0, 0, np.empty(0), True
        usual = int(_USUAL_ROUNDS * len(paces) * self._guide.steps)
        with float64(), steps("SVI", usual, None, _SHORTER) as report:
            rows = jax.device_put(rows)
            while stage < len(paces) and rounds < _MAX_ROUNDS:
                found = self._improve(parameters, rows, rng.integers(2**63), paces[stage])
                parameters, elbos = map(np.array, found)
                report(len(elbos))
                rounds += 1
                skipped = float(np.mean(~np.isfinite(elbos)))
                if skipped > 0.9:
                    raise FitError(
                        "The ELBO is not finite: the guide puts mass where the model or the "
                        'rewards allow none. Check the supports, or use method="nuts".'
                    )
                elbos = elbos[np.isfinite(elbos)]
                # Against the last round if it had this pace, and else half against half.
                old, new = np.array_split(elbos, 2) if is_first else (before, elbos)
                gain, error = _rise(old, new)
                is_first = gain < max(_FLAT, error)
                stage, before = stage + is_first, elbos
        problems = []
        if stage < len(paces):
            problems.append(
                f"The ELBO was still rising after {rounds * self._guide.steps} steps. "
                'Use method="nuts", or priors that are closer to the scale of the rewards.'
            )
        if skipped > 0.1:
            problems.append(
                f"The ELBO was not finite in {skipped:.0%} of the last steps, so the fit is "
                'biased. Check the supports, or use method="nuts".'
            )
        figures = {"elbo": float(elbos.mean()), "elbo_gain": gain}
        return parameters, {**figures, "steps": rounds * self._guide.steps}, problems


def _rise(old: Floats, new: Floats) -> tuple[float, float]:
    """The change in the ELBO and its standard error, neither swayed by a steep start."""
    noise = np.median(np.abs(np.diff(new)))  # about the sd of one estimate
    return float(np.median(new) - np.median(old)), float(2 * noise / np.sqrt(len(new)))
