"""A site's gain from a shared model, in words and as a table, from the site's own findings."""

from collections.abc import Mapping

from veilfit.display import numbers
from veilfit.display.table import TextTable

Findings = Mapping[str, float | None]

ROWS, EVENTS = "held-out rows", "held-out events"
# Of each class. With fewer, an AUC's interval covers too rarely, and is too wide to decide by.
LEAST_PEOPLE = 20


def gain_sentence(found: Findings) -> str:
    measure = _measure(found)
    rows = numbers.counted(int(found[ROWS] or 0), "held-out row")
    if EVENTS in found:
        rows += f" with {numbers.counted(int(found[EVENTS] or 0), 'event')}"
    if found.get(f"{measure} shared") is None:
        needed = f"{LEAST_PEOPLE} people" + " with the event and as many without" * (
            EVENTS in found
        )
        return f"The gain is withheld: this site has {rows}, and it takes {needed}."
    said = f"On {rows}, the shared model's {measure} is {_shown(found, 'shared')}"
    lower, upper = (found.get(f"{measure} gain {end}") for end in ("lower", "upper"))
    if lower is None or upper is None:
        return f"{said}. There is no interval against a model of this site's own, so no gain."
    verdict = "These rows cannot tell which model is better."
    if lower > 0 or upper < 0:
        verdict = f"The shared model is {'better' if lower > 0 else 'worse'} here."
    return (
        f"{said}, against {_shown(found, 'alone')} for one trained here alone. The gain, with its "
        f"95% interval, is {_gain(found)}. {verdict}"
    )


def gains_table(by_site: Mapping[str, Findings]) -> TextTable:
    first = next(iter(by_site.values()))
    counts, measure = [key for key in (ROWS, EVENTS) if key in first], _measure(first)
    titles = [
        "held out",
        *["events"] * (EVENTS in first),
        f"{measure} alone",
        f"{measure} shared",
        "gain (95% CI)",
    ]
    table = TextTable(
        ["Site", *(title[0].upper() + title[1:] for title in titles)],
        [],
        ["Only a rehearsal shows these. In a study, each steward sees their own site's alone."],
        key="sites",
        title="At each site",
    )
    keys = dict.fromkeys(key for found in by_site.values() for key in found)
    for site, found in by_site.items():
        sizes = [numbers.count(found.get(key)) for key in counts]
        table.add(site, *sizes, _shown(found, "alone"), _shown(found, "shared"), _gain(found))
        table.records.append({"site": site, **keys, **found})
    if any(f"{measure} shared" not in found for found in by_site.values()):
        each = " of each class" * (EVENTS in first)
        table.notes.append(f"A site's figures take {LEAST_PEOPLE} held-out people{each}.")
    return table


def _measure(found: Findings) -> str:
    return "AUC" if EVENTS in found or "AUC shared" in found else "loss"


def _shown(found: Findings, which: str) -> str:
    return numbers.number(found.get(f"{_measure(found)} {which}"))


def _gain(found: Findings) -> str:
    measure = _measure(found)
    gain, lower, upper = (found.get(f"{measure} gain{end}") for end in ("", " lower", " upper"))
    if gain is None or lower is None or upper is None:
        return "withheld"
    if measure == "AUC":
        return "{} ({} to {})".format(*(numbers.fixed(end, 3) for end in (gain, lower, upper)))
    return numbers.interval(gain, lower, upper)
