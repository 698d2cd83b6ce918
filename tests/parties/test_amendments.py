"""An amendment opens nothing that the totals before it would turn into a site's or a person's."""

import itertools
import json
import random

import msgspec
import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
import tomli_w
from parties.consortium import MASKS, SITES, WAITING, Consortium
from parties.every_model import PLANS, site_frames
from support import cohort

from veilfit.analyses import CATALOGUE, parse_plan
from veilfit.data.sites import site_tables
from veilfit.mailbox.memory import MemoryMailbox
from veilfit.parties.lead import keep_study
from veilfit.parties.study_file import read_study, sign_study
from veilfit.privacy.rosters import exposed_sites
from veilfit.protocol.coordinator import Coordinator
from veilfit.protocol.earlier import Earlier, Opened
from veilfit.protocol.identity import Identity
from veilfit.protocol.site import Site, prepare
from veilfit.protocol.study import LEAD, Study
from veilfit.store.home import Home

FILLED = "[derive]\nw_filled = 'ifelse(is.na(w), 0, w)'\n"
NAMING = "[rules]\nallow_site_results = true\n"


def linear(formula, name="fit", more=""):
    return f'[[analysis]]\nname = "{name}"\nmodel = "linear"\nformula = "{formula}"\n{more}\n'


def frames(sites=3, gaps=1):
    found = cohort(sites)
    found["s1"].loc[: gaps - 1, "w"] = np.nan
    return found


class Line:
    """A study and its amendments, in one process."""

    def __init__(self, rows):
        self.sites = site_tables(rows, None)
        self.keys = {name: Identity() for name in rows}
        self.lead, self.earlier = Identity(), []

    def run(self, plan, names=None, until=None):
        plan = self.sites.complete(parse_plan(plan))
        tables = [table for table in self.sites.tables if not names or table.site in names]
        roster = {table.site: self.keys[table.site].public for table in tables}
        study = Study.create(plan, self.lead.public, roster, CATALOGUE, self.earlier)
        study = Study(json.loads(json.dumps(study.document)), CATALOGUE)
        lead, box = Coordinator(study, self.lead), MemoryMailbox(study.sites)
        sites = [Site(study, self.keys[table.site], prepare(study, table)) for table in tables]
        for site in sites:
            box.send(site.state.last_reply)
        while lead.state.result_json is None and not (until and until(lead)):
            for reply in box.receive(LEAD):
                for data in lead.receive(reply):
                    box.send(data)
            for number, site in enumerate(sites, 1):
                for data in box.receive(number):
                    if reply := site.receive(data).data:
                        box.send(reply)
        assert all(site.state.opened == lead.state.opened for site in sites)
        name, opened = study.fingerprint.hex(), lead.state.opened
        self.earlier.append(Earlier(name, study.members, study.raw_plan, True, True, opened))
        return lead

    def refusals(self, plan, names=None):
        """By analysis, at the gate."""
        lead = self.run(plan, names, until=lambda lead: not lead.gate.waiting)
        return {lead.study.models[i].name: str(why) for i, why in lead.gate.refused.items()}


def plan(*formulas, **keys):
    entries = [own if isinstance(own, dict) else {"formula": own} for own in formulas]
    named = [{"name": f"a{i}", "model": "linear"} | own for i, own in enumerate(entries)]
    return {"scheme": "masks", "analysis": named} | keys


@pytest.mark.parametrize(("gaps", "refused"), [(0, False), (1, True), (4, True), (5, False)])
def test_a_new_covariate_is_refused_where_a_few_people_lack_it(gaps, refused):
    line = Line(frames(gaps=gaps))
    line.refusals(plan("time ~ x"))
    found = line.refusals(plan("time ~ x", "time ~ x + w"))
    assert list(found) == ["a1"] * refused
    assert not refused or "w_filled = 'ifelse(is.na(w), 0, w)'" in found["a1"]


def test_both_ways_on_work_and_a_refused_analysis_stands_in_nobodys_way():
    line = Line(frames())
    line.refusals(plan("time ~ x"))
    assert line.refusals(plan("time ~ x + w"))
    assert not line.refusals(plan("time ~ x + f", derive={"f": "ifelse(is.na(w), 0, w)"}))
    assert not line.refusals(plan("time ~ x + w", rules={"min_cell": 1}))


def test_the_pooled_difference_counts_and_not_any_one_sites():
    rows = cohort()
    for frame in rows.values():
        frame.loc[:1, "w"] = np.nan
    line = Line(rows)
    line.refusals(plan("time ~ x"))
    assert not line.refusals(plan("time ~ x + w"))


def test_people_are_counted_and_not_their_rows():
    rows = frames(gaps=8)
    rows = {
        name: own.assign(id=[f"{name} {i // 4}" for i in own.index]) for name, own in rows.items()
    }
    line = Line(rows)
    line.refusals(plan({"formula": "time ~ x", "cluster": "id"}))
    assert line.refusals(plan("time ~ x + w"))


def test_every_study_of_the_line_is_compared_and_each_with_its_own_eligibility():
    line, third = Line(frames()), sorted(pd.concat(frames()).z)[2]
    line.refusals(plan("time ~ x"))
    assert not line.refusals(plan("time ~ x", eligibility=[{"label": "Up", "keep": "z > 0"}]))
    criterion = {"label": "Nearly all", "keep": f"z > {third}"}
    refusal = line.refusals(plan("time ~ x", eligibility=[criterion]))["a0"]
    assert line.earlier[0].fingerprint[:8] in refusal


def test_rows_that_were_made_common_stay_so():
    line, both = Line(frames()), ("time ~ x", "time ~ x + w")
    line.refusals(plan(*both))
    assert not line.refusals(plan(*both, "time ~ z"))
    assert line.refusals(plan("time ~ x"))


def test_a_column_that_is_capped_for_one_person_is_refused():
    line, second = Line(frames()), sorted(pd.concat(frames()).x)[-2]
    line.refusals(plan("time ~ x"))
    assert (
        "parts from 'x'"
        in line.refusals(plan("time ~ c", derive={"c": f"pmin(x, {second})"}))["a0"]
    )
    assert not line.refusals(plan("time ~ c", derive={"c": "pmin(x, 0)"}))


def test_two_halves_may_not_leave_one_person_of_an_old_whole():
    line = Line(frames())
    line.refusals(plan("time ~ x"))
    halves = [{"formula": "time ~ x", "subset": own} for own in ("w > 0", "w <= 0")]
    assert line.refusals(plan(*halves))


def test_a_site_of_two_people_is_not_dropped_or_added_even_by_name():
    rows, naming = cohort(4), {"rules": {"allow_site_results": True}}
    for size, refused in ((2, True), (5, False)):
        for first, second in itertools.permutations([SITES, [*SITES, "s3"]]):
            line = Line(rows | {"s3": rows["s3"][:size]})
            line.refusals(plan("time ~ x"), first)
            assert bool(line.refusals(plan("time ~ x", **naming), second)) == refused


def test_three_added_sites_must_all_have_rows():
    rows = cohort(6)
    for empty, refused in (([], False), (["s5"], True)):
        line = Line(rows | {name: rows[name].assign(x=np.nan) for name in empty})
        line.refusals(plan("time ~ x"), SITES)
        assert bool(line.refusals(plan("time ~ x"))) == refused


@pytest.mark.parametrize(
    ("first", "second", "empty", "refused"),
    [
        ("0123", "01245", "45", True),
        ("0123", "01245", "", False),
        ("012345", "012", "45", True),
        ("012345", "012", "", False),
    ],
)
def test_a_site_without_rows_hides_no_dropped_site(first, second, empty, refused):
    rows = cohort(6)
    line = Line(rows | {f"s{n}": rows[f"s{n}"].assign(x=np.nan) for n in empty})
    line.refusals(plan("time ~ x"), [f"s{n}" for n in first])
    found = line.refusals(plan("time ~ x"), [f"s{n}" for n in second])
    assert ("own sums" in found.get("a0", "")) == refused


@pytest.mark.parametrize("least", [1, 5])
def test_a_new_covariate_that_one_site_lacks_would_show_that_sites_sums(least):
    rows, rules = cohort(4), {"min_cell": least}
    line = Line(rows | {"s3": rows["s3"].assign(w=np.nan)})
    line.refusals(plan("time ~ x", rules=rules))
    found = line.refusals(plan("time ~ x", "time ~ x + w", rules=rules))
    assert list(found) == ["a1"] and "own sums" in found["a1"]
    assert not line.refusals(plan("time ~ x + w", rules=rules | {"allow_site_results": True}))


def test_a_threshold_that_moves_past_one_person_is_refused_in_a_formula_too():
    rows = cohort()
    value = float(rows["s0"].x.abs().min()) * np.sign(rows["s0"].x[rows["s0"].x.abs().idxmin()])
    formulas = [f"time ~ I(x {sign} {float(value)!r})" for sign in (">=", ">")]
    line = Line(rows)
    assert not line.refusals(plan(formulas[0])) and not line.refusals(plan(formulas[0]))
    assert "parts from" in line.refusals(plan(formulas[1]))["a0"]
    assert not line.refusals(plan("time ~ I(x > 0.5) + exp(x)"))
    assert all(
        "parts from" in why for why in map(Line(rows).refusals(plan(*formulas)).get, ["a0", "a1"])
    )


def test_a_term_is_compared_with_its_column_only_where_that_is_summed_too():
    rows = {name: own.assign(state=own.event) for name, own in cohort().items()}
    rows["s0"].loc[:1, "state"] = 2
    line, columns = Line(rows), {"state": {"bounds": [0, 2]}}
    assert not line.refusals(plan("I(state == 1) ~ x", columns=columns))
    assert "parts from" in line.refusals(plan("state ~ x", columns=columns))["a0"]


def test_a_new_missing_code_may_not_change_one_persons_derived_value():
    rows, derive = cohort(), {"f": "ifelse(is.na(x), 0, x)"}
    line = Line(rows)
    line.refusals(plan("time ~ f", derive=derive))
    columns = {"x": {"missing": [float(rows["s0"].x[0])]}}
    assert "parts from" in line.refusals(plan("time ~ f", derive=derive, columns=columns))["a0"]


def test_the_way_on_from_an_old_analysis_that_lacked_a_row_works():
    line = Line(frames())
    line.refusals(plan("time ~ x + w"))
    assert "subset = '!is.na(w)'" in line.refusals(plan("time ~ x"))["a0"]
    assert not line.refusals(plan({"formula": "time ~ x", "subset": "!is.na(w)"}))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["exact", "cohort", "imputed", "by site", "validated"])
def test_no_model_is_refused_for_being_repeated(name):
    line = Line(site_frames())
    assert line.refusals(PLANS[name]).keys() == line.refusals(PLANS[name]).keys()


def test_exposed_sites_are_those_that_some_signed_sum_of_rosters_leaves():
    assert exposed_sites(["abc", "abcdef", "abcghi", "abcdefghij"]) == ["j"]
    rng = random.Random(0)
    for _ in range(200):
        rosters = [rng.sample("abcdefg", rng.randint(3, 7)) for _ in range(rng.randint(1, 3))]
        matrix = np.array([[site in own for site in "abcdefg"] for own in rosters], int)
        weights = np.array(list(itertools.product(range(-2, 3), repeat=len(rosters))))
        sizes = np.count_nonzero(weights @ matrix, axis=1)
        assert bool(exposed_sites(rosters)) == bool(((sizes > 0) & (sizes < 3)).any()), rosters


@pytest.fixture
def group(tmp_path):
    with Consortium(tmp_path, frames(4)) as consortium:
        consortium.keys["s3"] = consortium.do("s3", "key").out.strip()
        yield consortium


def amend(group, text=None, *more, status=0):
    new = group.folder / f"amended-{len(list(group.folder.glob('amended-*')))}.json"
    if text:
        group.plan.write_text(MASKS + text)
    arguments = group.study, *[group.plan] * bool(text), "--out", new, *more
    ran = group.do("lead", "study", "amend", *arguments, status=status)
    group.study = new if new.exists() else group.study
    return ran


def approve_as_before(group, sites=SITES, status=0):
    ran = [group.do(s, "site", "approve", group.study, "--yes", status=status) for s in sites]
    return ran[0]


def with_four(group, trips):
    group.create(MASKS + linear("time ~ x"), "--site", f"s3={group.keys['s3']}")
    for site in [*SITES, "s3"]:
        group.approve(site)
    for _ in range(trips):
        for party in [*SITES, "s3", "lead"]:
            group.visit(party)


def resigned(group, **changes):
    """The lead edits its study, as one who means harm would."""
    file = read_study(group.study)
    with Home(group.home("lead")) as home:
        study = Study(msgspec.to_builtins({**file.record.document, **changes}), CATALOGUE)
        file = sign_study(study, file.mailbox, home.identity())
        keep_study(home, file)
    group.study.write_text(file.text)


@pytest.mark.slow
def test_a_reviewers_covariate_from_its_refusal_to_its_fit(group):
    renamed = pd.read_csv(group.data("s0")).rename(columns={"x": "Marker"})
    renamed.to_csv(group.data("s0"), index=False)
    (mapping := group.folder / "map.toml").write_text('[columns]\nx = "Marker"')
    group.create(MASKS + linear("time ~ x") + linear("event ~ z", "untouched"))
    (own_view := group.folder / "drive").symlink_to(group.mailbox)
    group.approve("s0", "--map", mapping, "--mailbox", own_view, "--dataset", "ward")
    for site in SITES[1:]:
        group.approve(site)
    group.finish()

    amend(group, linear("time ~ x + w") + linear("event ~ z", "untouched"))
    page = approve_as_before(group).says("was time ~ x", "is time ~ x + w", "'w'").out
    assert "event ~ z" not in page and "outside audit" not in page
    group.visit("s0").says(f"Pass on: {own_view}")
    while (ran := group.visit("lead")).status == WAITING:
        for site in SITES:
            group.visit(site)
    ran.says("fewer than min_cell = 5", "[derive]", "lower min_cell")
    assert "s1" not in ran.err and ran.json["analyses"]["untouched"]["n"] == 120

    amend(group, FILLED + linear("time ~ x + w_filled"))
    approve_as_before(group)
    fit = group.finish()["analyses"]["fit"]["coefficients"]
    pooled = smf.ols("time ~ x + w", pd.concat(list(frames(4).values())[:3]).fillna(0)).fit()
    assert fit["w_filled"]["estimate"] == pytest.approx(pooled.params["w"])
    assert len(group.do("s0", "site", "budget", "ward", "--json").json["exact"]) == 5
    group.log("s0")


def test_a_site_can_be_dropped_until_sites_have_been_asked(group):
    with_four(group, trips=1)
    first = group.study
    amend(group, None, "--drop", "s3").says("Do not run")
    approve_as_before(group).says("Dropped: 's3'")
    group.do("s0", "site", "run", first, "--once", status=2).says("replaced here")


@pytest.mark.slow
def test_after_that_it_takes_allow_site_results(group):
    with_four(group, trips=5)
    amend(group, None, "--drop", "s3", status=2).says("own sums of 's3'", "allow_site_results")
    amend(group, NAMING + linear("time ~ x"), "--drop", "s3")
    approve_as_before(group).says("own sums of 's3'")
    assert group.finish()["analyses"]["fit"]["n"] == 120
    amend(group, linear("time ~ x + z"), status=2).says("own sums of 's3'")
    amend(group, linear("event ~ z"))


@pytest.mark.slow
def test_sites_take_no_leads_word_for_what_was_opened(group):
    with_four(group, trips=5)
    amend(group, linear("time ~ x + w"))
    honest = group.study.read_text()
    (told,) = read_study(group.study).record.earlier
    three = told.sites[:3]
    for lie, sites in (
        ({"opened": Opened()}, told.sites),
        ({"asked": False}, three),
        ({"sites": three}, three),
        ({"plan": told.plan | {"analysis": plan("event ~ z")["analysis"]}}, told.sites),
    ):
        resigned(group, earlier=[msgspec.structs.replace(told, **lie)], sites=sites)
        approve_as_before(group, ["s0"], status=2).says("says less of study")
        group.study.write_text(honest)

    resigned(group, earlier=[], sites=three)
    group.approve("s0", status=2).says("over another roster", "own sums of 's3'")
    resigned(group, sites=told.sites)
    group.approve("s0").says("is not an amendment", told.fingerprint[:8])

    group.study.write_text(honest)
    approve_as_before(group, ["s0"])
    approved = told.fingerprint, read_study(group.study).name
    amend(group, linear("time ~ z"))
    for listed in [o for o in read_study(group.study).record.earlier if o.fingerprint in approved]:
        resigned(group, earlier=[listed])
        approve_as_before(group, ["s0"], status=2).says("leaves out study")


@pytest.mark.slow
def test_an_old_study_that_went_on_after_its_amendment_was_made_is_noticed(group):
    with_four(group, trips=1)
    first = group.study
    amend(group, None, "--drop", "s3")
    amendment, group.study = group.study, first
    for party in [*SITES, "s3", "lead"] * 2:
        group.visit(party)
    group.study = amendment
    approve_as_before(group, ["s0"], status=2).says("study amend` again")


@pytest.mark.slow
def test_data_may_gain_a_column_but_no_row(group):
    whole = pd.read_csv(group.data("s0"), dtype=str)
    whole.drop(columns="z").to_csv(group.data("s0"), index=False)
    group.begin(MASKS + linear("time ~ x")).finish()
    amend(group, linear("time ~ x + z"))
    approve_as_before(group, ["s0"], status=2).says("no column 'z'")
    whole[1:].to_csv(group.data("s0"), index=False)
    approve_as_before(group, ["s0"], status=2).says("it has 39 rows, and had 40")
    whole[::-1].to_csv(group.data("s0"), index=False)
    approve_as_before(group)
    assert group.finish()["analyses"]["fit"]["n"] == 120


@pytest.mark.slow
def test_a_streamed_database_is_compared_row_by_row(group):
    import sqlite3

    rows = pd.read_csv(group.data("s1"))
    with sqlite3.connect(group.folder / "s1.db") as db:
        pd.concat([rows, rows[5:9]]).to_sql("rows", db, index=False)
    db.close()
    (mapping := group.folder / "map.toml").write_text("chunk_rows = 7")
    group.begin(MASKS + linear("time ~ x"))
    url = f"sqlite:///{group.folder / 's1.db'}"
    group.do("s1", "site", "approve", group.study, url, "--map", mapping, "--yes")
    group.finish()
    amend(group, linear("time ~ x + z") + linear("time ~ x + w", "gap"))
    approve_as_before(group)
    while (ran := group.visit("lead")).status == WAITING:
        for site in SITES:
            group.visit(site)
    assert ran.json["analyses"]["fit"]["n"] == 124 and "refused" in ran.json["analyses"]["gap"]


@pytest.mark.slow
def test_a_dry_run_binds_the_real_study_to_nothing(group):
    group.create(MASKS + "[columns]\nveilfit_mock = {}\n" + linear("time ~ x"))
    group.do("lead", "mock", group.plan, "--out", group.folder)
    for number, site in enumerate(SITES, 1):
        rows = group.folder / f"mock-site{number}.csv"
        group.do(site, "site", "approve", group.study, rows, "--yes").says("is a dry run")
    group.finish()
    amend(group, linear("time ~ x"), "--site", f"s3={group.keys['s3']}")
    approve_as_before(group, ["s0"], status=2).says("holds mock rows")
    group.approve("s0").says("is data set 's0'")


def test_an_amendment_takes_over_the_budget_that_its_study_held(group):
    private = PLANS["private"] | {"analysis": [{**plan("x ~ z")["analysis"][0], "epsilon": 1.0}]}
    group.do("s0", "site", "budget", "s0", "--epsilon", 1, "--person-is-row")
    group.create(tomli_w.dumps(private))
    group.approve("s0")
    amend(group, None, "--site", f"s3={group.keys['s3']}")
    approve_as_before(group, ["s0"]).says("Added: 's3'")
    assert group.do("s0", "site", "budget", "s0", "--json").json["committed"] == pytest.approx(1)


@pytest.mark.slow
def test_separate_processes_amend_a_study_over_a_relay(group):
    group.start_relay()
    group.begin(linear("time ~ x")).run_everyone()
    amend(group, FILLED + linear("time ~ x") + linear("time ~ x + w_filled", "reviewer"))
    approve_as_before(group).says("'reviewer' is new", "ifelse(is.na(w), 0, w)")
    assert group.run_everyone()["analyses"]["reviewer"]["n"] == 120
    group.do("lead", "study", "delete", group.study)
