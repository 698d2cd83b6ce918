"""Formulas read as in R, and nothing in them runs."""

import contextlib
import random

import numpy as np
import pandas as pd
import pytest
from support import from_r

from veilfit.common.errors import PlanError
from veilfit.data.design import build_design
from veilfit.data.table import Table
from veilfit.plan.columns import Column
from veilfit.plan.formula import expand
from veilfit.plan.layout import Layout

R = from_r("formulas")
ROWS = Table("here", pd.DataFrame(R["rows"]))
LEVELS = {"f": Column(levels=["p", "q", "r"]), "g": Column(levels=["u", "v"])}


def layout(formula):
    return Layout(expand(formula, ("f", "g", "a", "b") if "~ ." in formula else None), LEVELS, {})


@pytest.mark.parametrize("formula", R["matrices"])
def test_the_matrix_is_rs(formula):
    assert build_design(layout(formula), ROWS).x == pytest.approx(np.array(R["matrices"][formula]))


def test_knots_may_be_a_vector():
    forms = "rcs(a, 1, 1.6, 3)", "rcs(a, c(1, 1.6, 3))", "rcs(parms = c(1, 1.6, 3), x = a)"
    first, *others = (build_design(layout(f"y ~ {form}"), ROWS).x for form in forms)
    assert first.shape[1] == 2 and all((other == first).all() for other in others)


def test_a_power_counts_each_term_once():
    assert len(expand(f"y ~ ({' + '.join(f'x{i}' for i in range(28))})^4").terms) == 24_157


def test_the_date_of_entry_is_no_follow_up_time():
    assert layout("Surv(y - a, b) ~ a").names == layout("Surv(a, a + y, b) ~ a").names == ["a"]


def test_terms_are_named_as_typed():
    names = layout("y ~ C(g) * `my col` + log(ph.ecog) + I(a > 0.2)").names
    assert names == ["g[v]", "my col", "log(ph.ecog)", "I(a > 0.2)", "g[v]:my col"]


@pytest.mark.parametrize("seed", range(5))
def test_arithmetic_binds_as_in_python(seed):
    rng = random.Random(seed)
    for _ in range(40):
        text = "a"
        for _ in range(rng.randint(1, 6)):
            text = rng.choice([text, f"({text})", f"-{text}"])
            text += rng.choice(["+b", "-a", "*b", "/a", "--2", "*a^2", "/2^-a"])
        expected = ROWS.frame.eval(text.replace("^", "**"), engine="python")
        found = build_design(layout(f"y ~ I({text})"), ROWS).x[:, 0]
        assert found == pytest.approx(expected.to_numpy()), text


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("y ~ I(__import__('os').getpid() * a)", "__import__"),
        ("y ~ system('ls')", "nothing in it is run"),
        ("y ~ a[0]", "backticks"),
        ("y ~ a^2", r"I\(a\^2\)"),
        ("Surv(y, b) ~ a + cluster(g)", 'cluster = "g"'),
        ("Surv(y, b) ~ a + a:log(y)", "follow-up time y"),
        ("Surv(y - a, b) ~ a + y", "follow-up time y - a"),
        ("Surv(y, evt = b) ~ a", "no argument named 'evt'"),
        ("Surv(y, b, type = 'left') ~ a", "type of censoring"),
        ("y ~ factor(a, levels = 2)", "under .columns."),
        ("y ~ a +", "ends where"),
        ("y ~ I(a = 1)", "=="),
        ("y ~ I(f == 'z')", "no level"),
        ("y ~ log(f)", "holds text"),
        ("y ~ rcs(a, 3)", "knots"),
        ("y ~ " + "(" * 5000 + "a" + ")" * 5000, "nests"),
        ("y ~ " + "*".join(f"x{i}" for i in range(40)), "at most 8"),
    ],
    ids=lambda text: text[:30],
)
def test_a_bad_formula_names_its_cause(formula, cause):
    with pytest.raises(PlanError, match=cause):
        layout(formula)


def test_random_text_gives_a_layout_or_a_plan_error():
    rng, parsed = random.Random(0), 0
    words = [*"abfg01.+-*:^(),!&`'", "==", "I(", "log(", "C(", "strata(", "offset(", "rcs(", "'p'"]
    for _ in range(20_000):
        with contextlib.suppress(PlanError):
            layout("y ~ " + " ".join(rng.choices(words, k=rng.randint(1, 7))))
            parsed += 1
    assert 500 < parsed < 10_000
