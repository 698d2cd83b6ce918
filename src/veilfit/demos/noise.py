"""What noise costs: homomorphepy's published noisy ADMM, and the default private fit beside it."""

import math
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from rich.console import Group

from veilfit.analyses import build_models, view_of
from veilfit.api.rehearsal import perform, single_analysis_plan
from veilfit.common.arrays import Floats
from veilfit.data.sites import site_tables
from veilfit.display import style
from veilfit.display.style import Chart
from veilfit.display.table import TextTable
from veilfit.plan.budget import DEFAULT_DELTA
from veilfit.plan.schema import Plan
from veilfit.privacy import noise
from veilfit.privacy.accounting import epsilon_for
from veilfit.report.files import save_chart
from veilfit.report.terminal import analysis_view, table_view, text
from veilfit.sums.rounds import run_in_clear

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SIZES = {"a": 500, "b": 1000, "c": 1500}
COHORT, SURROGATE = (20260412, (-0.5, 0.4, -0.3, 0.6)), (20260413, (0, 0.5, 0.5, 0.5))
RHOS, TOLERANCE, MOST_ITERATIONS = (10, 20, 50, 100, 500), 1e-3, 60
SIGMAS, EPSILONS = (0, 1e-4, 1e-3, 0.01, 0.1, 1), (0.25, 0.5, 1, 2, 4, 16)
L2, ROW_NORM, RUNS = 1, 5, 9
COLUMNS = {"age": {"bounds": [-4, 4]}, "bmi": {"bounds": [-4, 4]}, "sex": {"values": [0, 1]}}

# Each site's rows, the constant first, and its outcomes.
Cohort = list[tuple[Floats, Floats]]


def simulate(seed: int, beta: tuple[float, ...]) -> Cohort:
    rng, sites = np.random.default_rng(seed), []
    for n in SIZES.values():
        age, bmi, sex = rng.normal(size=n), rng.normal(size=n), rng.binomial(1, 0.5, n)
        x = np.column_stack([np.ones(n), age, bmi, sex])
        sites.append((x, (rng.uniform(size=n) < 1 / (1 + np.exp(-x @ beta))).astype(np.float64)))
    return sites


def _ridge_step(x: Floats, y: Floats, l2: float, rho: float, anchor: Floats) -> Floats:
    """Minimises the logistic loss + l2/2 |beta|^2 + rho/2 |beta - anchor|^2, by Newton's method."""
    beta, length = anchor, math.inf
    while length > 1e-7:
        chance = (1 + np.tanh(x @ beta / 2)) / 2
        slope = (chance - y) @ x + l2 * beta + rho * (beta - anchor)
        curvature = x.T * (chance * (1 - chance)) @ x + (l2 + rho) * np.eye(len(beta))
        step = np.linalg.solve(curvature, slope)
        length = float(np.linalg.norm(step))
        # Far from the minimum, a whole step overshoots.
        beta = beta - step / (1 + length)
    return beta


def pooled_fit(sites: Cohort, l2: float) -> Floats:
    x, y = map(np.concatenate, zip(*sites, strict=True))
    return _ridge_step(x, y, l2, 0, np.zeros(x.shape[1]))


def admm(sites: Cohort, rho: float, sigma: float = 0) -> Iterator[tuple[Floats, float]]:
    """The published algorithm, in the clear: each consensus, and the larger of its residuals."""
    z, u = np.zeros(4), np.zeros((len(sites), 4))
    while True:
        pairs = zip(sites, z - u, strict=True)
        x = np.array([_ridge_step(*site, L2 / len(sites), rho, anchor) for site, anchor in pairs])
        unit = noise.discrete_gaussian(noise.MOST_SD, u.size).reshape(u.shape) / noise.MOST_SD
        last, z = z, (x + u + sigma * math.sqrt(len(sites)) * unit).mean(axis=0)
        u += x - z
        primal = math.sqrt(((x - z) ** 2).sum(axis=1).mean())
        yield z, max(primal, rho * float(np.linalg.norm(z - last)))


def sweep() -> list[dict[str, Any]]:
    sites, found = simulate(*SURROGATE), []
    for rho in RHOS:
        steps = enumerate(islice(admm(sites, rho), MOST_ITERATIONS), 1)
        done = next((step for step, (_, residual) in steps if residual < TOLERANCE), None)
        found.append({"rho": rho, "iterations": done or MOST_ITERATIONS, "converged": bool(done)})
    return found


def epsilons(sigma: float, rho: float, iterations: int) -> dict[str, float | None]:
    """The placeholder's sensitivity is 1 in each round; the true one is sqrt(k) C / (N rho)."""
    sites, names = len(SIZES), ("placeholder_epsilon", "epsilon_no_collusion", "epsilon")
    if not sigma:
        return dict.fromkeys(names)
    assumed = iterations / (2 * sigma**2)
    true = assumed * (iterations + 1) / 2 * (ROW_NORM / (sites * rho)) ** 2
    placeholder = assumed + 2 * math.sqrt(assumed * math.log(1 / DEFAULT_DELTA))
    proved = (epsilon_for(true * sites / (sites - c), DEFAULT_DELTA) for c in (0, 1))
    return dict(zip(names, (placeholder, *proved), strict=True))


def _plan(epsilon: float) -> Plan:
    keys = {"name": "private", "formula": "y ~ age + bmi + sex", "epsilon": epsilon}
    return single_analysis_plan(
        "logistic", keys | {"title": "The price of noise", "columns": COLUMNS}
    )


def _median_error(fits: list[Any], exact: Floats) -> float | None:
    """None if most fits withhold a coefficient, which counts as an infinite error."""
    error = float(np.median(np.abs(np.array(fits) - exact).max(axis=1)))
    return error if math.isfinite(error) else None


def run() -> dict[str, Any]:
    swept = sweep()
    best = min(swept, key=lambda tried: (not tried["converged"], tried["iterations"]))
    rho, iterations = best["rho"], best["iterations"]
    cohort, levels, default = simulate(*COHORT), [], []
    for sigma in SIGMAS:
        paths = (admm(cohort, rho, sigma) for _ in range(RUNS if sigma else 1))
        fits = [next(islice(path, iterations - 1, None))[0] for path in paths]
        error = _median_error(fits, pooled_fit(cohort, L2))
        levels.append({"sigma": sigma, "error": error, **epsilons(sigma, rho, iterations)})
    frames = [pd.DataFrame(x[:, 1:], columns=list(COLUMNS)).assign(y=y) for x, y in cohort]
    sites = site_tables(dict(zip(SIZES, frames, strict=True)), None)
    for epsilon in EPSILONS:
        (model,) = build_models(_plan(epsilon))
        rows = list(map(model.prepare, sites.tables))
        terms = [run_in_clear(model, rows)["coefficients"].values() for _ in range(RUNS)]
        estimates = np.array([[term["estimate"] for term in fit] for fit in terms], float)
        fitted = np.nan_to_num(estimates, nan=np.inf).tolist()
        default.append({"epsilon": epsilon, "error": _median_error(fitted, pooled_fit(cohort, 0))})
    demo = {"sweep": swept, "rho": rho, "iterations": iterations, "admm": levels}
    demo |= {"default": default, "runs": RUNS}
    return perform(_plan(1), sites) | {"demo": demo | {"tables": _tables(demo)}}


def _tables(demo: Mapping[str, Any]) -> list[dict[str, Any]]:
    def shown(value: float | None, absent: str = "none") -> str:
        return absent if value is None else f"{value:,.0f}" if value >= 1000 else f"{value:.3g}"

    keys = ("sigma", "error", "placeholder_epsilon", "epsilon_no_collusion", "epsilon")
    errors = (
        f"An error is the largest in any coefficient, as the median of {RUNS} runs in the clear."
    )
    return [
        {
            "title": "Choosing rho on a surrogate cohort",
            "header": ["rho", "Iterations", "Converged"],
            "rows": [
                [str(t["rho"]), str(t["iterations"]), "yes" if t["converged"] else "no"]
                for t in demo["sweep"]
            ],
            "notes": [f"rho = {demo['rho']} wins, at {demo['iterations']} iterations."],
        },
        {
            "title": "Noisy ADMM, as published",
            "header": [
                "Noise SD",
                "Error",
                "Placeholder epsilon",
                "True epsilon",
                "If one site colludes",
            ],
            "rows": [[shown(level[key]) for key in keys] for level in demo["admm"]],
            "notes": [
                errors,
                f"The placeholder takes a sensitivity of 1. The true one, for rows no longer than "
                f"{ROW_NORM}, grows with each iteration.",
            ],
        },
        {
            "title": "The default private fit, on the same cohort",
            "header": ["Epsilon, if one site colludes", "Error"],
            "rows": [
                [shown(own["epsilon"]), shown(own["error"], "withheld")] for own in demo["default"]
            ],
            "notes": [],
        },
    ]


def view(result: Mapping[str, Any]) -> Group:
    return Group(
        text(result["title"], "bold"),
        text(f"Logistic regression on {sum(SIZES.values()):,} simulated people at three sites."),
        *(table_view(TextTable(**table)) for table in result["demo"]["tables"]),
        text(""),
        analysis_view(view_of(result, "private", terse=True)),
    )


def draw(result: Mapping[str, Any], folder: Path) -> None:
    def curves(axes: "Axes") -> None:
        lines = []
        for index, key in enumerate(("default", "admm")):
            points = [(p["epsilon"], p["error"]) for p in result["demo"][key]]
            near = np.array([point for point in points if all(point) and point[0] < 1e4])
            lines += axes.loglog(*near.T, marker="o", markersize=3, **style.series(index))
        style.frame(axes, "Epsilon, if one site colludes", "Largest coefficient error")
        style.legend(axes, lines, ["Default private fit", "Noisy ADMM, as published"])
        for which in "xy":
            style.log_axis(axes, which)

    save_chart(Chart("error-by-epsilon", "Error against epsilon.", curves), folder)
