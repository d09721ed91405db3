"""Copying a study, with its lambdas and its posteriors, to this program's own worker processes.

What JAX has traced cannot be copied. A plain structure travels as arrays, so that its workers need
no JAX, and any other model is compiled again on arrival.
"""

import io
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import cloudpickle
import numpy as np

from pgm_bandits.agent.storage.structure import is_plain
from pgm_bandits.base.arrays import Floats
from pgm_bandits.posterior.binding import bind, build
from pgm_bandits.posterior.compiled import Compiled
from pgm_bandits.posterior.inference import Inference


def dumps(value: Any) -> bytes:
    with io.BytesIO() as file:
        _Pickler(file).dump(value)
        return file.getvalue()


@lru_cache(maxsize=4)
def loads(payload: bytes) -> Any:
    """Rebuild what `dumps` gave, once in each worker."""
    return cloudpickle.loads(payload)


class _Pickler(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Inference):
            return Inference, (value.compiled, value.evidence)
        if not isinstance(value, Compiled):
            return super().reducer_override(value)
        structure, latent = value.structure, value.structure.latent
        source = (
            structure.model,
            value.labels,
            value.hierarchy,
            structure.context,
            value.options,
        )
        if latent is None or not is_plain(value):
            return _recompiled, (source, value.fingerprint)
        if structure.model is not None:
            # Few agents ask for the model's sites, so the model stays packed until one does.
            packed = dumps(_Call(build, source))
            latent = replace(latent, site_values=partial(_sites, packed))
            structure = replace(structure, latent=latent, model=partial(_model, packed))
        return bind, (structure, value.labels, value.hierarchy, value.recipe, value.options)


class _Call:
    """Arrives as ``function(*arguments)``."""

    def __init__(self, function: Any, arguments: tuple) -> None:
        self.call = function, arguments

    def __reduce__(self) -> Any:
        return self.call


def _recompiled(source: tuple, fingerprint: Floats) -> Compiled:
    compiled = build(*source)
    ours = compiled.fingerprint
    if ours.shape != fingerprint.shape or not np.allclose(ours, fingerprint, 1e-9, equal_nan=True):
        raise ValueError(
            "a model reads variables that have changed since it was compiled, so worker processes "
            "cannot rebuild it; compile it again, or pass workers=1"
        )
    return compiled


def _sites(packed: bytes, *arguments: Floats) -> Any:
    return loads(packed).structure.latent.site_values(*arguments)


def _model(packed: bytes, **arguments: Any) -> Any:
    return loads(packed).structure.model(**arguments)
