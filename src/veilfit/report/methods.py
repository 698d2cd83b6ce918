"""A methods paragraph, built from what ran."""

from veilfit.analyses import views
from veilfit.display import numbers
from veilfit.display.view import Document
from veilfit.report.account import SEALS, is_rehearsal


def methods(result: Document) -> list[str]:
    """A paragraph on the study, then one for each analysis."""
    return [_study(result), *(" ".join(view.methods()) for view in views(result).values())]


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
    if any(view.names_sites and view.entry["opened"] for view in views(result).values()):
        said += " The plan allowed each site's own results to be opened too, by name."
    if "demo" in result:
        return f"{said} A demo makes several runs; one has the fingerprint {result['fingerprint']}."
    return f"{said} The study's fingerprint is {result['fingerprint']}."
