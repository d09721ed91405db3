"""The table of families. The compiler, saved files and formulas find them here."""

from typing import Any

from pgm_bandits.families.amounts import Amounts
from pgm_bandits.families.beta_binomial import BetaBinomial
from pgm_bandits.families.binomial import Binomial
from pgm_bandits.families.family import Family
from pgm_bandits.families.gamma import Gamma
from pgm_bandits.families.log_normal import LogNormal
from pgm_bandits.families.negative_binomial import NegativeBinomial
from pgm_bandits.families.normal import Normal
from pgm_bandits.families.ordered_logistic import OrderedLogistic
from pgm_bandits.families.other import Other
from pgm_bandits.families.poisson import Poisson
from pgm_bandits.families.probit import Probit
from pgm_bandits.families.student_t import StudentT
from pgm_bandits.families.zero_inflated_poisson import ZeroInflatedPoisson

NORMAL, AMOUNTS, OTHER = Normal(), Amounts(), Other()

# A saved file's fingerprint holds its family's place here, so new ones go last.
FAMILIES: list[Family] = [
    NORMAL,
    Binomial(),
    Poisson(),
    Probit(),
    NegativeBinomial(),
    BetaBinomial(),
    ZeroInflatedPoisson(),
    Gamma(),
    LogNormal(),
    StudentT(),
    OrderedLogistic(),
    AMOUNTS,
]


def named(name: str) -> Family:
    """The family that a saved file names."""
    return {family.name: family for family in (*FAMILIES, OTHER)}[name]


def is_title(text: str) -> bool:
    """Whether `titled` knows it."""
    return any(text.lower().replace("-", "_") in family.titles for family in FAMILIES)


def titled(title: Any) -> Family:
    """The family that a formula's ``family=`` names, in our words or in R's."""
    wanted = str(title).lower().replace("-", "_")
    for family in FAMILIES:
        if wanted in family.titles:
            return family
    ours = ", ".join(repr(family.titles[0]) for family in FAMILIES if family.titles)
    raise ValueError(f"family must be one of {ours}, not {title!r}")
