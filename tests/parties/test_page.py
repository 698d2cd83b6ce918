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
    "collusion": "If all the other sites work with the lead",
}
USUAL = {"not weaker", "all sites", "masks alone", "collusion"}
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
    "plug-in": ([PLUGIN], {}, ALL_EXACT | {"lead chooses"}),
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
    assert said(page) == CHECKED - {"no noise"} | {"lead chooses", "spends"}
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
