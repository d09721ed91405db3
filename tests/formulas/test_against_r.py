"""Random formulas against R 4.2's own answers, which `scripts/make_r_terms.R` wrote."""

import itertools
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from pgm_bandits.formulas import settings
from pgm_bandits.formulas.effects import Effects
from pgm_bandits.formulas.syntax import parse

ANSWERS = [
    line.split("\t") for line in Path(__file__).with_name("r_terms.tsv").read_text().splitlines()
]
VALUES = {"x": [1.0, 4.0], "z": [2.0, 3.0], "f": "ab", "h": "ab", "on": [False, True]}
DATA = pd.DataFrame(itertools.product(*VALUES.values()), columns=list(VALUES)).assign(sku="s", y=2)
R_COLUMNS = {"1": np.ones(len(DATA)), "x": DATA["x"], "z": DATA["z"]} | {
    name + str(level).upper() * (name == "on") + str(level) * (name != "on"): DATA[name] == level
    for name in ("f", "h", "on")
    for level in VALUES[name]
}
# Where R would drop a square or a whole product without a word, and where there is no model.
REFUSALS = "write I|has no column|a group has terms|the limit is 23"


def outcomes(check):
    """Run ``check`` on each answer of R's, and count those that it did not refuse."""
    counts = Counter()
    for text, terms, columns in ANSWERS:
        try:
            check(text, terms.split(), columns.split())
            counts["same"] += 1
        except ValueError as error:
            assert any(reason in str(error) for reason in REFUSALS.split("|")), text
    return counts["same"] / len(ANSWERS)


def effects_of(right):
    return Effects(settings.read(f"y ~ {right}", DATA, "sku", None, "gaussian"))


def values_of(column):
    """What a coefficient multiplies, in each row."""
    numbers = [DATA[variable.column] - centre for variable, centre in column.numbers]
    indicators = [DATA[name] == VALUES[name][code] for name, code in column.indicators]
    return np.prod([np.ones(len(DATA)), *numbers, *indicators], axis=0)


def r_values(columns):
    return [
        np.prod([R_COLUMNS[x] for x in name.split(":")], axis=0, dtype=float) for name in columns
    ]


def rank(columns):
    return np.linalg.matrix_rank(columns) if columns else 0


def test_the_terms_are_rs_in_rs_order():
    def check(text, terms, _):
        found = parse(f"y ~ {text} + (1 | g)").fixed
        assert [set(map(str, term)) or {"1"} for term in found] == [
            set(term.split(":")) for term in terms
        ], text

    assert outcomes(check) > 0.7


def test_a_group_has_the_columns_of_rs_model_matrix():
    def check(text, _, columns):
        found = [values_of(each.columns[0]) for each in effects_of(f"({text} || sku)").varying]
        assert sorted(map(tuple, found)) == sorted(map(tuple, r_values(columns))), text

    assert outcomes(check) > 0.5


def test_centring_leaves_a_correlated_group_the_span_of_rs_columns():
    def check(text, _, columns):
        (group,) = effects_of(f"({text} | sku)").varying
        ours, theirs = [*map(values_of, group.columns)], r_values(columns)
        assert len(ours) == len(theirs), text
        assert rank(ours) == rank(theirs) == rank(ours + theirs), text

    assert outcomes(check) > 0.4


def test_fixed_effects_span_every_level_of_each_of_rs_terms():
    """R's own columns can span less: ``x:z + x:f`` leaves the first level without a slope."""

    def levels(name):
        return [each for each in R_COLUMNS if each.startswith(name)]

    def check(text, terms, _):
        ours = []
        for column, (_, _, fields, _), _ in effects_of(f"{text} + (1 | sku)").fixed:
            cells = itertools.product(*map(levels, fields))
            ours += [values_of(column) * r_values([":".join(["1", *cell])])[0] for cell in cells]
        cells = (itertools.product(*map(levels, term.split(":"))) for term in terms)
        theirs = r_values(map(":".join, itertools.chain(*cells)))
        assert rank(ours) == rank(theirs) == rank(ours + theirs), text

    assert outcomes(check) > 0.5


@pytest.mark.parametrize(
    ("right", "names"),
    [
        ("x:on", ["1", "x:on[False]", "x:on[True]"]),
        ("x * on", ["1", "x", "on", "x:on"]),
        ("0 + (0 + on | sku)", ["on[False]", "on[True]"]),
        ("0 + (0 + f + h | sku)", ["f[a]", "f[b]", "h[b]"]),
    ],
)
def test_columns_are_named_by_their_levels(right, names):
    effects = effects_of(right)
    columns = [each.column for each in effects.fixed] or effects.varying[0].columns
    assert [column.name for column in columns] == names
