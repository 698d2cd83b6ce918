"""How a fit came about: the lasso's path, ADMM's iterations and FedAvg's rounds."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from veilfit.report.figures import style
from veilfit.report.figures.style import GREY, INK, Chart
from veilfit.report.subject import Entry, Subject

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_PATHS = 8


def solver_charts(subject: Subject) -> Iterator[Chart]:
    entry = subject.entry
    if cv := entry.get("cv"):
        caption = (
            f"Error in {cv['folds']}-fold cross-validation, with one standard error. "
            "The dotted line marks the chosen penalty."
        )
        yield Chart("cv", caption, partial(_draw_cv, cv))
    if cv and entry.get("path"):
        caption = "The lasso path. The dotted line marks the chosen penalty."
        yield Chart("path", caption, partial(_draw_path, subject))
    admm = entry.get("admm") or {}
    if admm.get("paths"):
        caption = "The largest coefficients at each ADMM iteration."
        yield Chart("admm-paths", caption, partial(draw_admm_paths, subject))
    if admm.get("primal"):
        caption = "ADMM's residuals: how far the sites disagree, and how far the consensus moves."
        yield Chart("admm-residuals", caption, partial(_draw_residuals, admm))


def training_charts(subject: Subject) -> Iterator[Chart]:
    entry = subject.entry
    for key, title in (("auc", "Area under the ROC curve"), ("loss", "Loss")):
        if rounds := [row for row in entry.get("history", ()) if row.get(key) is not None]:
            noise = ", with one SD of its noise" * (rounds[0].get(f"{key}_noise") is not None)
            caption = f"{title} by round of training{noise}."
            yield Chart(f"history-{key}", caption, partial(_draw_history, rounds, key, title))
    if entry.get("roc"):
        caption = "ROC curve on the held-out rows of all sites."
        yield Chart("roc", caption, partial(_draw_roc, entry), (3.4, 3.4), (2.8, 2.8))


def _penalty_axis(cv: Entry, axes: "Axes", y: str) -> None:
    axes.axvline(cv["chosen"], color=INK, linestyle=":", linewidth=1)
    axes.set_xscale("log")
    style.log_axis(axes, "x")
    style.frame(axes, "Penalty (l1)", y)


def _draw_cv(cv: Entry, axes: "Axes") -> None:
    import numpy as np

    error, se = np.array([cv["error"], cv["se"]], float)
    colour = style.series(0)["color"]
    axes.errorbar(cv["l1"], error, se, fmt="o", ms=3.5, color=colour, ecolor=GREY, elinewidth=0.8)
    _penalty_axis(cv, axes, "Cross-validation error")
    # As glmnet has it: the terms that are not zero, along the top.
    every = -(-len(cv["l1"]) // (5 if style.is_narrow(axes) else 10))
    for l1, terms in list(zip(cv["l1"], cv["nonzero"], strict=True))[::every]:
        axes.text(l1, 1.02, str(terms), ha="center", transform=axes.get_xaxis_transform())
    axes.set_title("Terms that are not zero", fontsize=style.FONT_SIZE, y=1, pad=20)


def _draw_paths(
    subject: Subject, x: Sequence[float], paths: Mapping[str, list[float]], at: int, axes: "Axes"
) -> None:
    """The legend names the largest terms at the point `at`, which is the fitted model's."""
    ranked = sorted(paths, key=lambda term: -abs(paths[term][at] or 0))
    named = [term for term in ranked[:_NAMED_PATHS] if paths[term][at]]
    if others := [paths[term] for term in ranked[len(named) :] if any(paths[term])]:
        axes.plot(x, list(zip(*others, strict=True)), color="#c4c4c4", linewidth=0.6)
    handles = [axes.plot(x, paths[term], **style.series(i))[0] for i, term in enumerate(named)]
    axes.axhline(0, color=GREY, linewidth=0.6)
    if named:
        style.legend(axes, handles, list(map(subject.labels.term, named)))


def _draw_path(subject: Subject, axes: "Axes") -> None:
    cv = subject.entry["cv"]
    _draw_paths(subject, cv["l1"], subject.entry["path"], cv["l1"].index(cv["chosen"]), axes)
    _penalty_axis(cv, axes, "Standardised coefficient")


def draw_admm_paths(subject: Subject, axes: "Axes") -> None:
    paths = {term: [0, *path] for term, path in subject.entry["admm"]["paths"].items()}
    _draw_paths(subject, range(max(map(len, paths.values()))), paths, -1, axes)
    _count_along(axes)
    style.frame(axes, "ADMM iteration", "Standardised coefficient")


def _draw_residuals(admm: Entry, axes: "Axes") -> None:
    handles = []
    for index, key in enumerate(("primal", "dual")):
        # A logarithmic axis has no zero.
        values = [value or float("nan") for value in admm[key]]
        handles += axes.plot(range(1, len(values) + 1), values, **style.series(index))
    if any(admm["primal"] + admm["dual"]):
        axes.set_yscale("log")
        style.log_axis(axes, "y")
    _count_along(axes)
    style.frame(axes, "ADMM iteration", "Residual")
    style.legend(axes, handles, ["Primal", "Dual"])


def _draw_history(rounds: list[Entry], key: str, title: str, axes: "Axes") -> None:
    x, y = [row["round"] for row in rounds], [row[key] for row in rounds]
    noise = [row.get(f"{key}_noise") or 0 for row in rounds]
    axes.plot(x, y, marker="o" if len(x) <= 40 else "", markersize=3, **style.series(0))
    if any(noise):
        axes.errorbar(x, y, noise, fmt="none", ecolor=GREY, elinewidth=0.8)
    _count_along(axes)
    style.frame(axes, "Round", title)


def _count_along(axes: "Axes") -> None:
    axes.locator_params(axis="x", integer=True, min_n_ticks=1)


def _draw_roc(entry: Entry, axes: "Axes") -> None:
    roc = entry["roc"]
    axes.plot([0, 1], [0, 1], color=GREY, linewidth=0.8, linestyle=(0, (3, 2)))
    axes.plot(roc["false_positive_rate"], roc["true_positive_rate"], **style.series(0))
    axes.set(xlim=(-0.01, 1.01), ylim=(-0.01, 1.01))
    if entry.get("auc") is not None:
        axes.text(0.97, 0.04, f"AUC {entry['auc']:.3f}", ha="right", transform=axes.transAxes)
    style.frame(axes, "False positive rate", "True positive rate")
