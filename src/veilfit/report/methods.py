"""A methods paragraph, built from what ran."""

from collections.abc import Iterator

from veilfit.analyses import views
from veilfit.common.errors import listing
from veilfit.display import mock, numbers
from veilfit.display.flow import FlowView
from veilfit.display.view import Document
from veilfit.report.account import SEALS, is_rehearsal


def methods(result: Document) -> list[str]:
    """A paragraph on the study, one on its rows, and then one for each analysis."""
    analyses = (" ".join(view.methods()) for view in views(result).values())
    return [_study(result), *filter(None, [" ".join(_cohort(result))]), *analyses]


def _cohort(result: Document) -> Iterator[str]:
    plan = result.get("plan", {})
    if derived := [f"{name} = {text}" for name, text in plan.get("derive", {}).items()]:
        yield f"Each site derived these columns in the same way: {'; '.join(derived)}."
    if plan.get("eligibility"):
        criteria = "; ".join(f"{own['label']} ({own['keep']})" for own in plan["eligibility"])
        yield f"Each site applied these eligibility criteria, in order: {criteria}."
    if "flow" in result:
        yield FlowView(result).sentence()
    if compared := result.get("harmonisation"):
        far = [name for name, sites in compared.items() if sites]
        found = f"some were far off in {listing(far)}" if far else "none was far off"
        yield (
            "To find a wrong unit or coding, sites with enough rows compared their own columns "
            f"with a pooled summary; {found}."
        )


def _study(result: Document) -> str:
    sites, seal = result["sites"], SEALS[result["scheme"]]
    software = f"veilfit {result['veilfit']}"
    rounds = numbers.counted(result["rounds"], "round")
    if is_rehearsal(result):
        said = (
            f"The analyses were rehearsed with {software} on one machine that held the rows of "
            f"all {sites} sites. The simulated sites exchanged sums sealed by {seal}, in {rounds}."
        )
    else:
        said = (
            f"{sites} sites took part, and used {software} without pooling rows. Each "
            f"site sent sums sealed by {seal}, and only totals across sites were opened, in "
            f"{rounds}."
        )
    if mock.is_mock(result):
        said = f"{mock.WARNING} {said}"
    if any(view.names_sites and view.entry["opened"] for view in views(result).values()):
        said += " The plan allowed each site's own results to be opened too, by name."
    if "demo" in result:
        return f"{said} A demo makes several runs; one has the fingerprint {result['fingerprint']}."
    return f"{said} The study's fingerprint is {result['fingerprint']}."
