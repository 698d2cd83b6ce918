"""Coefficients, and the tests and checks of a regression."""

from collections.abc import Iterator, Mapping
from itertools import groupby
from typing import NamedTuple

from veilfit.report import numbers
from veilfit.report.subject import Entry, Subject
from veilfit.report.tables.base import Record, TextTable

INTERCEPT = "Intercept"
_TESTS = {"likelihood_ratio": "Likelihood ratio", "wald": "Wald"}
_ERRORS = {
    "robust": "Standard errors are robust (sandwich).",
    "cluster": "Standard errors are robust and allow for clusters.",
}


class Line(NamedTuple):
    """A row of the coefficient table and of the forest plot. A heading has no `term`."""

    label: str
    term: str | None = None
    indent: bool = False
    reference: bool = False


def regression_tables(subject: Subject) -> list[TextTable]:
    found = [coefficient_table(subject), _tests(subject), _proportional_hazards(subject)]
    return [found[0], *(table for table in found[1:] if table.rows)]


def lines(subject: Subject) -> Iterator[Line]:
    """The terms, with a factor's levels under its name. A penalised fit's zeros are left out."""
    labels, terms = subject.labels, subject.entry["coefficients"]
    alone = (term for term in subject.entry.get("terms", ()) if len(term["variables"]) == 1)
    stated = {term["variables"][0]: term["reference"] for term in alone}
    for column, names in groupby(terms, lambda name: (labels.level_of(name) or [None])[0]):
        group = list(names)
        sparse = subject.penalized and not subject.private
        shown = [name for name in group if terms[name]["estimate"] or not sparse]
        levels = {f"{column}[{level}]": level for level in labels.levels(column)} if column else {}
        absent = levels.keys() - set(group)
        # Where the first level has no rows, the fit names the level that stands in for it.
        references = {f"{column}[{stated[column]}]"} & levels.keys() if column in stated else absent
        # After screening, the levels that are absent are not one reference.
        if column is None or not shown or len(absent) > 1:
            yield from (Line(labels.term(name), name) for name in shown)
        elif subject.terse and not labels.has_words(column):
            yield from (Line(name, name, reference=name in references) for name in levels)
        else:
            yield Line(labels.column(column))
            for name, level in levels.items():
                yield Line(labels.level(column, level), name, True, name in references)


def baselines(subject: Subject) -> Mapping[str, Entry]:
    """A shared-baseline Cox model's survival curves, by stratum."""
    single = subject.entry.get("baseline")
    return {"all": single} if single else subject.entry.get("baselines") or {}


def is_ratio(subject: Subject, term: str) -> bool:
    """The intercept and the hazards of a baseline compare nothing."""
    return subject.ratio is not None and term != INTERCEPT


def has_intervals(subject: Subject) -> bool:
    return any(term.get("lower") is not None for term in subject.entry["coefficients"].values())


def is_selected(subject: Subject) -> bool:
    """Whether the rows that measure the fit also chose its terms."""
    return subject.penalized or "screened_from" in subject.entry


def effect_title(subject: Subject) -> str:
    return (subject.ratio or "Coefficient") + (" (95% CI)" if has_intervals(subject) else "")


def effect(subject: Subject, line: Line) -> str:
    if line.term is None:
        return ""
    if line.reference:
        return "Reference"
    term = subject.entry["coefficients"].get(line.term)
    if term is None or term["estimate"] is None:
        return "Withheld" if subject.private else "Not estimable"
    values = term["estimate"], term.get("lower"), term.get("upper")
    if subject.ratio is None:
        return numbers.interval(*values)
    return numbers.ratio(*values) if is_ratio(subject, line.term) else ""


def coefficient_table(subject: Subject) -> TextTable:
    terms = subject.entry["coefficients"]
    columns = {"estimate": "Coefficient"} if subject.ratio else {}
    for key, title in (("se", "SE"), ("standardized", "Standardised")):
        if any(term.get(key) is not None for term in terms.values()):
            columns[key] = title
    tested = any(term.get("p") is not None for term in terms.values())
    table = TextTable(
        ["Characteristic", effect_title(subject), *["p"] * tested, *columns.values()],
        [],
        list(_notes(subject)),
        key="coefficients",
        title=f"{subject.ratio or 'Coefficient'}s",
        records=[_record(subject, name, term) for name, term in terms.items()],
    )
    for line in lines(subject):
        term = terms.get(line.term, {})
        p = [numbers.p_value(term.get("p"))] * tested
        others = (numbers.number(term.get(key)) for key in columns)
        table.add(line.label, effect(subject, line), *p, *others, indent=line.indent)
    return table


def _record(subject: Subject, name: str, term: Entry) -> Record:
    record = {"term": name, "label": subject.labels.term(name), **term}
    if subject.ratio:
        ratio = subject.ratio.lower().replace(" ", "_")
        for key, title in (("estimate", ratio), ("lower", "ratio_lower"), ("upper", "ratio_upper")):
            if key in term:
                record[title] = numbers.exp(term[key]) if is_ratio(subject, name) else None
    return record


def _notes(subject: Subject) -> Iterator[str]:
    entry = subject.entry
    if entry.get("separated"):
        yield "A term that separates the outcomes has no finite estimate, and is not estimable."
    elif entry.get("converged") is False:
        yield f"NOT CONVERGED after {numbers.counted(entry['iterations'], 'iteration')}."
    if subject.penalized:
        terms = len(entry["coefficients"].keys() - {INTERCEPT})
        screened = (
            f", screened from {entry['screened_from']:,}," if "screened_from" in entry else ""
        )
        yield (
            f"{entry['nonzero']:,} of {terms:,} terms{screened} are not zero. "
            "A penalised fit has no intervals or p-values."
        )
    elif subject.model != "fedavg" and not has_intervals(subject):
        yield "Intervals are withheld."
    if entry.get("se_type") in _ERRORS and has_intervals(subject):
        yield _ERRORS[entry["se_type"]]
    if entry.get("concordance") is not None:
        name = "Apparent concordance" if is_selected(subject) else "Concordance"
        yield f"{name} {entry['concordance']:.3f}, from pairs within a site and stratum."
    if entry.get("r_squared") is not None:
        name = "Apparent R²" if is_selected(subject) else "R²"
        yield f"{name} {entry['r_squared']:.3f}; residual SD {numbers.number(entry.get('sigma'))}."
    if test := entry.get("f_test"):
        yield (
            f"F = {numbers.number(test['f'])} on {test['df']} and {test['df_residual']:,} df, "
            f"{numbers.p_clause(test['p'])}."
        )
    fit = {"loglik": "log-likelihood", "deviance": "deviance", "aic": "AIC"}
    shown = [
        f"{word} {numbers.fixed(entry[key], 2)}"
        for key, word in fit.items()
        if entry.get(key) is not None
    ]
    if entry.get("converged") and not subject.private:
        shown.append(f"converged in {numbers.counted(entry['iterations'], 'iteration')}")
    if said := "; ".join(shown):
        yield f"{said[0].upper()}{said[1:]}."


def _test_cells(test: Entry) -> list[str]:
    chisq = "" if test["chisq"] is None else numbers.fixed(test["chisq"], 2)
    return [chisq, str(test["df"]), numbers.p_value(test["p"])]


def _tests(subject: Subject) -> TextTable:
    header = ["Test", "χ²", "df", "p"]
    table = TextTable(header, [], key="tests", title="Tests of the model and its terms")
    scopes: dict[str | None, Mapping[str, Entry]] = {None: subject.entry.get("tests") or {}}
    for term, tests in (scopes | (subject.entry.get("term_tests") or {})).items():
        if given := {kind: tests[kind] for kind in _TESTS if tests.get(kind)}:
            table.add("Whole model" if term is None else _tested_effect(subject, term))
        for kind, test in given.items():
            table.add(_TESTS[kind], *_test_cells(test), indent=True)
            table.records.append({"term": term or "GLOBAL", "test": kind, **test})
    if df := next((row["df_residual"] for row in table.records if "df_residual" in row), None):
        table.notes.append(
            f"With clusters, p is that of χ²/df in the F distribution on df and {df}."
        )
    return table


def _tested_effect(subject: Subject, term: str) -> str:
    """In `sex + sex:rx` the second term holds all of rx's effect, and not only how it differs."""
    terms = {found["name"]: set(found["variables"]) for found in subject.entry.get("terms", ())}
    own = sorted(terms.get(term, ()), key=term.index)
    within = [name for name in own if terms[term] - {name} not in terms.values()]
    if len(own) < 2 or not within:
        return subject.labels.term(term)
    tested = " and ".join(subject.labels.column(name) for name in own if name not in within)
    groups = " and ".join(map(subject.labels.column, within))
    return f"Any effect of {tested}, by {groups}" if tested else f"Any effect of {groups}"


def _proportional_hazards(subject: Subject) -> TextTable:
    table = TextTable(
        ["Characteristic", "χ²", "df", "p"],
        [],
        ["A small p suggests that an effect changes with time, which is taken untransformed."],
        key="proportional-hazards",
        title="Test of proportional hazards",
    )
    for term, test in (subject.entry.get("proportional_hazards") or {}).items():
        label = "Whole model" if term == "GLOBAL" else subject.labels.term(term)
        table.add(label, *_test_cells(test))
        table.records.append({"term": term, **test})
    return table
