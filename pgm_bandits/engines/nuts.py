"""The general fallback: NUTS on all of the model's latent sites."""

from functools import partial
from typing import Any

import numpy as np

from pgm_bandits.base.arrays import Floats
from pgm_bandits.base.progress import Advance, steps
from pgm_bandits.engines.sampling.chains import SHORTER, Nuts, transitions
from pgm_bandits.engines.sampling.draws import CHAINS, Draws, DrawsEngine, Earlier
from pgm_bandits.engines.sampling.latents import Centring
from pgm_bandits.evidence.rows import Rows
from pgm_bandits.modelling.structure import Structure

_CANDIDATES = 100  # prior draws among which a cold chain looks for its start
_PILOT_DRAWS = 200
_ONLINE_CHAINS = 2
_NEAR = 3.0  # earlier draws that are worth fewer than this say too little about the new posterior
_DEGREES = (0.25, 0.5, 0.75, 0.9, 1.0)
_CLEAR_GAIN = 0.95


class NutsEngine(DrawsEngine):
    """Non-centres the sites that data say little about, and centres those that they pin down."""

    name = "nuts"

    def __init__(self, structure: Structure, seed: int, draws: int | None = None) -> None:
        super().__init__(structure, seed, draws)
        program = self.program
        self._nuts = Nuts(lambda u, data: program.log_joint(u, *data))

    def infer(
        self, rows: Rows | None, count: int, rng: np.random.Generator, earlier: Earlier | None
    ) -> Draws:
        if earlier is None:
            return self._finished(rows, count, rng)
        length = count // _ONLINE_CHAINS
        with steps("NUTS", transitions(_ONLINE_CHAINS, length, warm=True), None, SHORTER) as report:
            run = partial(
                self._run, rows, rng=rng, chains=_ONLINE_CHAINS, count=count, report=report
            )
            if earlier.effective >= _NEAR:
                draws = run(earlier.z, self._centring(earlier.z), warm=True)
                if _has_mixed(draws):
                    return draws
        total = transitions(1, _PILOT_DRAWS) + transitions(_ONLINE_CHAINS, length)
        with steps("NUTS", total, None, SHORTER) as report:
            start = self._pilot(rows, earlier.z, rng, report)
            return run(start, self._centring(start), brief=True, report=report)

    def _finished(
        self, rows: Rows | None, count: int, rng: np.random.Generator, start: Floats | None = None
    ) -> Draws:
        """From these draws, or else from the prior's."""
        start = self.batches.forward(_CANDIDATES, rng) if start is None else start
        total = transitions(1, _PILOT_DRAWS) + transitions(CHAINS, count // CHAINS)
        with steps("NUTS", total, None, SHORTER) as report:
            # The chains start far apart, and not from the pilot, so that R-hat can see other modes.
            centring = self._centring(self._pilot(rows, start, rng, report))
            return self._run(rows, start, centring, rng, CHAINS, count, report=report)

    def _pilot(
        self, rows: Rows | None, start: Floats, rng: np.random.Generator, report: Advance
    ) -> Floats:
        """Rough draws from the posterior, from which to choose the centring."""
        run = partial(self._run, rows, rng=rng, chains=1, count=_PILOT_DRAWS, report=report)
        # Strong data can trap a non-centred chain before it shows which sites they pin down.
        for is_centred in (False, True, False):
            pilot = run(start, self._centring(start, is_centred), brief=True, max_depth=7)
            if _has_mixed(pilot):
                break
            start = pilot.z
        return pilot.z

    def _run(
        self,
        rows: Rows | None,
        start: Floats,
        centring: Centring,
        rng: np.random.Generator,
        chains: int,
        count: int,
        **options: Any,
    ) -> Draws:
        with np.errstate(all="ignore"):  # the sampler skips starts that are not finite
            u = centring.apply(*self.batches.frames(start))
        seed, length = int(rng.integers(2**63)), -(-count // chains)
        run = self._nuts.run((rows, centring), u, seed=seed, chains=chains, draws=length, **options)
        z = self.batches.frames(np.concatenate(run.draws), centring)[0]
        return Draws(z, run.diagnostics, run.stats, np.empty(0))

    def _centring(self, z: Floats, is_centred: bool = False) -> Centring:
        """For each element, the degree of centring under which these draws vary least.

        The change of coordinates keeps volumes on average, so the narrowest marginals belong to
        the coordinates that are closest to independent. ``is_centred`` asks for 1 throughout.
        """
        z, loc, scale = self.batches.frames(z)
        degree = np.full(z.shape[1], float(is_centred))
        with np.errstate(all="ignore"):
            unit = np.exp(np.log(scale).mean(axis=0))
            best = _CLEAR_GAIN * z.std(axis=0)
            for candidate in () if is_centred else _DEGREES:
                spread = Centring(candidate, unit).apply(z, loc, scale).std(axis=0)
                degree[spread < best] = candidate
                best = np.fmin(best, spread)
        return Centring(degree, np.where(degree > 0, unit, 1.0))


def _has_mixed(draws: Draws) -> bool:
    """Whether a brief run got about, if only slowly."""
    found = draws.diagnostics
    return not found.problems and found.figures["ess"] > min(8, len(draws.z) / 20)
