import copy
import json

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from support import DATA, from_r
from trial import trial

import veilfit
from veilfit.analyses import build_models, parse_plan
from veilfit.analyses.impute import draws, posterior
from veilfit.analyses.impute.survival import cumulative_hazard
from veilfit.analyses.imputed import rubin
from veilfit.api.stage import Stage
from veilfit.common import codec
from veilfit.common.errors import VeilfitError
from veilfit.data.sites import site_tables
from veilfit.display.result import Estimate
from veilfit.protocol.site import Site, SiteState, prepare
from veilfit.sums.rounds import run_in_clear

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

R = from_r("imputation")
WHOLE = trial(rows=300).assign(
    arm=lambda rows: np.array(["a", "b", "c"])[np.random.default_rng(1).integers(3, size=300)],
    size=lambda rows: np.exp(rows.x / 2 + rows.z / 9),
)


def holed(rows=WHOLE, **every):
    """Each named column misses a value in every so many rows."""
    return rows.assign(**{name: rows[name].mask(rows.index % n == 0) for name, n in every.items()})


def plan_of(listed, *fits, filled=None, **top):
    source = {"name": "filled", "model": "impute", "formula": f"~ {listed}"}
    source |= {"imputations": 3, "iterations": 2} | (filled or {})
    named = [
        {"name": f"fit{place or ''}", "model": model, "formula": formula, "imputed_by": "filled"}
        | dict(*keys)
        for place, (model, formula, *keys) in enumerate(fits)
    ]
    return {"scheme": "masks", "analysis": [source, *named], **top}


def run(rows, *arguments, **keys):
    return veilfit.rehearse(rows, "site").run(plan_of(*arguments, **keys))


def staged(rows, *arguments, **keys):
    sites = site_tables(rows, "site")
    return Stage(sites.complete(parse_plan(plan_of(*arguments, **keys))), sites.tables), sites


def column(fit, key):
    return np.array([term[key] for term in fit.coefficients.values()])


def test_rubins_rules_equal_mice():
    given = R["rules"]
    estimates, covariances = np.array(given["estimates"]), np.array(given["covariances"])
    errors = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    for term in range(4):
        pairs = zip(estimates[:, term], errors[:, term], strict=True)
        each = [Estimate(b, se, b - 2 * se, b + 2 * se) for b, se in pairs]
        found = rubin.pooled_estimate(each, given["complete_df"])
        for key, values in given["pooled"].items():
            assert getattr(found, key) == pytest.approx(values[term]), key
    test = rubin.pooled_wald(estimates[:, 2:], covariances[:, 2:, 2:], given["complete_df"])
    f, df, p = given["d1"]
    assert (test.chisq / 2, test.df_residual, test.p) == pytest.approx((f, round(df), p))
    test, (f, df) = rubin.pooled_chi_squared(np.array(given["statistics"]), 2), given["d2"]
    assert (test.chisq / 2, test.p) == pytest.approx((f, stats.f.sf(f, 2, df)))


@pytest.mark.slow
def test_a_cox_model_on_every_kind_of_column_agrees_with_mice():
    rows = pd.read_csv(DATA / "flchain.csv")
    rows = rows[(rows.futime > 0) & (rows.index % 5 == 4)].head(1500)
    place = np.arange(1, len(rows) + 1)
    band = pd.cut(rows["lambda"], [0, 1.3, 1.8, np.inf], labels=["a", "b", "c"])
    rows = rows.assign(
        site=place % 3,
        sex=rows.sex.mask(place % 7 < 2),
        k=np.log(rows.kappa).mask((rows.death == 1) & (place % 2 == 0) | (place % 11 == 0)),
        band=band.mask(place % 5 < 1 + (rows.age > 65)),
    )
    terms, outcome = "age + sex + k + band", "Surv(futime, death)"
    keys = {"imputations": 60, "iterations": 10}
    fit = run(rows, f"{terms} + {outcome}", ("cox", f"{outcome} ~ {terms}"), filled=keys)["fit"]
    gaps = (column(fit, "estimate") - R["cox"]["estimate"]) / R["cox"]["se"]
    assert np.abs(gaps).max() < 0.5
    assert column(fit, "se") == pytest.approx(R["cox"]["se"], rel=0.22)


def test_the_pooled_fit_is_that_of_the_sites_own_completed_rows():
    """With a derived column and a joint test, against statsmodels on the values at the sites."""
    import statsmodels.formula.api as smf

    rows = holed(x=4, arm=5)
    fit = "linear", "y ~ square + arm + x"
    stage, sites = staged(rows, "y + x + arm", fit, derive={"square": "x^2"})
    found, source, fits = stage.run()["analyses"]["fit"], stage.study.models[0], []
    for number in range(3):
        frames = []
        for site, table in zip(stage.sites, sites.tables, strict=True):
            own, kept = site.rows[0].rows, site.state.analyses[0].kept
            frames.append(frame := table.frame.iloc[own.positions].copy())
            for name in ("x", "arm"):
                drawn = kept[f"values {source.names.index(name)}"][number]
                values = drawn if name == "x" else np.array(["a", "b", "c"])[drawn.astype(int)]
                frame.loc[frame[name].isna(), name] = values
        fits.append(smf.ols("y ~ arm + I(x**2) + x", pd.concat(frames)).fit())
    estimates = np.array([own.params for own in fits])
    covariances = np.array([own.cov_params() for own in fits])
    order = [0, 3, 1, 2, 4]
    total = covariances.mean(axis=0) + 4 / 3 * np.cov(estimates.T)
    got = [term["estimate"] for term in found["coefficients"].values()]
    assert got == pytest.approx(estimates.mean(axis=0)[order])
    assert np.array(found["covariance"]) == pytest.approx(total[np.ix_(order, order)])
    joint = rubin.pooled_wald(estimates[:, 1:3], covariances[:, 1:3, 1:3], 295)
    assert found["term_tests"]["arm"]["wald"]["chisq"] == pytest.approx(joint.chisq)
    assert found["n"] == 300 and found["checked"] and "loglik" not in found


def test_without_a_missing_value_the_fit_is_the_plain_one():
    fits = run(WHOLE, "event + x + z", ("logistic", "event ~ x + z"))
    plain = veilfit.rehearse(WHOLE, "site", scheme="masks").logistic("event ~ x + z")
    for key in ("estimate", "se"):
        assert column(fits["fit"], key) == pytest.approx(column(plain, key))


def test_posteriors_equal_linear_algebra_and_skip_an_alias():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 5))
    x[:, 2] = x[:, 0] - x[:, 1]
    found = posterior.of_number((x.T @ x)[None], np.arange(4), 4, 40)
    slopes, (squares,), *_ = np.linalg.lstsq(kept := x[:, [0, 1, 3]], x[:, 4])
    assert found.estimate[0] == pytest.approx(np.insert(slopes, 2, 0))
    assert found.residuals.ravel() == pytest.approx([squares, 37])
    covariance = (found.root[0] @ found.root[0].T)[np.ix_([0, 1, 3], [0, 1, 3])]
    assert covariance == pytest.approx(np.linalg.inv(kept.T @ kept))


@pytest.mark.parametrize("mean", [-60.0, 0.3, 0.8, 45.0])
def test_bounded_draws_are_a_truncated_normals(mean):
    drawn = draws.truncated_normal(np.full(2000, mean), 2.0, (0, 1), draws.uniforms(b"", 1, 2000))
    law = stats.truncnorm(-mean / 2, (1 - mean) / 2, mean, 2)
    assert stats.kstest(drawn, law.cdf).pvalue > 0.001


def test_the_cumulative_hazard_by_hand():
    stop, event = np.array([1.0, 2, 2, 3]), np.array([True, True, False, True])
    assert cumulative_hazard(stop, event) == pytest.approx([1 / 4, 7 / 12, 7 / 12, 19 / 12])
    late = cumulative_hazard(stop, event, np.array([0.0, 0, 1, 2]))
    assert late == pytest.approx([1 / 2, 1, 1 / 2, 1])


def test_draws_do_not_depend_on_the_order_of_rows():
    # Many rows agree in every column of the imputation, and differ in z.
    rows, results = holed(WHOLE.round({"x": 0}), x=4, b=5), []
    for own in rows, rows.sample(frac=1, random_state=0):
        sites = site_tables(own, "site")
        plan = plan_of("event + x + b", ("logistic", "event ~ x + b + z"))
        source, model = build_models(sites.complete(parse_plan(plan)))
        tables = sorted(sites.tables, key=lambda table: table.site)
        prepared = {"filled": list(map(source.prepare, tables))}
        results.append(run_in_clear(model, list(map(model.prepare, tables)), prepared))
    first, second = (np.array(result["covariance"]) for result in results)
    assert first == pytest.approx(second, rel=1e-9)
    assert "lack z" in " ".join(results[0]["warnings"])


def test_a_site_that_restarts_draws_the_same_and_another_study_does_not():
    arguments = holed(x=4, b=5), "y + x + b", ("linear", "y ~ x + b")
    stage, sites = staged(*arguments)
    site, receive, twins = stage.sites[0], stage.sites[0].receive, []

    def receive_twice(data):
        stored = codec.decode(codec.encode(site.state), SiteState)
        rows = prepare(stage.study, sites.tables[0])
        twin = Site(stage.study, copy.copy(site.signer.identity), rows, stored)
        twin.receive(data)
        reply = receive(data)
        twins.append(codec.encode(twin.state.analyses) == codec.encode(site.state.analyses))
        return reply

    site.receive = receive_twice
    first, second = stage.run(), staged(*arguments)[0].run()
    assert len(twins) > 10 and all(twins)
    assert first["analyses"]["fit"]["coefficients"] != second["analyses"]["fit"]["coefficients"]


def test_each_iteration_takes_one_round_for_each_incomplete_column():
    rows = holed(x=4, b=5, arm=7)
    few, more = (run(rows, "y + x + b + arm", filled={"iterations": n}).rounds for n in (1, 3))
    assert more - few == 2 * 3


def test_draws_keep_to_bounds():
    rows = holed(WHOLE.assign(x=WHOLE.x.clip(-1, 1)), x=3)
    stage, _ = staged(rows, "y + x", columns={"x": {"bounds": [-1, 1]}})
    stage.run()
    drawn = np.concatenate([site.state.analyses[0].kept["values 1"] for site in stage.sites], 1)
    assert drawn.shape == (3, 100) and 0.9 < np.abs(drawn).max() < 1


@pytest.mark.parametrize(
    ("of_x", "of_z", "left", "missing"),
    [
        (range(3), range(100, 150), 297, [0, 50]),
        (range(50), range(52), 298, [50, 50]),
        # These two miss x alone, though many more miss z alone.
        (range(50), range(2, 80), 298, [48, 78]),
        (range(50), range(25, 75), 300, [50, 50]),
    ],
)
def test_a_gap_that_a_few_people_share_is_left_out(of_x, of_z, left, missing):
    rows = WHOLE.assign(
        x=WHOLE.x.mask(WHOLE.index.isin(of_x)), z=WHOLE.z.mask(WHOLE.index.isin(of_z))
    )
    fits = run(rows, "y + x + z", ("linear", "y ~ x + z"))
    assert (fits["filled"].n, fits["fit"].n, fits["fit"].left_out) == (left, left, 300 - left)
    assert [fits["filled"].columns[name]["missing"] for name in "xz"] == missing
    assert ("leaves out" in " ".join(fits["filled"].warnings)) == (left < 300)


def test_a_subset_with_a_few_imputed_rows_leaves_them_out():
    gaps = [*WHOLE.index[WHOLE.b == 1][:2], *WHOLE.index[WHOLE.b == 0][:40]]
    rows = WHOLE.assign(x=WHOLE.x.mask(WHOLE.index.isin(gaps)))
    fit = run(rows, "y + x + b", ("linear", "y ~ x", {"subset": "b == 1"}))["fit"]
    assert fit.n == WHOLE.b.sum() - 2


def test_an_analysis_keeps_to_the_subset_of_its_imputation():
    fits = run(holed(x=4), "y + x", ("linear", "y ~ x"), filled={"subset": "b == 1"})
    assert fits["fit"].n == WHOLE.b.sum()


def test_a_column_that_a_site_lacks_is_imputed_from_the_others(tmp_path):
    frames = {f"s{site}": WHOLE[WHOLE.index % 4 == site] for site in range(4)}
    frames["s3"] = frames["s3"].drop(columns=["x", "arm"])
    plan = plan_of("y + x + arm", ("linear", "y ~ x + arm"))
    with pytest.raises(VeilfitError, match="absent"):
        veilfit.rehearse(frames).run(plan)
    (path := tmp_path / "map.toml").write_text("[columns]\nx.absent = true\narm.absent = true")
    fits = veilfit.rehearse(frames, maps={"s3": path}).run(plan)
    assert fits["fit"].n == 300 and fits["filled"].columns["x"]["sites"] == 3
    del frames["s0"]
    fits = veilfit.rehearse(frames, maps={"s3": path}).run(plan)
    assert "2 of the sites have recorded x" in fits["fit"].refused
    with pytest.raises(VeilfitError, match="has such a column"):
        veilfit.rehearse(frames, maps=path).run(plan)


SURVIVAL = "Surv(time, event) ~ x + b"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "formula", "keys"),
    [
        ("linear", "y ~ x + b", {"exposure": "b", "subgroups": ["arm"]}),
        ("linear", "y ~ x + b", {"weights": "w", "cluster": "person"}),
        ("linear", "y ~ x + b", {"solver": "admm"}),
        ("logistic", "event ~ x + b", {"exposure": "b", "intercepts": "site"}),
        ("logistic", "event ~ x + b", {"firth": True}),
        ("logistic", "b ~ x + y", {}),
        ("poisson", "count ~ rcs(x, -1, 0, 1) + b", {}),
        ("linear", "y ~ x + b + (1 | team)", {}),
        ("logistic", "event ~ x + b + (1 | team)", {}),
        ("negbin", "count ~ x + b", {}),
        ("gamma", "time ~ x + b", {}),
        ("ordinal", "arm ~ x + b", {}),
        ("multinomial", "arm ~ x + b", {}),
        ("cox", SURVIVAL + " + strata(arm)", {}),
        ("cox", SURVIVAL, {"baseline": "shared", "grid": {"step": 5, "end": 20}}),
        ("parametric", SURVIVAL, {"df": 2}),
        ("finegray", "Surv(time, cause) ~ x + b", {"cause": 1}),
    ],
)
def test_every_regression_is_pooled_near_its_fit_on_whole_rows(model, formula, keys, tmp_path):
    whole = WHOLE.assign(cause=WHOLE.event * (1 + (WHOLE.w > 2)), person=WHOLE.index // 2)
    whole = whole.assign(team=WHOLE.index // 10, y=WHOLE.y + WHOLE.index // 10 % 3)
    columns = {"arm": {"levels": ["a", "b", "c"]}}
    listed = f"y + x + b + count + arm + {formula.partition('~')[0]}"
    fits = run(holed(whole, x=9, b=10), listed, (model, formula, keys), columns=columns)
    study = veilfit.rehearse(whole, "site", scheme="masks", columns=columns)
    fit, plain = fits["fit"], getattr(study, model)(formula, **keys)
    gaps = (column(fit, "estimate") - column(plain, "estimate")) / column(plain, "se")
    assert 0 < np.abs(gaps).max() < 2 and 0 < column(fit, "fmi").min() < 1
    name = list(fit.coefficients)[-1]
    assert fit.contrast({name: 1})["lower"] == pytest.approx(fit.coefficients[name]["lower"])
    assert fit.tests["wald"]["p"] < 1 and fit.tests["likelihood_ratio"] is None
    (path := tmp_path / "result.json").write_text(json.dumps(fits.to_dict()))
    assert "pooled over 3 imputations" in " ".join(repr(veilfit.load(path)).split())
    assert "Rubin" in " ".join(fit._view.methods())


LINEAR = "linear", "y ~ x"
BOUNDED = {"columns": {"size": {"bounds": [0.01, 100]}}}


@pytest.mark.parametrize(
    ("listed", "fit", "top", "said"),
    [
        ("x + z", LINEAR, {}, "lacks the outcome y"),
        ("x + event", ("cox", "Surv(time, event) ~ x"), {}, r"Add \+ Surv\(time, event\)"),
        ("x + y", (*LINEAR, {"l1": 1.0}), {}, "cannot go with l1"),
        ("x + y", (*LINEAR, {"imputed_by": "fit"}), {}, "circle"),
        ("x + y", (*LINEAR, {"imputed_by": "other"}), {}, "no analysis has that name"),
        ("x + y", (*LINEAR, {"epsilon": 1.0}), {}, "epsilon cannot cover"),
        ("log(size) + y", LINEAR, {}, "is no column"),
        ("x * y", LINEAR, {}, "no interaction"),
        ("y", LINEAR, {}, "at least two"),
    ],
)
def test_plans_that_are_refused(listed, fit, top, said):
    with pytest.raises(VeilfitError, match=said):
        run(holed(x=4), listed, fit, **top)


@pytest.mark.parametrize(
    ("fit", "top", "said"),
    [
        (("linear", "y ~ log(size)"), {}, "lower bound above 0"),
        (("linear", "y ~ root"), {"derive": {"root": "sqrt(size)"}}, "sqrt(size) without a value"),
        (("linear", "y ~ band"), {"derive": {"band": "cut(size, c(0, 2, 99))"}}, "bounds"),
        (("gamma", "size ~ y"), {}, "start above 0"),
        (("linear", "y ~ w", {"subset": "size > 1"}), {}, "subset depends on size"),
        (("linear", "y ~ log(size)"), BOUNDED, None),
        (("linear", "y ~ size + log(w)", {"subset": "w > 1"}), {}, None),
    ],
)
def test_what_depends_on_a_column_being_imputed(fit, top, said):
    found = run(holed(size=4), "y + size + w", fit, **top)["fit"].to_dict()
    assert said in found["refused"] if said else found["pooled_imputations"] == 3


def test_a_model_that_separates_is_refused_with_what_builds_on_it():
    rows = holed(WHOLE.assign(high=(WHOLE.z > 5) * 1.0), high=4)
    fits = run(rows, "y + z + high", ("linear", "y ~ high"))
    assert "model of high separates" in fits["filled"].refused
    assert "'filled', which was refused" in fits["fit"].refused


def test_levels_that_nobody_has_and_constant_columns_are_harmless():
    rows = holed(WHOLE.assign(same=2.5, only="u"), arm=4, same=5, only=7)
    columns = {"arm": {"levels": ["none", "a", "b", "c", "d"]}, "only": {"levels": ["u", "v"]}}
    fits = run(rows, "y + arm + same + only", ("linear", "y ~ arm"), columns=columns)
    assert np.array(fits["filled"].columns["same"]["trace"]["mean"]) == pytest.approx(2.5)
    assert not np.any(fits["filled"].columns["only"]["trace"]["mean"])
    assert fits["fit"].coefficients["arm[d]"]["estimate"] is None


TWINS = WHOLE.assign(twin=WHOLE.x + np.random.default_rng(2).normal(size=300) / 20)


def test_like_columns_that_are_missing_together_keep_their_spread():
    found = run(holed(TWINS, x=2, twin=2), "z + x + twin")["filled"]
    assert np.mean(found.columns["x"]["trace"]["sd"]) == pytest.approx(WHOLE.x.std(), rel=0.3)


@pytest.mark.slow
def test_chains_that_have_not_mixed_are_named():
    # The first sweep draws x without twin, which decides where it is missing.
    rows = holed(TWINS.assign(x=TWINS.x.mask(TWINS.twin > -0.5)), twin=10)
    slow = run(rows, "z + x + twin", filled={"imputations": 30, "iterations": 4})["filled"]
    assert "still drifting" in " ".join(slow.warnings)
    assert slow.plot().get_xlabel() == "Iteration"
