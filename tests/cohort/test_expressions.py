"""Expressions mean what they mean in R, and a plan that cannot be computed says why."""

import numpy as np
import pandas as pd
import pytest
from support import DATA, cohort, from_r

import veilfit
from veilfit.data.cohort import with_what_follows

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
COLUMNS = {
    "g": {"levels": ["a", "b", "c"]},
    "h": {"levels": ["b", "c", "d"]},
    "d": {"type": "date"},
    "e": {"type": "date"},
}


def test_random_expressions_give_what_r_gives():
    reference = from_r("expressions")
    derive = {f"v{number}": text for number, text in enumerate(reference["values"])}
    rows = pd.DataFrame(reference["rows"])
    found = with_what_follows(rows, {"columns": COLUMNS, "derive": derive})
    assert len(derive) > 200
    for name, text in derive.items():
        ours = [None if pd.isna(value) else value for value in found[name]]
        assert ours == pytest.approx(reference["values"][text], abs=1e-11), text


@pytest.fixture(scope="module")
def flchain():
    return pd.read_csv(DATA / "flchain.csv").iloc[::8]


@pytest.mark.slow
def test_derived_columns_and_terms_equal_columns_that_were_made_beforehand(flchain):
    band = 'cut(age, c(-Inf, 60, 75, Inf), labels = c("young", "middle", "old"))'
    kidney = 'ifelse(is.na(creatinine), "untested", ifelse(creatinine > 1.1, "raised", "normal"))'
    made = flchain.assign(
        band=pd.cut(flchain.age, [0, 60, 75, 200], labels=["young", "middle", "old"]),
        kidney=np.select(
            [flchain.creatinine > 1.1, flchain.creatinine > 0], ["raised", "normal"], "untested"
        ),
        total=np.minimum(flchain.kappa + flchain["lambda"], 5),
    )
    formula, keys = "death ~ band + kidney + total", {"scheme": "masks"}
    plain = veilfit.rehearse(made, "sample.yr", **keys).logistic(formula)
    derive = {"band": band, "kidney": kidney, "both": "kappa + lambda", "total": "pmin(both, 5)"}
    study = veilfit.rehearse(flchain, "sample.yr", **keys)
    derived = study.logistic(formula, derive=derive)
    inline = study.logistic(f"death ~ {band} + {kidney} + pmin(kappa + lambda, 5)")
    assert list(derived.coefficients) == list(plain.coefficients)
    for fit in derived, inline:
        np.testing.assert_allclose(fit.summary().estimate, plain.summary().estimate)
        np.testing.assert_allclose(fit.predict(flchain), plain.predict(made))


def test_a_derived_truth_is_a_category_in_table_1_and_takes_labels():
    columns = {"high": {"label": "Raised x", "labels": {"0": "No", "1": "Yes"}}}
    study = veilfit.rehearse(
        cohort(),
        scheme="masks",
        derive={"high": "x > 0", "sign": "floor(plogis(z) * 2)"},
        columns=columns,
    )
    table = repr(study.table1("sign ~ high"))
    assert "Raised x" in table and "Yes" in table and "Median" not in table


@pytest.mark.parametrize(
    ("keys", "said"),
    [
        ({"derive": {"a": "b + 1", "b": "x"}}, "a: b is used before it is made"),
        ({"derive": {"x": "x / 12"}}, "Give it a new name"),
        ({"derive": {"W": "x"}}, "Site 's0': the plan derives 'W', which would hide"),
        ({"derive": {"a": "system('ls')"}}, r"\[derive\], a: the expression calls system"),
        ({"derive": {"a": "x +"}}, "the expression ends where"),
        ({"derive": {"a": "x > 0 && z > 0"}}, "Write & once"),
        ({"derive": {"a": "nothing + 1"}}, "there is no column 'nothing'"),
        ({"derive": {"a": "cut(x, 3)"}}, "needs its breaks"),
        ({"derive": {"a": 'cut(x, c(0, 1, 2), labels = c("a"))'}}, "makes 2 bands"),
        ({"derive": {"a": 'ifelse(x > 0, "a", 1)'}}, "mixes number and text"),
        ({"derive": {"a": "x == NA"}}, "Use is.na"),
        ({"derive": {"a": 'x - as.Date("2020-01-01")'}}, "takes a date from a number"),
        ({"derive": {"a": 'as.Date("31/12/2020")'}}, "Write the year first"),
        ({"derive": {"a": "year(x)"}}, "needs a date"),
        ({"derive": {"a": "x" + " + x" * 3000}}, "at most 10000 characters"),
        (
            {
                "derive": {"a": 'ifelse(x > 0, "up", "down")'},
                "columns": {"a": {"levels": ["up", "flat"]}},
            },
            "can give 'down'",
        ),
        ({"subset": "x + 1"}, "subset of analysis 'fit': x . 1 is no condition"),
        ({"subset": "w"}, "row 0: the condition w is"),
        ({"subset": "x > 9"}, "No site has a row that meets subset = 'x > 9'"),
        ({"eligibility": [{"keep": "x > 0"}]}, "In eligibility 1, the key 'label' is missing"),
        ({"eligibility": {"label": "A", "keep": "x > 0"}}, "in double brackets"),
        ({"eligibility": [{"label": "Tall", "keep": "x > 9"}]}, "Nobody is left after .* 'Tall'"),
    ],
)
def test_a_plan_that_cannot_be_computed_names_its_key(keys, said):
    with pytest.raises(veilfit.VeilfitError, match=said):
        veilfit.rehearse(cohort(), scheme="masks").linear("z ~ x", **keys)
