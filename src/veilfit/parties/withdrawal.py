"""What a lead can do once sites have withdrawn."""

from collections.abc import Sequence

from veilfit.common.errors import listing
from veilfit.common.shell import quoted
from veilfit.parties.study_file import StudyFile
from veilfit.privacy.rosters import LEAST_SITES, exposed_sites
from veilfit.protocol.earlier import Earlier


def way_on(file: StudyFile, account: Earlier, gone: Sequence[str]) -> str:
    """It names only commands that `amend` would take. `account` is the study's own."""
    study, names = file.name[:8], listing(list(map(repr, gone)))
    rules = file.record.raw_plan.get("rules", {})
    amend = f"veilfit study amend {study}"
    staying = [site.key for site in file.record.members if site.name not in gone]
    lacking = rules.get("min_sites", LEAST_SITES) - len(staying)
    roster = " ".join(
        [*(f"--drop {quoted(name)}" for name in gone), *["--site NAME=KEY"] * lacking]
    )
    said = (
        f"{names} {'have' if gone[1:] else 'has'} withdrawn, so the study cannot finish. End it "
        f"with `veilfit study cancel {study}`. A site that will come back can approve "
        f"`{amend} --out NEW.json`."
    )
    opened = [own.keys for own in [*file.record.earlier, account] if own.has_exact_totals]
    newcomers = [f"newcomer {number}" for number in range(lacking)]
    if rules.get("allow_site_results") or not exposed_sites([*opened, staying + newcomers]):
        return f"{said} To go on without {names}: `{amend} {roster} --out NEW.json`."
    return (
        f"{said} Sites have been asked for totals, so going on without {names} would show sites' "
        "own sums by subtraction. If each site that leaves or joins agrees to that, run "
        f"`{amend} --save-plan PLAN`, set allow_site_results = true under [rules] there, and run "
        f"`{amend} PLAN {roster} --out NEW.json`. If not, the sites that you drop and add must "
        "together be three or more."
    )
