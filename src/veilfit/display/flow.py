"""The flow from all who were assessed to each arm, as a table, a diagram and methods sentences."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from veilfit.display import numbers, style
from veilfit.display.labels import Labels
from veilfit.display.mock import is_mock
from veilfit.display.style import INK, LINE_HEIGHT, Chart
from veilfit.display.table import TextTable
from veilfit.display.view import Document, quoted
from veilfit.privacy.flow import Flow

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# In points: the figure's width, a character's, and the room inside and between boxes.
_WIDTHS, _CHARACTER, _PADDING, _GAP = {False: 430, True: 215}, 5.2, 5, 16
_MOST_SIDE_BY_SIDE = {False: 4, True: 2}
_MOST_LISTED = 12


class _Box(NamedTuple):
    """Points count from the top left. The first paragraph is the box's heading."""

    left: float
    top: float
    width: float
    paragraphs: list[str]

    @property
    def text(self) -> str:
        columns = int((self.width - 2 * _PADDING) / _CHARACTER)
        wrapped = (style.wrapped(own, columns) for own in self.paragraphs)
        return "\n".join(wrapped)

    @property
    def bottom(self) -> float:
        return self.top + (self.text.count("\n") + 1) * LINE_HEIGHT + 2 * _PADDING

    @property
    def middle(self) -> float:
        return self.left + self.width / 2


class FlowView:
    def __init__(self, result: Document) -> None:
        self.result, self.plan = result, result["plan"]
        self.flow = msgspec.convert(result["flow"], Flow)
        self.labels = Labels(self.plan["columns"])
        self.few = f"<{self.plan['rules']['min_cell']}"
        self.eligible = self.flow.steps[-1].left

    def _count(self, count: int | None) -> str:
        return self.few if count is None else numbers.count(count)

    @property
    def arms(self) -> dict[str, int | None]:
        """By label. A level that no eligible row has is no arm."""
        column, found = self.flow.arm or "", (self.flow.arms or {}).items()
        return {self.labels.group(column, level): count for level, count in found if count != 0}

    @property
    def _unit_note(self) -> str:
        column = self.flow.cluster
        return f"Counts are of people, by {self.labels.bare(column)}." if column else ""

    def table(self) -> TextTable:
        flow = self.flow
        notes = [
            "Criteria apply in order, and a missing value does not meet one. One that excludes "
            f"{self.few} is merged with its neighbour. {self._unit_note}".strip()
        ]
        table = TextTable(["Step", "Excluded", "Left"], [], notes, "flow", "Flow of participants")
        table.add("Assessed for eligibility", "", numbers.count(flow.rows))
        table.records.append(
            {"step": "Assessed for eligibility", "excluded": None, "left": flow.rows}
        )
        for step in flow.steps:
            table.add(step.label, self._count(step.excluded), numbers.count(step.left))
            table.records.append({"step": step.label, "excluded": step.excluded, "left": step.left})
        for arm, count in self.arms.items():
            table.add(arm, "", numbers.count(count), indent=True)
            table.records.append({"step": arm, "excluded": None, "left": count})
        for name, count in (flow.common_rows or {}).items():
            notes.append(f"{quoted(name)} leaves out {self._count(count)} more, for common rows.")
        return table

    def sentence(self) -> str:
        rows, eligible = self.flow.rows, numbers.count(self.eligible)
        unit = "people" if self.flow.cluster else "rows"
        if rows is None:
            return f"They left {eligible} {unit}, and excluded {self.few}."
        return f"Of {numbers.count(rows)} {unit}, {eligible} were eligible."

    def chart(self) -> Chart:
        wide, narrow = ((_WIDTHS[n] / 72, self._boxes(n)[-1].bottom / 72) for n in (False, True))
        words = "".join(sorted({c for c in str([self.plan]) if not c.isascii()}))
        caption = f"Flow of participants. {self._unit_note}".strip()
        return Chart("flow", caption, self._draw, wide, narrow, words, is_mock(self.result))

    def _boxes(self, narrow: bool) -> list[_Box]:
        """Those assessed, those excluded, the eligible, each arm, and the analyses."""
        flow, width = self.flow, _WIDTHS[narrow]
        stem, main = (0.12, 1.0) if narrow else (0.36, 0.5)
        left = 0 if narrow else width * (stem - main / 2)
        assessed = _Box(left, 0, width * main, [f"Assessed for eligibility {_n(flow.rows)}"])
        total = f"(n {self.few})" if flow.rows is None else _n(flow.rows - self.eligible)
        reasons = [
            f"• {step.label}" + ("" if step.excluded is None else f" {_n(step.excluded)}")
            for step in flow.steps
        ]
        side = width * (stem + 0.08)
        heading = f"Excluded {total}, for not meeting:"
        excluded = _Box(side, assessed.bottom + _GAP, width - side, [heading, *reasons])
        eligible = _Box(
            left, excluded.bottom + _GAP, width * main, [f"Eligible {_n(self.eligible)}"]
        )
        arms = [f"{arm} {_n(count)}" for arm, count in self.arms.items()]
        boxes, top = [assessed, excluded, eligible], eligible.bottom + 2 * _GAP
        if len(arms) > _MOST_SIDE_BY_SIDE[narrow]:
            boxes.append(_Box(left, top, width * main, _at_most(arms)))
        else:
            span = width * (1 if narrow or len(arms) > 2 else 2 * stem) / max(1, len(arms))
            boxes += [_Box(i * span + 4, top, span - 8, [arm]) for i, arm in enumerate(arms)]
        below = max(box.bottom for box in boxes) + _GAP
        return [
            *boxes,
            _Box(
                0,
                below,
                width * (1 if narrow else 2 * stem),
                ["Analysed", *_at_most(list(self._analysed()))],
            ),
        ]

    def _analysed(self) -> Iterator[str]:
        common = self.flow.common_rows or {}
        for name, entry in self.result["analyses"].items():
            if entry.get("n") and not entry.get("privacy"):
                sizes = _n(entry["n"])
                if self.flow.cluster:
                    sizes = f"({numbers.counted(entry['n'], 'row')})"
                yield f"• {name} {sizes}"
                if name in common:
                    yield f"\N{EM DASH} {self._count(common[name])} left out for common rows"

    def _draw(self, axes: "Axes") -> None:
        from matplotlib.patches import Rectangle

        narrow = axes.bbox.width / axes.figure.dpi < 4
        assessed, excluded, eligible, *arms, analysed = boxes = self._boxes(narrow)
        axes.set(xlim=(0, _WIDTHS[narrow]), ylim=(analysed.bottom, 0))
        axes.set_axis_off()
        for box in boxes:
            bottom = max(arm.bottom for arm in arms) if box in arms else box.bottom
            size = box.width, bottom - box.top
            axes.add_patch(
                Rectangle((box.left, box.top), *size, fill=False, ec=INK, lw=0.8, clip_on=False)
            )
            listed = len(box.paragraphs) > 1
            x, y = box.left + _PADDING if listed else box.middle, (box.top + bottom) / 2
            axes.text(
                x,
                y,
                box.text,
                ha="left" if listed else "center",
                va="center",
                color=INK,
                linespacing=1.35,
            )

        def arrow(start: tuple[float, float], end: tuple[float, float]) -> None:
            look = {"arrowstyle": "-|>", "color": INK, "lw": 0.8, "shrinkA": 0, "shrinkB": 0}
            axes.annotate("", end, start, arrowprops=look)

        stem = excluded.left - 0.08 * _WIDTHS[narrow]
        arrow((stem, assessed.bottom), (stem, eligible.top))
        level = (excluded.top + excluded.bottom) / 2
        arrow((stem, level), (excluded.left, level))
        fork = eligible.bottom + _GAP
        for arm in arms:
            path = [eligible.middle, eligible.middle, arm.middle], [eligible.bottom, fork, fork]
            axes.plot(*path, color=INK, linewidth=0.8)
            arrow((arm.middle, fork), (arm.middle, arm.top))


def _n(count: int | None) -> str:
    """It does not break across lines."""
    return (
        f"(n\N{NO-BREAK SPACE}=\N{NO-BREAK SPACE}{numbers.count(count)})"
        if count is not None
        else "(withheld)"
    )


def _at_most(lines: list[str]) -> list[str]:
    if len(lines) <= _MOST_LISTED:
        return lines
    return [*lines[: _MOST_LISTED - 1], "and others, which the tables give"]
