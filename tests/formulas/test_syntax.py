import pytest
from hypothesis import given
from hypothesis import strategies as st

from pgm_bandits.formulas.syntax import parse


def spelled(terms):
    return " ".join(":".join(map(str, term)) or "1" for term in terms)


@pytest.mark.parametrize(
    ("right", "terms"),  # as R's terms() expands them
    [
        ("a*b", "1 a b a:b"),
        ("a*b*c - a:b:c", "1 a b c a:b a:c b:c"),
        ("(a + b + c)^2", "1 a b c a:b a:c b:c"),
        ("a/b/c", "1 a a:b a:b:c"),
        ("(a + b)/c", "1 a b a:b:c"),
        ("a/(b + c)", "1 a a:b a:c"),
        ("a:b + b:a + a:a", "1 a a:b"),
        ("0 + a", "a"),
        ("a - 1", "a"),
        ("-1 + a + 1", "1 a"),
        ("a*b - b:a", "1 a b"),
        ("a*b + (a*c - a)", "1 a b c a:b a:c"),
        ("d - (b - c)", "1 d"),
        ("a/(b - 1)", "a a:b"),
        ("a:(1 + b)", "1 a:b"),
        ("`unit price` + _id + user.age + log(x)", "1 unit price _id user.age log(x)"),
    ],
)
def test_fixed_terms_expand_as_in_r(right, terms):
    assert spelled(parse(f"y ~ {right}").fixed) == terms


@pytest.mark.parametrize(
    ("right", "groups"),
    [
        ("(1 | a/b/c)", ["1 | a", "1 | a:b", "1 | a:b:c"]),
        ("(x | a) + (1 | a:b)", ["1 x | a", "1 | a:b"]),
        ("(1 | a) + (0 + x | a)", ["1 | a", "x | a"]),
        ("(x*z - 1 || a)", ["x z x:z || a"]),
        ("(1 | factor(a) + b)", ["1 | a", "1 | b"]),
    ],
)
def test_groups_expand_as_in_lme4(right, groups):
    formula = parse(f"y ~ {right}")
    bars = {True: "|", False: "||"}
    found = [f"{spelled(terms)} {bars[one]} {':'.join(by)}" for terms, by, one in formula.groups]
    assert found == groups and formula.fixed == ((),) and "a" in formula.categories


def test_trials_are_named_as_in_glmer():
    assert parse("cbind(y, n - y) ~ 1").trials == "n"
    assert parse("cbind(y, misses) ~ 1").failures == "misses"
    counts = parse("y ~ x + offset(log(days))")
    assert (counts.family, counts.trials, counts.columns) == ("counts", "days", ["x"])


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("", "length 0"),
        (None, "a formula is a string"),
        ("a + b", "needs the reward's column"),
        ("y ~ a b", "'b' is out of place"),
        ("y ~ 1 | g", "goes in brackets"),
        ("y ~ (1 | g", r"Expect '\)'"),
        ("y ~ `a", "not closed"),
        ("y ~ x:(1 | g)", "can only be added"),
        ("y ~ (1 | g) + (x | g)", "varies by g twice"),
        ("y ~ (1 | log(g))", "a group has"),
        ("y ~ (0 | g)", "a group has"),
        ("y ~ 2 + x", "not allowed"),
        ("y ~ x^2", "write I"),
        ("y ~ 1/x", "one side of a '/' has no column"),
        ("y ~ a + x:1", "one side of a ':' has no column"),
        ("y ~ x - (z - (1 | g))", "can only be added"),
        ("y ~ y + x", "both sides"),
        ("y ~ 0", "no terms"),
        ("log(y) ~ x", "left of the ~"),
        ("y ~ offset(x)", "the only offset"),
        ("y ~ " + "*".join("abcdefghijklmnopqrstuvwx"), "more than 64 terms"),
        ("y ~ " + "(" * 2000 + "x" + ")" * 2000, "too deeply"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_a_bad_formula_is_explained(text, problem):
    with pytest.raises(ValueError, match=problem):
        parse(text)


@pytest.mark.parametrize("place", ["y ~ {}", "y ~ log({})", "y ~ (1 | {})", "y ~ {{{}}}", "{} ~ x"])
def test_a_formula_runs_no_code(place, tmp_path):
    with pytest.raises(ValueError, match="cannot read the formula"):
        parse(place.format(f"open('{tmp_path / 'made'}', 'w')"))
    assert not list(tmp_path.iterdir())


PIECES = [*"ab01()|+-*/:^,`'{}[]=~. ", "||", "log(", "offset(", "cbind(", "(1|a)", "True"]


@given(st.sampled_from(["y ~ ", ""]), st.lists(st.sampled_from(PIECES), max_size=9).map("".join))
def test_any_text_is_read_or_refused_with_a_value_error(start, rest):
    try:
        formula = parse(start + rest)
    except ValueError as error:
        assert str(error).startswith("cannot read the formula")
    else:
        assert all(column in rest for column in formula.columns)
