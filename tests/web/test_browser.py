"""A steward's work in Chromium, against `veilfit site open` in a process of its own."""

import json
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest
from parties.consortium import SITES, WAITING, wait_until
from parties.test_notices import PRIVATE
from support import cohort
from web.steward import PLAN, write_untidy

from veilfit.data.sitemap import read_map

pytestmark = pytest.mark.slow
HOSTILE = "<img src=x onerror=alert(1)><script>alert(2)</script>{{7*7}}"


def standing(group):
    return group.do("lead", "study", "status", group.study, "--json").json["sites"]["s0"]


def others_run(group):
    for site in SITES[1:]:
        group.approve(site)
    return {party: group.start(party) for party in [*SITES[1:], "lead"]}


def match_the_columns(steward):
    steward.sees("03-columns-untouched", "0 of 6 columns are ready", "Likely: Geschlecht")
    assert not list(steward.group.home("s0").glob("maps/*"))
    assert not steward.card("died").get_by_text("Likely").count()
    for column, header in (("sex", "Geschlecht"), ("smoker", "Smoker?"), ("days", "FollowUp_Days")):
        steward.press(f"Use {header}", steward.card(column))
    for column, header in (("age", "Alter"), ("operated", "OP-Datum"), ("died", "Status")):
        steward.field(f"Your column for {column}").select_option(label=header)
    steward.press("Save and go on")
    steward.sees("04-columns-with-problems", "Likely: female", "unbekannt", "Choose below how")
    assert steward.field("sex: w").input_value() == steward.field("died: 1").input_value() == ""

    steward.press("Use the likely matches", steward.card("sex"))
    steward.field("smoker: k.A.").select_option(label="Missing")
    steward.press("Use the likely matches", steward.card("smoker"))
    steward.field("age: unbekannt").select_option(label="Missing")
    steward.field("died: 1").select_option(label="0")
    steward.field("died: 2").select_option(label="1")
    steward.field("How dates are written in operated").select_option(label="31/12/2020")
    steward.press("Save and check", steward.card("age"))
    steward.sees("05-columns-one-left", "5 of 6 columns are ready", "999")
    with steward.page.expect_navigation():
        steward.field("Codes for missing in age").fill("999")
        steward.page.keyboard.press("Enter")
    steward.sees("06-columns-ready", "Everything fits")
    steward.press("Save and go on")


@pytest.mark.parametrize("carrier", ["folder", "relay"])
def test_from_an_untidy_export_to_the_result_and_an_amendment(steward, group, carrier):
    if carrier == "relay":
        group.start_relay()
    write_untidy(group.folder / "Exporte" / "Kohorte 2024.csv")
    steward.open()
    page = steward.page
    page.get_by_role("button", name="Copy the key").click()
    steward.sees("01-start-empty", "None yet", "Copied")
    group.keys["s0"] = page.evaluate("navigator.clipboard.readText()")
    group.create(PLAN)
    with page.expect_navigation():
        steward.field("Study file").set_input_files(group.study)
    steward.press("Exporte")
    steward.sees("02-data", "Kohorte 2024.csv")
    steward.press("Kohorte 2024.csv")
    match_the_columns(steward)

    steward.sees("07-review", "Whether smokers die sooner", "2999-06-30", " MB ")
    with page.expect_download() as download:
        page.get_by_role("link", name="Save this page").click()
    assert "year(operated) &gt;= 2016" in Path(download.value.path()).read_text("utf-8")
    steward.approve()
    steward.sees("08-approved", "Nothing has been sent yet")
    assert standing(group) == "not heard from"
    steward.press("Start answering")
    steward.sees("09-answering", "Your site is answering", "has sent 1 message")
    running = others_run(group)
    steward.sees("10-finished", "The study has finished")
    result = group.printed("lead", running["lead"]).json
    fit, rehearsed = result["analyses"]["survival"], group.rehearsed()["survival"]
    assert (fit["n"], fit["coefficients"]) == (rehearsed["n"], rehearsed["coefficients"])
    wait_until(lambda: standing(group) == "has the result")

    with page.expect_download() as download:
        page.get_by_role("link", name="Save it").click()
    with zipfile.ZipFile(download.value.path()) as archive:
        assert json.loads(archive.read("result.json")) == result
    steward.press("Read the report")
    steward.sees("11-report", "Cox regression")
    page.go_back()
    steward.press("Log")
    steward.sees("12-log", "The log verifies", "has the result")

    group.plan.write_text(PLAN.replace("+ sex", "* sex"))
    group.do("lead", "study", "amend", group.study, group.plan, "--out", group.study)
    steward.press("All studies")
    with page.expect_navigation():
        steward.field("Study file").set_input_files(group.study)
    steward.sees("13-amendment", "What changed", "is Surv(days, died) ~ smoker + age * sex")
    assert not page.get_by_text("Whether smokers die sooner").is_visible()
    steward.approve()
    steward.press("All studies")
    steward.sees("14-start-with-studies", "Finished", "Approved")


def test_a_closed_browser_a_second_window_and_a_terminal_each_go_on(steward, group):
    write_untidy(export := group.folder / "export.csv")
    group.create(PLAN)
    steward.open(group.study)
    steward.choose(f'"{export}"')
    first, steward.page = steward.page, steward.window()
    steward.press("Use Geschlecht")
    steward.page.close()
    steward.page = first
    steward.press("Use Smoker?")
    steward.sees("20-second-window", "another window", "Likely: female")

    steward.process.kill()
    steward.open()
    steward.press("Smoking and survival")
    (mapping,) = group.home("s0").glob("maps/*")
    assert read_map(mapping).columns["sex"].name == "Geschlecht"
    assert steward.card("sex").get_by_text("Likely: female").is_visible()

    group.approve("s0")
    group.visit("s0", status=WAITING)
    steward.press("All studies")
    steward.press("Smoking and survival")
    (group.folder / "terminal").symlink_to(group.home("s0"))
    terminal = group.start("terminal", *group.run_command("s0"))
    wait_until(lambda: "Waiting" in group.printed("terminal").err)
    steward.press("Start answering")
    steward.sees("21-terminal-runs-it", "already running")
    terminal.kill()
    terminal.join()
    steward.press("Start answering")
    rows = group.data("s0").rename(group.folder / "elsewhere.csv")
    steward.sees("22-paused", "Paused.")
    wait_until(lambda: standing(group) == "is paused")
    steward.press("choose it again")
    steward.choose(rows)
    steward.press("Save and go on")
    steward.approve()
    steward.press("Start answering")
    steward.press("Stop for now")
    group.visit("s0", status=WAITING)
    assert standing(group) == "has approved"
    steward.process.kill()
    steward.sees("23-veilfit-closed", "veilfit is not running")


def test_a_workbook_with_a_total_row_and_an_event_in_words(steward, group):
    rows = cohort()["s0"]
    rows = rows.assign(event=rows.event.map({0: "alive", 1: "dead"}))
    rows.loc[len(rows)] = ["Total", None, rows.x.sum(), rows.z.sum(), rows.w.sum()]
    rows.to_excel(workbook := group.folder / "rows.xlsx", index=False)
    for site, frame in cohort().items():
        frame.to_csv(group.data(site), index=False)
    group.create()
    steward.open(group.study)
    steward.choose(workbook)
    steward.sees("25-total-row", "Under Lines to skip, write 42")
    steward.field("Lines to skip").fill("42")
    steward.press("Read the file again")
    steward.field("event: alive").select_option(label="0")
    steward.field("event: dead").select_option(label="1")
    steward.press("Save and check")
    steward.sees("26-event-in-words", "Everything fits")
    (mapping,) = group.home("s0").glob("maps/*")
    group.do("s0", "site", "approve", group.study, workbook, "--map", mapping, "--yes")
    for site in SITES[1:]:
        group.approve(site)
    assert group.finish()["analyses"]["fit"]["events"] == group.rehearsed()["fit"]["events"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a shell script")
def test_the_browser_is_opened_without_the_token_on_its_command_line(browser, group):
    (program := group.folder / "browser").write_text('#!/bin/sh\necho "$1" > "$0.given"\n')
    program.chmod(0o700)
    environment = os.environ | {"BROWSER": str(program), "VEILFIT_HOME": str(group.home("s0"))}
    command = [sys.executable, "-m", "veilfit", "site", "open"]
    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            url, given = process.stdout.readline().strip(), group.folder / "browser.given"
            wait_until(lambda: given.exists() and given.read_text().endswith("\n"))
            assert url.split("/")[3] not in given.read_text()
            with browser.new_page() as page:
                page.goto(given.read_text().strip())
                assert page.get_by_label("Your site's key").input_value() == group.keys["s0"]
        finally:
            process.terminate()


def test_a_budget_by_keyboard_and_a_withdrawal(steward, group):
    cohort()["s0"].to_csv(group.data("s0"), index=False)
    group.create(PRIVATE)
    steward.open(group.study)
    page = steward.page

    def tab_to(target, *keys):
        for _ in range(60):
            if target.evaluate("element => element === document.activeElement"):
                break
            page.keyboard.press("Tab")
        for key in keys:
            page.keyboard.press(key)

    def enter(button):
        with page.expect_navigation():
            tab_to(page.get_by_role("button", name=button), "Enter")

    enter("s0.csv")
    enter("Save and go on")
    steward.sees("30-budget-empty", "no budget yet")
    tab_to(steward.field("Lifetime budget"), *"0,5", "Tab", "ArrowDown")
    enter("Save and go on")
    steward.sees("31-over-budget", "too small for this study")
    tab_to(steward.field("Lifetime budget"), "Control+a", "3")
    enter("Save and go on")
    steward.sees("32-review-private", "Noise is added")
    tab_to(steward.field("I have compared"), "Space")
    enter("Approve this study")
    enter("Start answering")
    budget = group.do("s0", "site", "budget", "s0", "--json").json
    assert (budget["epsilon"], budget["person_is_row"]) == (3, True) and budget["committed"] > 0.99
    steward.press("Withdraw")
    steward.sees("33-withdraw", "cannot be undone")
    enter("Withdraw for good")
    steward.sees("34-withdrawn", "You have withdrawn")
    assert standing(group) == "has withdrawn"
    assert group.do("s0", "site", "budget", "s0", "--json").json["committed"] == 0


def test_bad_files_are_named_and_hostile_text_stays_text(steward, group):
    steward.open()
    group.create(PLAN)
    group.do("lead", "study", "cancel", group.study)
    cancelled = group.study.read_bytes()
    own, group.keys["s0"] = group.keys["s0"], group.keys["lead"]
    group.create(PLAN)
    for number, (content, said) in enumerate(
        [
            (PLAN.encode(), "is not a study file"),
            (cancelled[:500], "is damaged"),
            (cancelled.replace(b"smoker + age", b"age + smoker"), "was edited after"),
            (cancelled, "The lead cancelled this study"),
            (group.study.read_bytes(), "not on this study's roster"),
            (b"\xff" * (40 << 20), "too large for a study"),
        ]
    ):
        (path := group.folder / f"{number}.json").write_bytes(content)
        steward.field("Study file").set_input_files(path)
        steward.sees(f"4{number}-bad-study", said, "None yet")

    group.keys["s0"] = own
    hostile = PLAN
    for text in ("Smoking and survival after surgery", "REC 26/0412", "Smokes", "survival"):
        hostile = hostile.replace(f'"{text}"', f'"{HOSTILE}"')
    group.create(hostile)
    with steward.page.expect_navigation():
        steward.field("Study file").set_input_files(group.study)
    steward.choose(group.folder / "nowhere.csv")
    steward.sees("50-no-such-file", "There is no file")
    (group.folder / "empty").mkdir()
    steward.choose(group.folder / "empty")
    steward.sees("51-empty-folder", "holds no table")
    (letter := group.folder / "letter.pdf").write_bytes(b"%PDF-1.7 \x00\x01")
    steward.choose(letter)
    steward.sees("52-not-a-table", "is not text")
    steward.press("Choose another file")
    with (huge := group.folder / "huge.csv").open("wb") as file:
        file.truncate(3 << 30)
    steward.choose(huge)
    steward.sees("53-too-large", "Save it as Parquet")

    steward.press("Choose another file")
    rows = group.data("s0").read_text().replace(",male,", f",{HOSTILE},").replace("died", HOSTILE)
    (export := group.folder / "<b>rows.csv").write_text(rows)
    steward.choose(export)
    steward.field(f"sex: {HOSTILE}").select_option(label="male")
    with steward.page.expect_navigation():
        steward.field("Your column for died").dispatch_event("pointerdown")
        steward.field("Your column for died").select_option(label=HOSTILE)
    steward.sees("54-hostile-columns", "Everything fits", HOSTILE)
    steward.press("Save and go on")
    export.write_text(rows + rows.splitlines()[-1])
    steward.approve()
    steward.sees("55-changed-while-reading", "Nothing was approved", HOSTILE)
    assert not group.log("s0") and not steward.page.locator("main img, main b").count()
    steward.approve()
    steward.press("Start answering")
    group.do("lead", "study", "cancel", group.study)
    steward.sees("56-cancelled", "The lead cancelled this study")
