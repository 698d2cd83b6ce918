"""Summaries below a table are never read as people."""

import numpy as np
import pandas as pd
import pytest

from veilfit.common.errors import DataError

ROWS = [[f"p{i}", i + 0.5, 10 * i] for i in range(1, 7)]


def saved(export, rows, ending):
    padded = [row + [None] * (3 - len(row)) for row in rows]
    frame, path = pd.DataFrame(padded, columns=["id", "y", "x"]), export.folder / f"site.{ending}"
    (frame.to_csv if ending == "csv" else frame.to_excel)(path, index=False)
    return path


@pytest.mark.parametrize("ending", ["csv", "xlsx"])
@pytest.mark.parametrize(
    ("footer", "lines"),
    [
        ([["Total", None, 210], ["Source: registry"]], [8, 9]),
        ([["Total (n = 6)", None, 210]], [8]),
        ([[], ["Mean", 4, 35], ["SD", 1.9, 18.7]], [9, 10]),
        ([["Sum", 24, 210], ["Median", 4, 35]], [8, 9]),
        ([[None, 24, 210]], [8]),
        ([[None, 4, 35]], [8]),
        ([["平均", 4.01, 35], ["note"]], [8, 9]),
        ([["合計", 24, 210], ["note"]], [8, 9]),
    ],
)
def test_a_footer_is_refused_with_the_option_that_drops_it(export, ending, footer, lines):
    path, option = saved(export, ROWS + footer, ending), f"skip_lines = {lines}"
    with pytest.raises(DataError) as refusal:
        export.table(path)
    assert option in str(refusal.value)
    assert export.numbers(export.table(path, site_map=option)) == [10, 20, 30, 40, 50, 60]


@pytest.mark.parametrize(
    "last",
    [
        [["SD", 1, 2]],
        [["total", 1, 2], ["p8", 1, 2]],
        [["p7", 1, 210]],
        [["p7", 4, 36]],
        [["Total gastrectomy", 1, 2]],
    ],
)
def test_rows_that_resemble_a_summary_are_kept(export, last):
    assert export.table(saved(export, ROWS + last, "csv")).row_count == len(ROWS + last)


def test_sparse_counts_are_no_summary(export):
    rng = np.random.default_rng(0)
    for _ in range(50):
        rows = [[f"p{i}", *rng.poisson(0.7, 2)] for i in range(12)]
        assert export.table(saved(export, rows, "csv")).row_count == 12


def test_a_huge_amount_above_makes_no_row_look_average(export):
    amounts = np.random.default_rng(0).lognormal(size=(20_000, 2))
    amounts[0] = 1e9
    rows = [[f"p{i}", *pair] for i, pair in enumerate(amounts)]
    assert export.table(saved(export, rows, "csv")).row_count == len(rows)
