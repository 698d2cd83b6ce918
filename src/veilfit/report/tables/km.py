"""The tables of a Kaplan-Meier estimate."""

import bisect
import re
from contextlib import suppress
from itertools import count

from veilfit.errors import PlanError
from veilfit.plan import syntax
from veilfit.report import numbers
from veilfit.report.numbers import WITHHELD
from veilfit.report.subject import Entry, Subject
from veilfit.report.tables.base import Record, TextTable

STEP_KEYS = ("time", "at_risk", "events", "survival", "se", "lower", "upper")
_LANDMARKS = 7


def curve_label(subject: Subject, curve: str) -> str:
    if curve == "all":
        return "Overall"
    labels = subject.labels
    parts = [curve] if labels.level_of(curve) else re.split(r"(?<=\]), ", curve)
    return ", ".join(labels.group(*at) if (at := labels.level_of(p)) else p for p in parts)


def time_label(subject: Subject) -> str:
    times = _surv_arguments(subject)[:-1]
    name = times[-1].value if times and times[-1].kind == "column" else "time"
    return re.sub(r"^time\b", "Time", subject.labels.column(name))


def still_followed(subject: Subject, curve: Entry) -> dict[float, int | None]:
    """Each step's number at risk, by the time at which the step starts."""
    starts = dict(zip([0, *curve["time"]], curve["at_risk"], strict=False))
    if "sites" in subject.entry or not has_late_entry(subject):
        return starts
    # Version 0.1.0 also counted those who entered later in a merged step.
    ends = zip(starts, curve["time"], strict=True)
    return {start: starts[start] for start, end in ends if not is_merged(subject, start, end)}


def has_late_entry(subject: Subject) -> bool:
    return len(_surv_arguments(subject)) == 3


def _surv_arguments(subject: Subject) -> tuple[syntax.Node, ...]:
    with suppress(PlanError):
        left, _ = syntax.parse(subject.keys.get("formula", ""))
        return left.children if left else ()
    return ()


def is_merged(subject: Subject, start: float, end: float) -> bool:
    return bool(end - start > 1.5 * subject.keys["grid"]["step"])


def was_followed(curve: Entry, step: int) -> bool:
    return bool(curve["at_risk"][step] != 0 or curve["events"][step])


def round_times(subject: Subject, most: int) -> list[float]:
    """At most so many evenly spaced times of the grid."""
    step = subject.keys["grid"]["step"]
    end = max((c["time"][-1] for c in subject.entry["curves"].values() if c["time"]), default=0)
    steps = round(end / step)
    # A coarse step is the user's unit, such as a month, so half a year of them is round too.
    leading = (1, 2, 5) if f"{step:e}".startswith("1.000") else (1, 2, 3, 4, 6)
    strides = (first * 10**power for power in count() for first in leading)
    stride = next(stride for stride in strides if steps // stride <= most)
    return [step * index for index in range(stride, steps + 1, stride)]


def landmarks(subject: Subject, most: int) -> dict[str, list[float]]:
    """For each curve, its times that are nearest to the round ones. Merging removes some."""
    wanted = round_times(subject, most)
    found: dict[str, list[float]] = {}
    for name, curve in subject.entry["curves"].items():
        times, last = curve["time"], 0
        found[name] = []
        for target in wanted if times else ():
            after = bisect.bisect(times, target)
            _, time = min((abs(t - target), t) for t in times[max(after - 1, 0) : after + 1])
            if time - last >= 0.6 * wanted[0]:
                found[name].append(last := time)
    return found


def km_tables(subject: Subject) -> list[TextTable]:
    by_time = _survival_table(subject)
    return [_median_table(subject), *[by_time] * bool(by_time.rows)]


def _median_table(subject: Subject) -> TextTable:
    entry = subject.entry
    noisy = " (noisy)" * subject.private
    table = TextTable(
        ["Group", f"N{noisy}", f"Events{noisy}", "Median survival (95% CI)"],
        [],
        key="medians",
        title="Events and median survival",
    )
    end = subject.keys["grid"]["end"]
    for name, curve in entry["curves"].items():
        median, times = curve["median"], curve["time"]
        # A curve that stops short lists only some of its events.
        whole = times and not (subject.private and times[-1] < end * (1 - 1e-9))
        events = sum(curve["events"]) if whole else None
        sizes = numbers.count(curve["n"]), numbers.count(events)
        has_band = any(limit is not None for limit in curve["lower"])
        shown = _median(median, has_band) if times else WITHHELD
        table.add(curve_label(subject, name), *sizes, shown)
        table.records.append(
            {"curve": name, "n": curve["n"], "events": events, "median": median["estimate"]}
            | {key: median[key] for key in ("lower", "upper")}
        )
    table.notes.append(f"Medians are on the scale of {time_label(subject)}.")
    if any("NR" in row[-1] for row in table.rows):
        table.notes[0] += " NR: not reached by the end of the curve."
    if test := entry.get("logrank"):
        table.notes.append(
            f"Log-rank test: χ² = {numbers.fixed(test['chisq'], 2)} on {test['df']} df, "
            f"{numbers.p_clause(test['p'])}."
        )
    return table


def _median(median: Entry, has_band: bool) -> str:
    shown = (median[key] for key in ("estimate", "lower", "upper"))
    form = "{} ({} to {})" if has_band else "{}"
    return form.format(*("NR" if t is None else numbers.plain(t) for t in shown))


def _survival_table(subject: Subject) -> TextTable:
    noisy = " (noisy)" * subject.private
    table = TextTable(
        [time_label(subject), f"Still at risk{noisy}", "Survival (95% CI)"],
        [],
        key="survival-by-time",
        title="Survival and numbers at risk",
    )
    for name, times in landmarks(subject, _LANDMARKS).items():
        curve = subject.entry["curves"][name]
        at_risk = still_followed(subject, curve)
        steps = [step for step in map(curve["time"].index, times) if was_followed(curve, step)]
        if steps:
            table.add(curve_label(subject, name))
        for step in steps:
            time, *shares = (curve[key][step] for key in ("time", "survival", "lower", "upper"))
            survival, *limits = (numbers.percent(100 * s) for s in shares if s is not None)
            shown = f"{survival} ({' to '.join(limits).replace('%', '')})" if limits else survival
            size = numbers.count(at_risk[time]) if time in at_risk else ""
            table.add(numbers.plain(time), size, shown, indent=True)
            record = {"curve": name, "time": time, "still_at_risk": at_risk.get(time)}
            table.records.append(record | {k: curve[k][step] for k in STEP_KEYS[3:]})
    table.notes.append("Still at risk: at risk in the step that starts at that time.")
    if subject.entry.get("merged"):
        table.notes.append("Steps with counts below min_cell are merged, so times can be uneven.")
    return table


def curve_records(subject: Subject) -> list[Record]:
    """A row for each step of each curve."""
    return [
        {"curve": name} | {key: curve[key][step] for key in STEP_KEYS}
        for name, curve in subject.entry["curves"].items()
        for step in range(len(curve["time"]))
    ]
