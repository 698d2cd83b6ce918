"""How a fit came about: the lasso's path and ADMM's iterations."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from veilfit.analyses.regression.result import AdmmTrace, CrossValidation, RegressionResult
from veilfit.display import style
from veilfit.display.style import GREY, INK, Chart
from veilfit.display.view import View

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_NAMED_PATHS = 8


def solver_charts(view: View[Any], result: RegressionResult) -> Iterator[Chart]:
    if cv := result.cv:
        caption = (
            f"Error in {cv.folds}-fold cross-validation, with one standard error. "
            "The dotted line marks the chosen penalty."
        )
        yield Chart("cv", caption, partial(_draw_cv, cv))
    if cv and result.path:
        caption = "The lasso path. The dotted line marks the chosen penalty."
        yield Chart("path", caption, partial(_draw_path, view))
    admm = result.admm or AdmmTrace()
    if admm.paths:
        caption = "The largest coefficients at each ADMM iteration."
        yield Chart("admm-paths", caption, partial(draw_admm_paths, view))
    if admm.primal:
        caption = "ADMM's residuals: how far the sites disagree, and how far the consensus moves."
        yield Chart("admm-residuals", caption, partial(_draw_residuals, admm))


def _penalty_axis(cv: CrossValidation, axes: "Axes", y: str) -> None:
    axes.axvline(cv.chosen, color=INK, linestyle=":", linewidth=1)
    axes.set_xscale("log")
    style.log_axis(axes, "x")
    style.frame(axes, "Penalty (l1)", y)


def _draw_cv(cv: CrossValidation, axes: "Axes") -> None:
    import numpy as np

    error, se = np.array([cv.error, cv.se], float)
    colour = style.series(0)["color"]
    axes.errorbar(cv.l1, error, se, fmt="o", ms=3.5, color=colour, ecolor=GREY, elinewidth=0.8)
    _penalty_axis(cv, axes, "Cross-validation error")
    # As glmnet has it: the terms that are not zero, along the top.
    every = -(-len(cv.l1) // (5 if style.is_narrow(axes) else 10))
    for l1, terms in list(zip(cv.l1, cv.nonzero, strict=True))[::every]:
        axes.text(l1, 1.02, str(terms), ha="center", transform=axes.get_xaxis_transform())
    axes.set_title("Terms that are not zero", fontsize=style.FONT_SIZE, y=1, pad=20)


def _draw_paths(
    view: View[Any], x: Sequence[float], paths: Mapping[str, list[Any]], at: int, axes: "Axes"
) -> None:
    """The legend names the largest terms at the point `at`, which is the fitted model's."""
    ranked = sorted(paths, key=lambda term: -abs(paths[term][at] or 0))
    named = [term for term in ranked[:_NAMED_PATHS] if paths[term][at]]
    if others := [paths[term] for term in ranked[len(named) :] if any(paths[term])]:
        axes.plot(x, list(zip(*others, strict=True)), color="#c4c4c4", linewidth=0.6)
    handles = [axes.plot(x, paths[term], **style.series(i))[0] for i, term in enumerate(named)]
    axes.axhline(0, color=GREY, linewidth=0.6)
    if named:
        style.legend(axes, handles, list(map(view.labels.term, named)))


def _draw_path(view: View[Any], axes: "Axes") -> None:
    cv = view.result.cv
    _draw_paths(view, cv.l1, view.result.path, cv.l1.index(cv.chosen), axes)
    _penalty_axis(cv, axes, "Standardised coefficient")


def draw_admm_paths(view: View[Any], axes: "Axes") -> None:
    paths = {term: [0, *path] for term, path in view.result.admm.paths.items()}
    _draw_paths(view, range(max(map(len, paths.values()))), paths, -1, axes)
    style.count_along(axes)
    style.frame(axes, "ADMM iteration", "Standardised coefficient")


def _draw_residuals(admm: AdmmTrace, axes: "Axes") -> None:
    handles = []
    for index, key in enumerate(("primal", "dual")):
        # A logarithmic axis has no zero.
        values = [value or float("nan") for value in getattr(admm, key)]
        handles += axes.plot(range(1, len(values) + 1), values, **style.series(index))
    if any(admm.primal + admm.dual):
        axes.set_yscale("log")
        style.log_axis(axes, "y")
    style.count_along(axes)
    style.frame(axes, "ADMM iteration", "Residual")
    style.legend(axes, handles, ["Primal", "Dual"])
