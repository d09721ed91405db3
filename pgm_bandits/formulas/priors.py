"""A user's own priors for a formula, as plain data: by name, a law and its numbers."""

import difflib
import math
import re
from collections.abc import Collection, Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

_WRITTEN = re.compile(r"(normal|halfnormal)\((.*)\)", re.IGNORECASE)


class Prior(NamedTuple):
    """``Normal(mean, sd)``, ``HalfNormal(sd)``, or the ``Fixed`` value ``sd``."""

    law: str
    mean: float
    sd: float


def read(given: Any) -> dict[str, Prior]:
    """From numbers, NumPyro's distributions, or either as text."""
    if not isinstance(given, Mapping):
        raise ValueError('priors= takes a mapping, such as {"price": "Normal(0, 1)", "noise": 2}')
    return {str(name): _prior(name, value) for name, value in given.items()}


def _prior(name: Any, given: Any) -> Prior:
    law, numbers = type(given).__name__.lower(), list[Any]()
    if isinstance(given, str) and (match := _WRITTEN.fullmatch(given.strip())):
        law, numbers = match[1].lower(), match[2].split(",")
    elif isinstance(given, str | Real):
        law, numbers = "fixed", [given]
    elif law in ("normal", "halfnormal") and np.ndim(given.scale) == 0:
        numbers = [given.loc, given.scale] if law == "normal" else [given.scale]
    try:
        mean, sd = map(float, numbers if law == "normal" else [0.0, *numbers])
    except (ValueError, TypeError):
        mean = sd = math.nan
    if not (math.isfinite(mean) and 0 < sd < math.inf):
        raise ValueError(
            f"the prior of {name!r} is {given!r}. A coefficient takes Normal(mean, sd), and an sd "
            "takes HalfNormal(sd) or a number that fixes it, with each sd above 0"
        )
    return Prior({"normal": "Normal", "halfnormal": "HalfNormal"}.get(law, "Fixed"), mean, sd)


def by_site(
    given: Mapping[str, Any], coefficients: Collection[str], sds: Collection[str]
) -> dict[str, Prior]:
    """Under the model's own names, which may be written with spaces or without their ``b_``."""
    sites = {name.removeprefix("b_"): name for name in coefficients}
    sites = {x.replace(" ", ""): sites.get(x, x) for x in (*sites, *coefficients, *sds)}
    found = {}
    for name, numbers in given.items():
        if (site := sites.get(name.replace(" ", ""))) is None:
            near = difflib.get_close_matches(name, sites, n=1)
            hint = f"did you mean {near[0]!r}?" if near else f"it has {[*coefficients, *sds]}"
            raise ValueError(f"the formula has no {name!r} to give a prior; {hint}")
        found[site] = prior = Prior(*numbers)
        if (prior.law == "Normal") != (site in coefficients):
            law = "HalfNormal(sd) or a number" if site in sds else "Normal(mean, sd)"
            raise ValueError(f"the prior of {name!r} must be {law}")
    return found
