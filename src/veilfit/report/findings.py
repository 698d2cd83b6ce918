"""What a study found about one site's own rows. It is for that site's steward, and never left."""

from collections.abc import Mapping
from pathlib import Path

from veilfit.common.text import printable
from veilfit.display import gain, numbers
from veilfit.report.exports import as_csv
from veilfit.report.writing import write_whole

# By analysis.
AllFindings = Mapping[str, gain.Findings]

_STEM = "this-site"
_HEADING = "These figures are about this site's own rows. They were sent to nobody."


def finding_lines(findings: AllFindings) -> list[str]:
    return [
        f"Analysis {analysis!r}: {said}"
        for analysis, figures in findings.items()
        for said in _sentences(figures)
    ]


def write_findings(findings: AllFindings, folder: Path) -> None:
    """In words as this-site.txt, and in full as this-site.csv. No report links to them."""
    if not findings:
        return
    lines = [_HEADING, *map(printable, finding_lines(findings))]
    write_whole(folder / f"{_STEM}.txt", "\n".join(lines) + "\n")
    records = [
        {"analysis": analysis, "figure": what, "value": value}
        for analysis, figures in findings.items()
        for what, value in figures.items()
    ]
    write_whole(folder / f"{_STEM}.csv", as_csv(records))


def _sentences(figures: gain.Findings) -> list[str]:
    if gain.ROWS in figures:
        return [gain.gain_sentence(figures)]
    return [f"{what}: {numbers.number(value, 4) or 'unknown'}" for what, value in figures.items()]
