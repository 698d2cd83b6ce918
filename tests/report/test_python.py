"""summary, plot, predict and a notebook's view."""

import matplotlib
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from matplotlib.figure import Figure
from support import DATA, cohort

import veilfit
from veilfit.api.results import Fits


@pytest.fixture
def fits(frozen):
    return Fits(frozen)


def test_a_summary_and_predictions_equal_statsmodels():
    frames = cohort(rows=60)
    fit = veilfit.rehearse(frames, scheme="masks").logistic("event ~ x + z")
    pooled = smf.logit("event ~ x + z", pd.concat(frames.values())).fit(disp=False)
    summary = fit.summary().drop("Intercept")
    expected = np.exp(pd.concat([pooled.params, pooled.conf_int()], axis=1).drop("Intercept"))
    np.testing.assert_allclose(
        summary[["odds_ratio", "ratio_lower", "ratio_upper"]], expected, 1e-6
    )
    new = frames["s0"].head()
    np.testing.assert_allclose(fit.predict(new), pooled.predict(new), 1e-6)
    assert fit.predict({"x": 0, "z": 0}, "link").item() == pytest.approx(pooled.params["Intercept"])


def test_fedavg_predicts_through_its_coefficients(fits):
    beta = fits["fedavg"].summary()["estimate"]
    expected = 1 / (1 + np.exp(-beta["Intercept"] - 60 * beta["age"] - beta["sex[2]"]))
    assert fits["fedavg"].predict({"age": [60], "sex": [2]}).item() == pytest.approx(expected)


def test_a_row_with_an_empty_cell_has_no_prediction(fits):
    assert fits["linear"].predict({"age": None, "sex": 2}).isna().all()


def test_every_model_has_a_summary_and_a_view(fits):
    for name in set(fits) - {"refused"}:
        assert len(fits[name].summary()) and "<table" in fits[name]._repr_html_()
    ratios = {"cox": "hazard_ratio", "poisson": "rate_ratio", "lasso": "odds_ratio"}
    assert all(column in fits[name].summary() for name, column in ratios.items())
    assert not {"se", "p", "ratio_lower"} & {*fits["lasso"].summary(), *fits["fedavg"].summary()}
    assert not [column for column in fits["linear"].summary() if "ratio" in column]
    mean = fits["table1"].summary().loc[("age", "mean", ""), "all"]
    assert mean == fits["table1"].variables["age"]["groups"]["all"]["mean"]
    women = fits["km"].summary().query("curve == 'sex[2]'")
    assert women["survival"].tolist() == fits["km"].curves["sex[2]"]["survival"]


def test_a_summary_of_nothing_is_empty(frozen):
    for curve in frozen["analyses"]["km"]["curves"].values():
        curve |= {key: [] for key, value in curve.items() if isinstance(value, list)}
    frozen["analyses"]["custom"]["value"] = {}
    assert Fits(frozen)["km"].summary()["survival"].empty
    assert Fits(frozen)["custom"].summary().empty


def test_a_notebook_and_a_terminal_show_the_same_cells(fits):
    for view in (repr(fits["cox"]), fits["cox"]._repr_html_(), fits._repr_html_()):
        assert "Female" in view and "Reference" in view and "0.51 (0.36 to 0.74)" in view


def test_a_forest_plot_puts_each_ratio_on_the_given_axes(fits):
    axes = Figure().subplots()
    assert fits["cox"].plot(ax=axes) is axes
    summary = fits["cox"].summary()
    (squares,) = (line for line in axes.lines if line.get_marker() == "s")
    np.testing.assert_allclose(squares.get_xdata(), summary["hazard_ratio"])
    limits = [segment[:, 0] for segment in axes.collections[0].get_segments()]
    np.testing.assert_allclose(limits, summary[["ratio_lower", "ratio_upper"]])


def test_numbers_at_risk_are_those_still_followed_in_the_rows(fits):
    lung = pd.read_csv(DATA / "lung.csv").dropna(subset="inst")
    axes = fits["km"].plot(ax=Figure().subplots())
    checked, sex = 0, None
    for text in axes.texts:
        sex = {"Male": 1, "Female": 2}.get(text.get_text(), sex)
        if text.get_text().isdigit():
            assert int(text.get_text()) == ((lung.sex == sex) & (lung.time > text.xy[0])).sum()
            checked += 1
    assert checked >= 7


def test_plot_makes_its_own_figure_and_leaves_the_user_s_settings(fits):
    from matplotlib import pyplot

    pyplot.switch_backend("agg")
    before = dict(matplotlib.rcParams)
    for name, kind in (("lasso", "cv"), ("table1", None), ("fedavg", "roc")):
        axes = fits[name].plot(kind)
        assert axes.lines and axes.figure is pyplot.gcf()
        pyplot.close(axes.figure)
    assert dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda fits: fits["cox"].plot("roc"), "It has forest"),
        (lambda fits: fits["custom"].plot(), "nothing to plot"),
        (lambda fits: fits["km"].predict({}), "predicts nothing"),
        (lambda fits: fits["linear"].predict("rows.csv"), "DataFrame"),
        (lambda fits: fits["linear"].predict({"age": [1]}), "'sex'"),
        (lambda fits: fits["linear"].predict({"age": [1], "sex": [1, 2]}), "one length"),
        (lambda fits: fits["refused"].summary(), "min_cell"),
    ],
)
def test_what_a_fit_cannot_do_gets_a_message(fits, call, cause):
    with pytest.raises(veilfit.VeilfitError, match=cause):
        call(fits)
