"""One site's unit or coding is noticed, and real differences between sites are not."""

import numpy as np
import pandas as pd
import pytest
from support import DATA

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def hospitals(factor=1.0, sizes=(60, 60, 60), wrong=1):
    """The first `wrong` sites multiply cholesterol by the factor."""
    rng, frames = np.random.default_rng(0), {}
    for number, size in enumerate(sizes):
        chol = rng.lognormal(np.log(220 + 10 * number), 0.15, size)
        smokes = (np.arange(size) % 8 == 0).astype(int)
        columns = {"chol": chol * (factor if number < wrong else 1), "smokes": smokes}
        frames[f"s{number}"] = pd.DataFrame(
            columns | {"y": rng.normal(size=size), "z": rng.normal(size=size)}
        )
    return frames


def run(frames, formula="y ~ chol + smokes", maps=None, **top):
    analyses = [{"name": "fit", "formula": formula}, {"name": "other", "formula": "y ~ z"}]
    plan = {
        "scheme": "masks",
        "analysis": [{"model": "linear", **keys} for keys in analyses],
        **top,
    }
    return veilfit.rehearse(frames, maps=maps).run(plan)


@pytest.mark.parametrize("factor", [1 / 38.67, 2.2, 10, 1000])
def test_a_wrong_unit_refuses_its_analysis_and_tells_only_its_own_steward(factor):
    fits = run(hospitals(factor))
    result = fits.to_dict()
    assert "'chol' at 1 site" in fits["fit"].refused and "s0" not in fits["fit"].refused
    assert all("every party" in total["what"] for total in fits["fit"].opened)
    assert result["harmonisation"] == {"y": 0, "chol": 1, "smokes": 0, "z": 0}
    (note,) = result["rehearsal"]["notes"]
    assert note.startswith("Site 's0': Column 'chol'") and fits["other"].n == 180


def test_several_sites_may_share_the_wrong_unit():
    assert "'chol' at 2 sites" in run(hospitals(1 / 38.67, [40] * 6, wrong=2))["fit"].refused


def test_a_column_behind_a_derived_one_or_a_criterion_is_compared():
    frames = hospitals(1 / 38.67, [60] * 4)
    assert "'chol'" in run(frames, "y ~ high", derive={"high": "chol > 240"})["fit"].refused
    fits = run(frames, "y ~ smokes", eligibility=[{"label": "Raised", "keep": "chol > 200"}])
    assert "'chol' at 1 site" in fits["other"].refused


def test_a_steward_can_confirm_the_column(tmp_path):
    (tmp_path / "map.toml").write_text("[columns]\nchol = { confirmed = true }")
    fits = run(hospitals(10), maps={"s0": tmp_path / "map.toml"})
    assert fits["fit"].n == 180 and not fits.warnings


def test_a_tiny_site_sets_nothing_off():
    assert not run(hospitals(0.3, [6, 60, 60, 60])).warnings


def test_swapped_codes_are_told_to_the_steward_and_counted():
    frames = hospitals()
    frames["s1"]["smokes"] = 1 - frames["s1"].smokes
    note, warning = run(frames).warnings
    assert "Site 's1'" in note and "swapped" in note and "'smokes' at 1 site" in warning


@pytest.mark.slow
@pytest.mark.parametrize(
    ("file", "site", "formula"),
    [
        ("lung", "inst", "Surv(time, status == 2) ~ age + sex + ph.karno + meal.cal + wt.loss"),
        ("flchain", "sample.yr", "Surv(futime, death) ~ age + sex + kappa + lambda + creatinine"),
        ("rotterdam", "era", "Surv(dtime, death) ~ age + meno + nodes + pgr + er + hormon + chemo"),
    ],
)
def test_real_differences_set_nothing_off(file, site, formula):
    study = veilfit.rehearse(DATA / f"{file}.csv", site, scheme="masks")
    result = study.run(
        {"scheme": "masks", "analysis": [{"name": "fit", "model": "cox", "formula": formula}]}
    ).to_dict()
    assert len(result["harmonisation"]) >= 7 and not any(result["harmonisation"].values())
