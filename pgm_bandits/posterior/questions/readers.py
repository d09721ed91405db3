"""Which reader a fit gets."""

from pgm_bandits.posterior.inference import Inference
from pgm_bandits.posterior.questions.gaussians import GaussianReader
from pgm_bandits.posterior.questions.protocol import Reader


def reader_of(inference: Inference) -> Reader:
    if not inference.compiled.engine.runs_model:
        return GaussianReader(inference)
    from pgm_bandits.posterior.questions.samples import SampleReader  # which imports JAX

    return SampleReader(inference)
