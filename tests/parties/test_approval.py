"""What a steward is shown, and that nothing happens without a yes."""

import json
import sys

import pytest
from bs4 import BeautifulSoup
from parties.consortium import COX, MASKS, SITES, WAITING
from support import cohort

from veilfit.parties.study_file import read_study, sign_study, spoken
from veilfit.store.home import Home


def test_the_page_says_who_what_and_what_is_not_protected(group):
    created = group.create('title = "Lungs"\n[rules]\nmin_cell = 2\nmin_sites = 3\n' + COX)
    fingerprint = spoken(read_study(group.study).name)
    created.says(fingerprint)
    group.approve("s1").says(
        "Title: 'Lungs'",
        f"lead has the key {group.keys['lead']}",
        f"'s1' (you): {group.keys['s1']}",
        f"'s2': {group.keys['s2']}",
        fingerprint,
        "Columns used (4): 'time', 'event', 'x', 'z'.",
        "'fit' studies how the time to an event (time and event) depends on x and z (Cox",
        "It uses 40 rows of yours. - formula: Surv(time, event) ~ x + z",
        "its gradient and its Hessian",
        "WEAKER THAN THE DEFAULT: - min_cell = 2 (default 5)",
        "can steer an honest lead's queries",
        "no outside audit",
    )
    group.create()
    group.approve("s1").says("No rule is weaker")


def test_the_page_can_be_forwarded_and_writing_it_approves_nothing(group):
    derived = 'ifelse(x > 0, "<b>high</b>", "low")'
    about = '[about]\npurpose = "Why"\ncontact = "Who"\n'
    columns = '[columns]\nz = { label = "Dose", unit = "mg", bounds = [-9, 9] }\n'
    formula = "Surv(time, event) ~ band + z" + " " * 700 + "+ I(w > 1)"
    plan = COX.replace("Surv(time, event) ~ x + z", formula)
    group.create(f"{about}{columns}[derive]\nband = '{derived}'\n{plan}")
    asking, path = ("site", "approve", group.study, group.data("s0")), group.folder / "ask.html"
    group.do("s0", *asking, "--page", path).says("Nothing was approved")
    assert not group.log("s0") and not list(group.mailbox.iterdir())
    page = BeautifulSoup(path.read_text("utf-8"), "html.parser")
    assert [heading.text for heading in page("h3")][:9] == [
        "Who asks, and why",
        "Which columns",
        "What leaves your site",
        "What could be learned",
        "What it takes",
        "The dictionary",
        "Derived columns and eligibility",
        "The analyses",
        "Privacy budget",
    ]
    for said in (derived, formula, "(Dose): a number from -9 to 9, in mg", " MB ", "its Hessian"):
        assert said in page.text
    assert not page("b") and "Hessian" not in page.text.partition("In full")[0]
    group.do("s0", *asking, "--page", path)
    group.do("s0", *asking, "--page", path, "--yes", status=2)
    group.do("s0", *asking, "--page", group.data("s0"), status=2).says("ends in .html")


def test_text_from_the_plan_cannot_move_the_cursor_or_forge_a_line(group):
    trick = r"\u001b[2J\u009b1A\r\u202e\u2028" + " " * 150 + r"\nRules\n" + "宽" * 5000
    group.create(f'title = "{trick}"\n' + COX.replace("fit", r"\u001b[1A\b[red]"))
    lines = group.approve("s0").out.split("\n")
    assert all(line.isprintable() for line in lines)
    assert lines.count("Rules") == 1 and len(lines) < 110
    assert sum(line.startswith("  Title") for line in lines) == 1
    assert not any("宽" in line[:6] for line in lines)


@pytest.mark.parametrize("typed", ["", "no\n", "\n", "yesterday\n"])
def test_nothing_leaves_without_a_yes(group, typed):
    group.create()
    asking = "site", "approve", group.study, group.data("s0")
    group.do("s0", *asking, typed=typed, status=2).says("Not approved")
    group.visit("s0", status=2).says("has not been approved")
    group.do("s0", *asking, typed="Yes\n")
    assert not list(group.mailbox.iterdir())


def test_a_new_study_needs_a_new_approval_and_a_revoked_one_never_gets_it(group):
    group.begin().trips(1)
    first = read_study(group.study).name
    kept = group.study.read_text()
    group.create()
    group.visit("s0", status=2).says("has not been approved")
    group.do("s0", "site", "revoke", first[:8]).says("Revoked")
    group.study.write_text(kept)
    group.approve("s0", status=2).says("was revoked", "never be approved")
    group.visit("s0", status=2).says("was revoked")
    group.visit("s1", status=WAITING)


@pytest.mark.slow
def test_a_finished_study_is_not_approved_again(group):
    group.begin().finish()
    group.approve("s0", status=2).says("has finished")
    group.do("s0", "site", "revoke", group.study).says("already over")


def test_data_that_does_not_fit_is_not_approved(group):
    group.create()
    cohort()["s0"].drop(columns="z").to_csv(group.data("s0"), index=False)
    group.approve("s0", status=2).says("'z'")
    assert not group.log("s0")


def test_each_command_tells_a_stranger_which_home_it_needs(group):
    group.create()
    group.do("guest", "site", "approve", group.study, group.data("s0"), status=2).says(
        "not on this study's roster", "VEILFIT_HOME"
    )
    for verb in ("run", "status", "delete"):
        group.do("s0", "study", verb, group.study, status=2).says("was not created from")
    group.do("s0", "site", "revoke", "0123abcd", status=2).says("No studies")


@pytest.mark.parametrize(
    ("plan", "more", "phrase"),
    [
        (COX.replace("x + z", "."), [], "--save-plan"),
        (COX.replace("x + z", "C(x)"), [], "--save-plan"),
        (COX, ["--site", "s3=veilfit1abc"], "Site 's3': 'veilfit1abc' is not a veilfit key"),
        (COX, ["--site", "s3"], "NAME=KEY"),
        (COX, ["--site", "s0={lead}"], "Two sites are named 's0'"),
        (COX, ["--site", "s3={s0}"], "share a name or a key"),
        (COX, ["--site", "a\x1b={lead}"], "cannot name a site"),
        (COX, ["--mailbox", "ftp://127.0.0.1/box"], "ftp://"),
        (COX, ["--mailbox", ""], "is not a mailbox"),
        ("[rules]\nmin_sites = 4\n" + COX, [], "min_sites"),
    ],
)
def test_a_study_that_could_not_run_is_not_created(group, plan, more, phrase):
    group.create(plan, *(word.format(**group.keys) for word in more), status=2).says(phrase)
    assert not group.study.exists()


def test_one_option_takes_several_sites_and_only_a_study_is_overwritten(group):
    group.plan.write_text(MASKS + COX)
    roster = [f"{site}={group.keys[site]}" for site in SITES]
    where = "--mailbox", group.mailbox, "--out", group.study
    group.do("lead", "study", "create", group.plan, "--site", *roster, *where)
    assert [site["name"] for site in json.loads(group.study.read_text())["study"]["sites"]] == SITES
    group.do("lead", "study", "create", group.plan, "--site", *roster, *where).says("another")
    where = "--mailbox", group.mailbox, "--out", group.plan
    group.do("lead", "study", "create", group.plan, "--site", *roster, *where, status=2)


@pytest.mark.skipif(sys.platform != "linux", reason="others refuse such names")
def test_a_windows_folder_and_a_latin_1_file_name(group):
    group.create()
    with Home(group.home("lead")) as home:
        file = sign_study(read_study(group.study).study, "S:\\exchange", home.identity())
    group.study.write_text(file.text)
    group.approve("s0", status=2).says("with --mailbox")
    data = group.data("s0").rename(group.folder / "k\udcf6ln.csv")
    more = "--yes", "--dataset", "köln", "--mailbox", group.mailbox
    group.do("s0", "site", "approve", group.study, data, *more)
    group.visit("s0", status=WAITING).says(f"Pass on: {group.mailbox}")
    assert len(group.log("s0")) == 2
