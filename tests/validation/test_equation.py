"""The report's equation, run in R, gives what a loaded result predicts."""

import json
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from parties.every_model import site_frames

import veilfit
from veilfit.analyses import view_of
from veilfit.report.outline import analysis_section

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
SURVIVAL = "Surv(time, event) ~ "
SHARED = {"baseline": "shared", "grid": {"step": 5, "end": 20}}
AT_TEN = {"type": "survival", "times": [10]}
BY_SEX = "ifelse(sex == 'F', survival[[1]](10), survival[[2]](10))"
# The model, its formula and keys; what R is asked for, and what predict is.
CASES = {
    "spline": ("logistic", "event ~ rcs(x, -1, 0, 0.5, 1) * sex + I(z > 0)", {}, "risk", {}),
    "derived": ("linear", "y ~ band + `odd name` + I(x + z):arm", {}, "mean", {}),
    "lasso": ("logistic", "event ~ x + z + w + arm", {"l1": 15, "screen": 3}, "risk", {}),
    "offset": ("poisson", "count ~ x + C(weight) + offset(log(time))", {}, "mean", {}),
    "cox": ("cox", SURVIVAL + "x + arm", {}, "relative_hazard", {"type": "risk"}),
    "shared": ("cox", SURVIVAL + "y + arm", SHARED, "survival(10)", AT_TEN),
    "strata": ("cox", SURVIVAL + "y + strata(sex)", SHARED, BY_SEX, AT_TEN),
    "cut": ("linear", "y ~ cut(x, c(-Inf, 0, 1, Inf)) + large", {}, "mean", {}),
    "weibull": ("parametric", SURVIVAL + "x + arm", {}, "survival(10)", AT_TEN),
    "flexible": ("parametric", SURVIVAL + "x + sex", {"df": 3}, "survival(10)", AT_TEN),
    "ordinal": ("ordinal", "arm ~ x + y", {}, "at_most(1)", {}),
    "multinomial": ("multinomial", "arm ~ y + sex", {}, "chance[, 1]", {}),
}
DERIVE = {
    "large": "cut(1000 * z, c(-Inf, 1000, Inf))",
    "twice": "2 * x",
    "band": 'cut(twice, c(-Inf, -1, 1, Inf), labels = c("low", "middle", "high"))',
}


@pytest.fixture(scope="module")
def rows():
    rows = pd.concat(site_frames(150), names=["site"]).reset_index("site").reset_index(drop=True)
    return rows.assign(**{"odd name": rows.w})


def fitted(rows, model, formula, **keys):
    study = veilfit.rehearse(rows, "site", scheme="masks")
    analysis = {"name": "fit", "model": model, "formula": formula, **keys}
    derive = {"derive": DERIVE} if "band" in formula or "large" in formula else {}
    columns = {"arm": {"levels": ["control", "low", "high"]}}
    return study.run(
        {"scheme": "masks", "columns": columns, "analysis": [analysis], **derive}
    ).to_dict()


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("Rscript"), reason="needs R")
@pytest.mark.parametrize("name", CASES)
def test_r_computes_from_the_equation_what_a_loaded_result_predicts(rows, name, tmp_path):
    model, formula, keys, wanted, how = CASES[name]
    (tmp_path / "result.json").write_text(
        json.dumps(result := fitted(rows, model, formula, **keys))
    )
    (tmp_path / "fit.txt").write_text(view_of(result, "fit").equation())
    rows.to_csv(tmp_path / "rows.csv", index=False)
    script = (
        'rows <- list2env(read.csv("rows.csv", check.names = FALSE)); sys.source("fit.txt", rows); '
        f"cat(format(with(rows, {wanted}), digits = 12))"
    )
    printed = subprocess.check_output(["Rscript", "-e", script], cwd=tmp_path, text=True)
    predicted = veilfit.load(tmp_path / "result.json")["fit"].predict(rows, **how)
    first = predicted.to_numpy().reshape(len(rows), -1)[:, 0]
    assert np.array(printed.split(), float) == pytest.approx(first, rel=1e-6)


def test_the_report_has_the_equation_unless_it_lacks_a_coefficient(rows):
    result = fitted(rows, "logistic", "event ~ x + sex")
    section = analysis_section(view_of(result, "fit"))
    beta = [term["estimate"] for term in result["analyses"]["fit"]["coefficients"].values()]
    assert section.equation.splitlines()[:2] == [
        f"lp <- {beta[0]:.9g} +",
        f"  {beta[1]:.9g} * x {'+' if beta[2] > 0 else '-'}",
    ]
    assert section.attachments["txt"].endswith(b'* (sex == "M")\nrisk <- plogis(lp)\n')
    by_site = fitted(rows, "logistic", "event ~ x", intercepts="site")
    separated = fitted(rows, "logistic", "event ~ x + I(event == 1 & z > 1)")
    assert view_of(by_site, "fit").equation() is view_of(separated, "fit").equation() is None
