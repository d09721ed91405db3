"""The general fallback: NUTS on all of the model's latent sites."""

import numpy as np

from pgm_bandits.arrays import Floats
from pgm_bandits.engines.chains import Nuts
from pgm_bandits.engines.draws import CHAINS, Draws, DrawsEngine, Earlier
from pgm_bandits.engines.latents import Centring
from pgm_bandits.rows import Rows
from pgm_bandits.structure import Structure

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
        chains = CHAINS if earlier is None else _ONLINE_CHAINS

        def run(start: Floats, centring: Centring, chains: int, count: int, **how: bool) -> Draws:
            with np.errstate(all="ignore"):  # the sampler skips starts that are not finite
                u = centring.apply(*self.batches.frames(start))
            seed, length = int(rng.integers(2**63)), -(-count // chains)
            found = self._nuts.run(
                (rows, centring), u, seed=seed, chains=chains, draws=length, **how
            )
            z = self.batches.frames(np.concatenate(found.draws), centring)[0]
            return Draws(z, found.diagnostics, found.stats, np.empty(0))

        if earlier is not None and earlier.effective >= _NEAR:
            draws = run(earlier.z, self._centring(earlier.z), chains, count, warm=True)
            if not draws.diagnostics.problems:
                return draws
        start = self.batches.forward(_CANDIDATES, rng) if earlier is None else earlier.z
        pilot = run(start, self._centring(start), 1, _PILOT_DRAWS, brief=True).z
        # A finished fit starts its chains far apart again, so that R-hat can see other modes.
        start = start if earlier is None else pilot
        return run(start, self._centring(pilot), chains, count, brief=earlier is not None)

    def _centring(self, z: Floats) -> Centring:
        """For each element, the degree of centring under which these draws vary least.

        The change of coordinates keeps volumes on average, so the narrowest marginals belong to
        the coordinates that are closest to independent.
        """
        z, loc, scale = self.batches.frames(z)
        degree = np.zeros(z.shape[1])
        with np.errstate(all="ignore"):
            unit = np.exp(np.log(scale).mean(axis=0))
            best = _CLEAR_GAIN * z.std(axis=0)
            for candidate in _DEGREES:
                spread = Centring(candidate, unit).apply(z, loc, scale).std(axis=0)
                degree[spread < best] = candidate
                best = np.fmin(best, spread)
        return Centring(degree, np.where(degree > 0, unit, 1.0))
