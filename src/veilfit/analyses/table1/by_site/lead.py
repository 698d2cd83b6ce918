"""The lead's half of Table 1 by site: the pooled column as ever, and then each site's own."""

import numpy as np

from veilfit.analyses.table1.by_site.covering import Cell, cover
from veilfit.analyses.table1.by_site.sums import NUMBER_FIGURES, Outline, OwnColumn, SiteTable1
from veilfit.analyses.table1.figures import Summary
from veilfit.analyses.table1.lead import summarise_levels, summarise_numbers, write_up
from veilfit.analyses.table1.result import Levels, LevelsCell, Number, NumberCell, Table1Result
from veilfit.common.arrays import Bools, Ints
from veilfit.common.errors import listing
from veilfit.plan.formula import columns_of
from veilfit.plan.random_terms import SITE
from veilfit.sums import Inputs, Lead, ask, ask_each_site


def lead(model: SiteTable1, inputs: Inputs) -> Lead[Table1Result]:
    found = yield from summarise_numbers(model)
    measured = np.array([index for index in model.numbers if not found[index].levels], np.int64)
    outlines = yield from ask(Outline(measured))
    whole, covering = _covering(model, found, outlines)
    query = OwnColumn(measured, whole * 1, covering.reshape(len(whole), -1) * 1)
    columns = yield from ask_each_site(model, query)
    found |= yield from summarise_levels(model)
    result = write_up(model, found, inputs.counts)
    result.by = SITE
    for name, column in columns.items():
        _add_column(result, name, column)
    result.warnings += _warnings(model, columns, covering[~whole])
    return result


def _covering(
    model: SiteTable1, numbers: dict[int, Summary], outlines: list[Outline.Part | None]
) -> tuple[Bools, Bools]:
    """The sites that withhold everything, and by site the cells that it withholds for others."""
    shape = model.sizes["variables"], model.sizes["cells"]
    cells = np.array([np.full(shape, Cell.WITHHELD) if o is None else o.cells for o in outlines])
    sizes = np.array([0 if outline is None else outline.size_class for outline in outlines])
    order: Ints = np.argsort(sizes, kind="stable")[np.count_nonzero(sizes == 0) :]
    whole, covering = np.zeros(len(outlines), bool), np.zeros(cells.shape, bool)
    whole[order[:1]] = any(outline is None for outline in outlines)
    for index, variable in enumerate(model.variables):
        levels = len(variable.levels or numbers[index].levels)
        for own in [slice(levels + 1)] if levels else [slice(2), slice(-1, None)]:
            covering[:, index, own] = cover(cells[:, index, own], whole, order)
    # Another use of a column could give back what one use withholds.
    sources = [set(columns_of([variable.node])) for variable in model.variables]
    kept_back = np.zeros(cells.shape[:2], bool)
    for index, columns in enumerate(sources):
        linked = [other for other, own in enumerate(sources) if own & columns and other != index]
        kept_back[:, index] = (covering & (cells != Cell.WITHHELD))[:, linked].any(axis=(1, 2))
    return whole, covering | kept_back[..., None]


def _add_column(result: Table1Result, site: str, column: OwnColumn.Part | None) -> None:
    rows = result.groups[site] = None if column is None else column.rows
    for index, variable in enumerate(result.variables.values()):
        figures: list[float | None] = [None] * (len(NUMBER_FIGURES) + 2)
        if column is not None:
            pairs = zip(column.figures[index].tolist(), column.given[index], strict=True)
            figures = [figure if given else None for figure, given in pairs]
        if isinstance(variable, Levels):
            variable.groups[site] = _levels_cell(variable.levels, rows, figures)
        else:
            _add_number(variable, site, figures)


def _levels_cell(levels: list[str], rows: int | None, figures: list[float | None]) -> LevelsCell:
    missing, *given = map(_count, figures + [None] * len(levels))
    counts = dict(zip(levels, given, strict=False))
    present = 0 if rows is None or missing is None else rows - missing
    percent = {
        level: None if count is None or not present else 100 * count / present
        for level, count in counts.items()
    }
    return LevelsCell(missing, counts, percent)


def _add_number(variable: Number, site: str, figures: list[float | None]) -> None:
    present, missing, mean, sd, median, q1, q3, resolution, rounding, *_ = figures
    cell = NumberCell(_count(present), _count(missing), mean, sd, median, q1, q3)
    variable.groups[site] = NumberCell(0, cell.missing) if present == 0 else cell
    variable.resolution = max(variable.resolution, resolution or 0.0)
    variable.rounding = max(variable.rounding or 0.0, rounding or 0.0)


def _count(figure: float | None) -> int | None:
    return None if figure is None else round(figure)


def _warnings(
    model: SiteTable1, columns: dict[str, OwnColumn.Part | None], covering: Bools
) -> list[str]:
    rule, found = f"min_cell = {model.rules.min_cell}", []
    if sites := [name for name, column in columns.items() if column is None]:
        found.append(
            f"The sites {listing(sites, 20)} are withheld: those below {rule}, and one that would "
            "give them back."
        )
    given = [column.given for column in columns.values() if column is not None]
    lacking = covering.any(axis=(0, 2)) | ~np.all(given, axis=(0, 2)) if given else ()
    if names := [v.name for v, lacks in zip(model.variables, lacking, strict=False) if lacks]:
        found.append(
            f"Figures of {listing(names, 20)} are withheld at some sites: those that rest on fewer "
            f"than {rule} of a site's people, and others that would give them back."
        )
    return found
