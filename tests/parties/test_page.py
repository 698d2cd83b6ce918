"""Each sentence about privacy is on the approval page when it is true, and only then."""

import re

import pytest
import tomli_w
from learning.cases import forget_example, install_example
from parties.consortium import SITES, Consortium
from parties.every_model import PLANS, site_frames, with_sources

EXACT, PRIVATE, PLUGINS = (
    {analysis["name"]: analysis for analysis in PLANS[name]["analysis"]}
    for name in ("exact", "private", "plugins")
)
FIT, CURVES, TABLE, PLUGIN = EXACT["logistic"], EXACT["km"], EXACT["table1"], PLUGINS["probit"]
NOISY = PRIVATE["linear"]

SENTENCES = {
    "derives": "your site derives each query from the plan and the totals so far",
    "lead chooses": "the lead chooses the queries. One who means to can recover one of your rows",
    "sites subtract": "Sites see totals too, so all the other sites together can subtract",
    "lead alone": "(the lead's alone)",
    "lead is a site": "THE LEAD IS ALSO A SITE, so your site's checks do not bind it",
    "weaker": "WEAKER THAN THE DEFAULT",
    "not weaker": "No rule is weaker than the default",
    "check is off": "- sites_check = False (default True): sites see only the rules' counts",
    "gate": "that the rules need (every party sees these)",
    "sites, not people": "totals protect sites and not people",
    "a site can steer": "One site that sends false numbers can steer an honest lead's queries",
    "a plan can single out": "its terms or analyses can be chosen to single out one person",
    "honest totals": "Honest totals can show much",
    "no noise": "This study is exact: it adds no noise",
    "spends": "This study will spend epsilon",
    "sample": "The lead sees only totals over all sites or a sample",
    "all sites": "The lead sees only totals over all sites.",
    "encrypted": "encrypted under a key of which every site holds a share",
    "masks alone": "masked, without the default's second layer",
    "named": "YOUR SITE'S OWN RESULTS MAY BE SHOWN, BY NAME",
    "named figures": "the lead and every other site see your site's own figures",
    "besides named": "Besides the sites' own results, the lead sees only totals over all sites.",
    "groups' means": "So one whose number of rows nobody shares can show its means",
    "no row": "No row leaves",
    "unvouched": "veilfit cannot vouch for what leaves",
    "collusion": "If all the other sites work with the lead",
}
USUAL = {"not weaker", "all sites", "masks alone", "collusion", "no row"}
ANY_EXACT = {"gate", "sites, not people", "a site can steer", "a plan can single out"}
ANY_EXACT |= {"honest totals"}
ALL_EXACT = USUAL | ANY_EXACT | {"no noise"}
CHECKED = ALL_EXACT | {"derives", "sites subtract"}

# The analyses, the plan's other keys, and every sentence that is then true.
STUDIES = {
    "checked": ([FIT], {}, CHECKED),
    "encrypted": ([FIT], {"scheme": "threshold"}, CHECKED - {"masks alone"} | {"encrypted"}),
    "unchecked": (
        [FIT, CURVES],
        {"rules": {"sites_check": False}},
        ALL_EXACT - {"not weaker"} | {"lead chooses", "weaker", "check is off"},
    ),
    "another weak rule": ([FIT], {"rules": {"min_cell": 2}}, CHECKED - {"not weaker"} | {"weaker"}),
    "an unused rule": (
        [FIT],
        {"rules": {"allow_site_results": True}},
        CHECKED - {"not weaker"} | {"weaker", "named"},
    ),
    "by site": (
        [FIT | {"exposure": "x", "by_site": True}],
        {"rules": {"allow_site_results": True}},
        CHECKED - {"not weaker", "all sites"}
        | {"weaker", "named", "named figures", "besides named"},
    ),
    "mixed": ([EXACT["linear mixed"]], {}, CHECKED | {"groups' means"}),
    "plug-in": ([PLUGIN], {}, ALL_EXACT - {"no row"} | {"lead chooses", "unvouched"}),
    "private only": ([NOISY], {}, USUAL | {"spends"}),
    "curves only": ([CURVES], {}, ALL_EXACT | {"derives", "lead alone"}),
    "table 1": ([TABLE], {}, CHECKED | {"lead alone"}),
    "a sample of sites": (
        [EXACT["fedavg"] | {"participation": 0.7}],
        {"rules": {"allow_subsets": True}},
        CHECKED - {"not weaker", "all sites"} | {"weaker", "sample"},
    ),
}


@pytest.fixture
def group(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(install_example(tmp_path / "packages").parent)
    with Consortium(tmp_path, site_frames()) as consortium:
        consortium.do("s0", "site", "budget", "s0", "--epsilon", 50, "--person", "person")
        yield consortium
    forget_example()


def page_of(group, analyses, **keys):
    group.create(tomli_w.dumps(PLANS["exact"] | {"analysis": analyses} | keys))
    return " ".join(group.approve("s0").out.split())


def said(page):
    return {name for name, sentence in SENTENCES.items() if sentence in page}


@pytest.mark.parametrize(("analyses", "keys", "true"), STUDIES.values(), ids=STUDIES)
def test_the_page_says_what_is_true_of_the_plan_and_nothing_else(group, analyses, keys, true):
    assert said(page_of(group, analyses, **keys)) == true


def test_in_a_mixed_plan_each_sentence_names_the_analyses_of_which_it_is_true(group):
    page = page_of(group, [FIT, PLUGIN, NOISY])
    assert said(page) == CHECKED - {"no noise", "no row"} | {"lead chooses", "spends", "unvouched"}
    assert f"In 'logistic', {SENTENCES['derives']}" in page
    assert f"In 'probit', {SENTENCES['lead chooses']}" in page
    assert "Without epsilon ('logistic', 'probit')" in page


def test_a_lead_on_the_roster_is_named_where_it_matters(group):
    group.keys[SITES[2]] = group.keys["lead"]
    page = page_of(group, [FIT])
    assert said(page) == CHECKED | {"lead is a site"} and "'s2' (also the lead)" in page
    # Noise holds against any query.
    assert said(page_of(group, [NOISY])) == USUAL | {"spends"}


QUICK = "cox", "km"
EVERY_EXACT = [
    pytest.param(name, marks=[pytest.mark.slow] * (name not in QUICK))
    for name in EXACT
    if name != "refused"
]


@pytest.mark.parametrize("name", EVERY_EXACT)
def test_the_usual_number_of_rounds_is_near_the_real_one(group, name):
    page = page_of(group, with_sources(EXACT[name], "exact"))
    promised = sum(map(int, re.findall(r"It takes about (\d+) rounds", page)))
    taken = group.do("lead", "try", group.plan, *map(group.data, SITES), "--json").json["rounds"]
    # A linear fit needs one Newton step, and the page gives one figure for all families.
    assert 0.5 <= promised / taken <= 2


def test_leave_to_name_sites_comes_first(group):
    page = page_of(group, [TABLE], rules={"allow_site_results": True})
    assert page.index(SENTENCES["named"]) < page.index("Who asks")


def amended_page(group, plan, *data, status=0):
    group.plan.write_text(tomli_w.dumps(plan))
    ran = group.do(
        "lead", "study", "amend", group.study, group.plan, "--out", group.study, status=status
    )
    if not status:
        ran = group.do("s0", "site", "approve", group.study, *data, "--yes")
    return " ".join((ran.out + ran.err).split())


NETWORK = pytest.param(FIT | {"model": "fedavg", "plugin": "small-network"}, marks=pytest.mark.slow)


@pytest.mark.parametrize("analysis", [PLUGIN, NETWORK])
def test_a_plugin_is_the_first_thing_said_of_what_leaves(group, analysis):
    page = page_of(group, [{key: analysis[key] for key in ("name", "model", "formula", "plugin")}])
    leaves = page[page.index("What leaves your site") : page.index("What could be learned")]
    assert leaves.startswith("What leaves your site Warning: veilfit cannot vouch")
    assert "package veilfit-example, version 1.0.0" in leaves and "with your rights" in leaves
    assert SENTENCES["no row"] not in page


def test_a_dry_run_becomes_real_with_the_whole_page_and_never_the_reverse(group):
    real = PLANS["exact"] | {"analysis": [FIT]}
    dry = real | {"columns": real["columns"] | {"veilfit_mock": {}}}
    group.create(tomli_w.dumps(dry))
    group.do("lead", "mock", group.plan, "--out", group.folder)
    group.do("s0", "site", "approve", group.study, group.folder / "mock-site1.csv", "--yes")
    page = amended_page(group, real, group.data("s0"))
    assert page.startswith("THIS STUDY NOW USES YOUR REAL ROWS") and said(page) == CHECKED
    assert "veilfit study create" in amended_page(group, dry, status=2)


def test_broken_lines_and_a_cell_of_one_read_plainly(group):
    keys = {"title": "A\ntitle", "about": {"purpose": "One.\r\n  Two."}, "rules": {"min_cell": 1}}
    analyses = [FIT | {"formula": FIT["formula"].replace("~", "~\n")}]
    page = page_of(group, analyses, **keys)
    assert "Purpose: 'One. Two.'" in page and "No count is kept out of the report" in page
    assert "\\n" not in page and "1 people" not in page
    keys["about"] = {"purpose": "One.\nThree."}
    page = amended_page(group, PLANS["exact"] | {"analysis": analyses} | keys)
    assert "was 'One. Two.', and is 'One. Three.'" in page


@pytest.mark.slow
def test_a_start_is_named_and_what_epsilon_does_not_cover_is_said_early(group):
    formula = "event ~ x + z"
    earlier = {"name": "old", "model": "fedavg", "formula": formula, "rounds": 2}
    earlier |= {"family": "logistic", "cluster": "person"}
    group.plan.write_text(tomli_w.dumps(PLANS["exact"] | {"analysis": [earlier]}))
    group.do("lead", "try", group.plan, *map(group.data, SITES), "--out", group.folder / "old")
    new = earlier | {"name": "new", "epsilon": 1.0}
    started = new | {"start_from": "old/result.json"}
    page_of(group, [new])
    amended = amended_page(group, PLANS["exact"] | {"analysis": [started]})
    for page in (amended, page_of(group, [started])):
        learned = page[page.index("What could be learned") : page.index("The analyses")]
        assert "Warning: For 'new': Epsilon does not cover the model" in learned
        assert "start_from: the model of analysis 'old' of study" in page
        assert "'parameters'" not in page
    saved = group.folder / "saved.toml"
    group.do("lead", "study", "amend", group.study, "--save-plan", saved)
    group.do("lead", "study", "amend", group.study, saved, "--out", group.study)


def test_boosted_trees_get_a_plain_sentence(group):
    page = page_of(group, [PRIVATE["trees"] | {"formula": "event ~ x + z"}])
    assert "'trees' studies how event depends on Marker and z (Boosted trees)" in page
