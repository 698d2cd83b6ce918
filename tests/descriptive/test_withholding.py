"""An integer program tries to work out each small cell from all that a table shows."""

import numpy as np
import pandas as pd
import pytest
from scipy.optimize import Bounds, LinearConstraint, milp
from support import staged

from veilfit.analyses.table1.withholding import hide_in_column

MIN_CELL = 5


def random_counts(rng):
    """Levels, then those who miss the variable, by groups."""
    shape = rng.integers(3, 6), rng.integers(1, 5)
    sizes = rng.choice([0, 1, 2, 4, 5, 6, 9, 20, 31], shape, p=rng.dirichlet([1] * 7 + [4] * 2))
    sizes[-1] //= 4
    if rng.random() < 0.2:
        sizes[:, 0] = rng.multinomial(rng.integers(1, 5), np.full(shape[0], 1 / shape[0]))
    sizes[0, -1] += 5
    return sizes


def publish(counts):
    levels, groups = (list(map(str, range(n))) for n in (len(counts) - 1, counts.shape[1]))
    level, group = np.divmod(np.repeat(np.arange(counts.size), counts.ravel()), len(groups))
    rows = pd.DataFrame({"x": np.where(level < len(levels), level, np.nan), "g": group})
    frames = {f"s{site}": rows.iloc[site::3] for site in range(3)}
    columns = {"x": {"levels": levels}, "g": {"levels": groups}}
    stage = staged(frames, "table1", "g ~ x", scheme="masks", columns=columns)
    return stage.run()["analyses"]["fit"]


def figures(counts, fit):
    """Each count that the table has a place for: the cells that it adds up, and what is shown."""
    variable = fit["variables"]["x"]
    for group, shown in variable["groups"].items():
        column = np.zeros(counts.shape)
        column[:, slice(None) if group == "all" else int(group)] = 1
        rows = np.eye(len(counts))[:, :, None] * column
        yield "size", column, fit["groups"][group]
        yield "missing", rows[-1], shown["missing"]
        present = None
        for level, count in shown["counts"].items():
            yield "cell", rows[int(level)], count
            if (percent := shown["percent"][level]) is not None:
                assert count is not None
                present = round(100 * count / percent) if count else present
        yield "present", column - rows[-1], present


def recoverable(counts, fit, knows_sides):
    """With `knows_sides`, the reader is told for free whether each withheld count is small."""
    known, small = [], []
    for kind, cells, shown in figures(counts, fit):
        truth = int((cells * counts).sum())
        is_small = 0 < truth < MIN_CELL
        if shown is not None:
            assert shown == truth and not is_small
            known.append(LinearConstraint(cells.ravel(), truth, truth))
        elif is_small:
            small.append((cells.ravel(), truth))
        if shown is None and knows_sides and kind in ("cell", "missing"):
            known.append(LinearConstraint(cells.ravel(), *((1, 4) if is_small else (5, np.inf))))

    def exists(cells, low, high):
        constraints = [*known, LinearConstraint(cells, low, high)]
        return milp(0 * cells, constraints=constraints, integrality=1, bounds=Bounds(0)).success

    return [
        n for cells, n in small if not (exists(cells, n + 1, np.inf) or exists(cells, 0, n - 1))
    ]


@pytest.mark.parametrize("tables", [40, pytest.param(400, marks=pytest.mark.slow)])
def test_no_small_count_can_be_worked_out(tables):
    rng, with_gaps = np.random.default_rng(tables), 0
    for _ in range(tables):
        fit = publish(counts := random_counts(rng))
        groups = fit["variables"]["x"]["groups"].values()
        # Where whole columns are withheld, they may hold zeros too.
        by_cells = all({group["missing"], *group["counts"].values()} != {None} for group in groups)
        assert not recoverable(counts, fit, knows_sides=by_cells), counts
        if any(None in group["counts"].values() for group in groups):
            with_gaps += by_cells
            assert fit["variables"]["x"]["smd"] is None
        else:
            assert not fit["warnings"]
    assert with_gaps > tables / 10


def test_the_program_does_recover_a_cell_that_is_withheld_alone():
    fit = publish(counts := np.array([[20, 31], [9, 20], [2, 9], [0, 0]]))
    for group, count in ("0", 9), ("1", 20):
        fit["variables"]["x"]["groups"][group]["counts"]["1"] = count
    assert recoverable(counts, fit, knows_sides=False) == [2]


def test_a_neighbour_that_cannot_cover_a_cell_is_withheld_all_the_same():
    # Were the 5 passed over, a reader who knows the method would see that the small count is 1.
    assert hide_in_column(np.array([1, 5, 7, 11]), MIN_CELL).tolist() == [True, True, True, False]
    assert hide_in_column(np.array([2, 5, 7, 11]), MIN_CELL).tolist() == [True, True, False, False]
