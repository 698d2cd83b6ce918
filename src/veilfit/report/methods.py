"""A methods paragraph, built from what ran."""

from collections.abc import Iterator

from veilfit.errors import listing
from veilfit.report import numbers
from veilfit.report.account import SEALS, is_rehearsal
from veilfit.report.subject import MODEL_NAMES, Document, Subject, subjects
from veilfit.report.tables.km import has_late_entry
from veilfit.report.tables.regression import INTERCEPT, has_intervals


def methods(result: Document) -> list[str]:
    """A paragraph on the study, then one for each analysis."""
    return [_study(result), *(" ".join(_analysis(s)) for s in subjects(result).values())]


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
    if "demo" in result:
        return f"{said} A demo makes several runs; one has the fingerprint {result['fingerprint']}."
    return f"{said} The study's fingerprint is {result['fingerprint']}."


def _analysis(subject: Subject) -> Iterator[str]:
    name = f"Analysis \u2018{subject.name}\u2019"
    if subject.refused:
        yield f"{name} was refused, and has no result."
        return
    entry, keys = subject.entry, subject.keys
    formula = entry.get("formula", keys.get("formula"))
    yield f"{name} ({formula}):" if formula else f"{name}:"
    parts = {"table1": _table1, "km": _km, "fedavg": _fedavg, "custom": _custom}
    yield from parts.get(subject.model, _regression)(subject)
    if grid := keys.get("grid"):
        step, end = numbers.plain(grid["step"]), numbers.plain(grid["end"])
        use = f"Time was grouped in steps of {step}"
        if "pieces" in entry:
            use = f"The baseline hazard had {numbers.counted(entry['pieces'], 'constant piece')}"
        yield f"{use}, and follow-up was censored at {end}."
    if entry.get("left_out"):
        yield f"{_left_out(subject)} ({numbers.count(entry['left_out'])}) were left out."
    elif entry.get("left_out", 0) is None:
        yield f"{_left_out(subject)} (too few to count here) were left out."
    if others := entry.get("common_rows_with"):
        names = listing([f"\u2018{other}\u2019" for other in others])
        yield f"These include rows that {names} could not use, lest subtraction show a few people."
    if "late_entrants_left_out" in entry:
        yield "Events in the time step in which a person entered were left out."
    if entry.get("sites", subject.result["sites"]) < subject.result["sites"]:
        yield f"{entry['sites']} of the {subject.result['sites']} sites had a usable row."
    if spent := entry.get("privacy"):
        yield (
            "Each person's contribution was bounded and the sites added Gaussian noise, for "
            f"differential privacy at {subject.guarantee}, while no more than {spent['colluding']} "
            "of the sites collude. Counts are noisy, and estimates differ from the pooled fit's."
        )


def _left_out(subject: Subject) -> str:
    reasons = ["a missing value"]
    if subject.keys.get("weights") or "trials" in subject.entry:
        reasons.append("a weight of 0")
    if subject.shares_baseline and has_late_entry(subject):
        reasons.append("no time at risk on the grid")
    return f"Rows with {' or '.join(reasons)}"


def _table1(subject: Subject) -> Iterator[str]:
    entry = subject.entry
    variables = entry["variables"].values()
    by = f" by {subject.labels.bare(entry['by'])}" if entry.get("by") else ""
    yield f"Characteristics were summarised{by}."
    if any(found["kind"] == "number" for found in variables):
        yield "Numbers are given as mean (SD), and as median and quartiles from pooled counts."
    if any(found.get("smd") is not None for found in variables):
        yield "Groups were compared by standardised mean differences."
    if not subject.private and (least := subject.result["plan"]["rules"]["min_cell"]) > 1:
        yield f"Any count below {least} was withheld, with the figures that would reveal it."


def _km(subject: Subject) -> Iterator[str]:
    entry = subject.entry
    if subject.private:
        yield f"Survival was estimated from noisy counts ({entry.get('method', 'life table')})."
    else:
        yield "Survival was estimated by the Kaplan-Meier method, with Greenwood's variance."
    if entry.get("logrank"):
        yield "Groups were compared by the log-rank test."
    if entry.get("merged"):
        least = subject.result["plan"]["rules"]["min_cell"]
        yield f"Time steps with counts below {least} were merged in the curves."


def _regression(subject: Subject) -> Iterator[str]:
    entry, keys = subject.entry, subject.keys
    said = f"{MODEL_NAMES[subject.model]} was fitted"
    if entry.get("method"):
        said = f"{MODEL_NAMES[subject.model]} was fitted by another method ({entry['method']})"
    if entry.get("stratified_by"):
        said += f", stratified by {' and '.join(entry['stratified_by'])}"
    if subject.shares_baseline:
        said += ", with one baseline hazard for all sites"
    if entry.get("ties"):
        said += f", with {entry['ties'].title()}'s method for ties"
    if keys.get("weights"):
        said += f", weighted by {subject.labels.bare(keys['weights'])}"
    yield f"{said}."
    if "screened_from" in entry:
        kept = len(entry["coefficients"].keys() - {INTERCEPT})
        yield f"{entry['screened_from']:,} terms were screened to {kept:,} by pooled score tests."
    yield from _penalty(subject)
    if entry.get("merged"):
        least = subject.result["plan"]["rules"]["min_cell"]
        yield f"Time steps were merged until none covered fewer than {least} people."
    if subject.private and entry.get("converged") is False:
        yield "The fit had not come to rest when its fixed number of rounds ran out."
    if entry.get("separated"):
        yield f"No finite estimate exists for {listing(entry['separated'])} (separation)."
    elif not subject.private:
        solver = "consensus ADMM" if entry.get("solver") == "admm" else "Newton's method"
        ending = "converged in" if entry["converged"] else "had not converged after"
        yield f"The fit, by {solver}, {ending} {numbers.counted(entry['iterations'], 'iteration')}."
    if has_intervals(subject):
        yield _intervals(subject)
    if entry.get("proportional_hazards"):
        yield "Proportional hazards were checked by a score test on untransformed time."


def _penalty(subject: Subject) -> Iterator[str]:
    entry = subject.entry
    sizes = {key: entry[key] for key in ("l1", "l2") if entry.get(key)}
    if sizes:
        kind = "An elastic-net" if len(sizes) == 2 else "A lasso" if "l1" in sizes else "A ridge"
        given = ", ".join(f"{key} = {size:.4g}" for key, size in sizes.items())
        scale = "standardised" if subject.keys.get("standardize", True) else "unscaled"
        yield f"{kind} penalty ({given}) was applied to {scale} terms."
    if cv := entry.get("cv"):
        yield f"l1 was chosen for the least error in {cv['folds']}-fold cross-validation."


def _intervals(subject: Subject) -> str:
    if subject.private:
        return "The 95% intervals allow for the privacy noise."
    kind = subject.entry.get("se_type", "model")
    errors = {"model": "model-based", "robust": "robust (HC0)", "cluster": "cluster-robust (HC0)"}
    reference = "the t distribution" if subject.model == "linear" else "Wald's method"
    if "df_residual" in ((subject.entry.get("tests") or {}).get("wald") or {}):
        reference = f"the t distribution on {subject.entry['clusters'] - 1:,} degrees of freedom"
    said = f"The 95% intervals and two-sided p-values use {reference} and {errors[kind]}"
    by = f", clustered by {subject.keys['cluster']}" if kind == "cluster" else ""
    return f"{said} standard errors{by}."


def _fedavg(subject: Subject) -> Iterator[str]:
    entry, keys = subject.entry, subject.keys
    what = "network" if entry.get("weights") else f"{entry.get('family', 'logistic')} model"
    rounds = numbers.counted(keys["rounds"], "round")
    yield f"A {what} was trained by federated averaging for {rounds}."
    if subject.private:
        yield "Each round took one step along the clipped gradients of the rows that took part."
    else:
        yield f"Local epochs in each round: {keys['local_epochs']:,}."
    if keys.get("participation", 1) < 1:
        yield f"Each round sampled sites, with a participation of {keys['participation']:g}."
    if entry.get("held_out"):
        yield "Performance was measured on held-out rows, totalled over the sites."
    if entry.get("plugin"):
        yield from _custom(subject)


def _custom(subject: Subject) -> Iterator[str]:
    plugin = subject.entry["plugin"]
    yield f"The model is the plug-in {plugin['name']} {plugin['version']}."
