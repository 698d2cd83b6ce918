"""One site's table against a plan: the usable rows and every problem. Nothing is sent."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import pandas as pd

from veilfit.analyses import build_models
from veilfit.common.errors import DataError, PlanError, VeilfitError, listing
from veilfit.common.text import printable
from veilfit.data import cells
from veilfit.data.cohort import SiteCohort
from veilfit.data.draft import complete_derived, complete_sources, with_predictors
from veilfit.data.plausible import require_plausible
from veilfit.data.table import SourceLost, Table
from veilfit.data.uses import Uses, uses_of
from veilfit.parties.derived import describe
from veilfit.plan.cohort import Cohort, with_derived_columns
from veilfit.plan.columns import UNDECLARED, Dictionary, Level, LevelFinder
from veilfit.plan.keys import blamed_on
from veilfit.plan.schema import Plan
from veilfit.plan.sources import with_sources
from veilfit.privacy.bounds import clipping_problems
from veilfit.protocol.study import Study
from veilfit.sums import Model
from veilfit.sums.chunks import Prepared

MOST_PRINTED = 200
# Where a column is absent, the others are checked on this many rows at most.
_STAND_IN_ROWS = 1_000_000


@dataclass
class Checked:
    rows: int
    # By analysis. None where a problem leaves the number unknown.
    usable: dict[str, int | None] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    remarks: list[str] = field(default_factory=list)
    # What the derived columns and the eligibility criteria gave.
    cohort: list[str] = field(default_factory=list)


def check(plan: Plan, models: Sequence[Model[Any]], table: Table) -> Checked:
    checked = Checked(table.row_count, remarks=list(table.origin.notes))
    for model in models:
        _check_one(plan, model, table, checked)
    return _without_repeats(checked)


def check_for_approval(study: Study, table: Table) -> Checked:
    checked = check(study.plan, study.models, table)
    checked.problems += map(str, clipping_problems(study.plan, table))
    return checked


def check_draft(plan: Plan, table: Table) -> Checked:
    """The same for a plan whose dictionary may be incomplete. This table fills the gaps."""
    checked, cohort = Checked(table.row_count, remarks=list(table.origin.notes)), Cohort(plan)
    checked.problems += map(str, _lacking(table, cohort.columns_read([])).values())
    for analysis in plan.analysis:
        try:
            with blamed_on(analysis):
                needed = with_sources(analysis, plan.analysis)
                needed = [with_predictors(own, [table], None, cohort.derived) for own in needed]
            drafted = _drafted_here(plan.model_copy(update={"analysis": needed}), table, checked)
            model = build_models(drafted)[-1]
        except (PlanError, DataError) as error:
            checked.usable[analysis.name] = None
            checked.problems.append(str(error))
        else:
            analyses = [needed[-1] if a.name == analysis.name else a for a in plan.analysis]
            _check_one(
                drafted.model_copy(update={"analysis": analyses}), model, table, checked, drafted
            )
            checked.problems += map(str, clipping_problems(drafted, table))
    return _without_repeats(checked)


def _drafted_here(plan: Plan, table: Table, checked: Checked) -> Plan:
    uses = uses_of(plan, plan.analysis)
    own = Cohort(plan).sources(uses.columns)
    tables = [_with_stand_ins(table, own, plan.columns)]
    drafted = _with_room(complete_sources(plan, tables), plan, own, uses, checked)
    typed = with_derived_columns(drafted)
    derived = [name for name in uses.columns if name not in own]
    return _with_room(complete_derived(typed, tables), typed, derived, uses, checked)


def print_checked(checked: Checked) -> None:
    for line in checked.cohort:
        print(printable(line))
    for name, usable in checked.usable.items():
        count = "an unknown number" if usable is None else f"{usable:,}"
        print(printable(f"Analysis {name!r}: {count} of {checked.rows:,} rows are usable."))
    for label, texts in (("Note", checked.remarks), ("Problem", checked.problems)):
        for text in texts[:MOST_PRINTED]:
            print(f"{label}: {printable(text)}")
        if len(texts) > MOST_PRINTED:
            print(f"{label}: {len(texts) - MOST_PRINTED:,} more are not shown.")


def _check_one(
    plan: Plan, model: Model[Any], table: Table, checked: Checked, own: Plan | None = None
) -> None:
    """`own` is the plan of this analysis alone, where the others are not drafted."""
    dictionary, own = plan.columns, own or plan
    keys = next(analysis for analysis in own.analysis if analysis.name == model.name)
    columns = Cohort(own).columns_read(model.columns)
    lacking = _lacking(table, columns)
    checked.problems += map(str, lacking.values())
    checked.usable[model.name] = None
    problems: list[DataError] = []
    try:
        complete = _with_stand_ins(table, columns, dictionary).gathering(problems)
        cohort = SiteCohort(own, complete, model.columns)
        complete = cohort.rows_of(keys)
        rows = Prepared(model, complete)
        require_plausible(complete, plan, model.name, model.columns)
    except SourceLost:
        raise
    except DataError as error:
        problems.append(error)
    else:
        if not lacking:
            checked.usable[model.name] = len(rows)
            checked.cohort = checked.cohort or list(describe(own, cohort))
            remarks = [*rows.remarks(), *_labelled_numbers(table, columns, dictionary)]
            if blank := rows.why_empty():
                remarks.append(f"no row is usable, for lack of values in {listing(blank)}.")
            checked.remarks += [f"Analysis {model.name!r}: {remark}" for remark in remarks]
    # What is said of a stand-in is not about the steward's rows.
    made_up = re.compile("|".join(rf"(?<![\w.]){re.escape(name)}(?!\.?\w)" for name in lacking))
    texts = map(str, problems)
    checked.problems += [t for t in texts if not (lacking and made_up.search(t.partition(": ")[2]))]


def _lacking(table: Table, names: Sequence[str]) -> dict[str, VeilfitError]:
    """The columns that are absent or doubled."""
    found: dict[str, VeilfitError] = {}
    for name in names:
        # Looking for a near name is slow, and a wrong file may lack thousands.
        if len(table.matches(name)) != 1 and len(found) < MOST_PRINTED // 4:
            try:
                table.positions([name])
            except DataError as error:
                found[name] = error
    return found


def _with_stand_ins(table: Table, names: Sequence[str], dictionary: Dictionary) -> Table:
    """A valid constant in place of each lacking column, so that the others can be checked."""
    if not (lacking := [name for name in names if len(table.matches(name)) != 1]):
        return table
    doubled = {position for name in lacking for position in table.matches(name)}
    frame = table.head(_STAND_IN_ROWS).frame
    frame = frame.take([p for p in range(frame.shape[1]) if p not in doubled], axis=1)
    constants = {name: (dictionary.get(name, UNDECLARED).categories or [1])[0] for name in lacking}
    return table.with_frame(pd.concat([frame, pd.DataFrame(constants, frame.index)], axis=1))


def _with_room(
    drafted: Plan, plan: Plan, names: Sequence[str], uses: Uses, checked: Checked
) -> Plan:
    """Beside the drafted levels, those that the plan needs and only other sites may hold."""
    roomy = dict(drafted.columns)
    for name in names:
        column = drafted.columns.get(name, UNDECLARED)
        if plan.columns.get(name, UNDECLARED).categories or column.type:
            continue
        if column.levels:
            checked.remarks.append(
                f"The plan lists no levels for {name!r}, so any text passes. This table has "
                f"{listing(column.levels)}."
            )
        if column.levels or name in uses.texts:
            held = LevelFinder(column.categories)
            compared = [text for text in uses.texts.get(name, ()) if held.find(text) is None]
            levels: list[Level] = [*dict.fromkeys(compared), *column.categories]
            update = {"levels": levels + ["another level"] * (len(levels) < 2), "values": None}
            roomy[name] = column.model_copy(update=update)
        elif name in uses.factors and len(values := column.values or []) < 2:
            others = [number for number in (0, 1) if number not in values]
            roomy[name] = column.model_copy(update={"values": [*values, *others][:2]})
    return drafted.model_copy(update={"columns": roomy})


def _labelled_numbers(table: Table, names: Sequence[str], dictionary: Dictionary) -> list[str]:
    """A label on one value of a measurement often marks a code for "unknown"."""
    remarks = []
    for name in names:
        column = dictionary.get(name, UNDECLARED)
        if (labels := table.labels(name)) and not column.categories:
            held = cells.distinct(table, name, column).cells
            if found := [f"{cell:g} is {labels[cell]!r}" for cell in held if cell in labels]:
                remarks.append(f"{name!r} is read as numbers, though {listing(found, 4)}.")
    return remarks


def _without_repeats(checked: Checked) -> Checked:
    checked.problems = list(dict.fromkeys(checked.problems))
    checked.remarks = list(dict.fromkeys(checked.remarks))
    return checked
