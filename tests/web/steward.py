"""A steward in a browser, with an export under a clinic's own names and codes."""

import os

import numpy as np
import pandas as pd
from parties.consortium import SITES, wait_until

PLAN = """
title = "Smoking and survival after surgery"
scheme = "masks"

[about]
purpose = "Whether smokers die sooner after lung surgery, allowing for age and sex"
contact = "The trials unit, trials@example.org"
ethics = "REC 26/0412"
expires = 2999-06-30

[columns]
age = { label = "Age at surgery", unit = "years", bounds = [18, 110] }
sex = { levels = ["male", "female"] }
smoker = { label = "Smokes", values = [0, 1] }
operated = { label = "Day of surgery", type = "date" }
days = { label = "Follow-up", unit = "days" }
died = { label = "Death", values = [0, 1] }

[[eligibility]]
label = "Operated since 2016"
keep = 'year(operated) >= 2016'

[[analysis]]
name = "survival"
model = "cox"
formula = "Surv(days, died) ~ smoker + age + sex"
"""
UNLABELLED = """() => [...document.querySelectorAll("input:not([type=hidden]), select")]
  .filter(field => !field.labels.length || !field.labels[0].textContent.trim())
  .map(field => field.outerHTML)"""
TOO_WIDE = "() => document.documentElement.scrollWidth > document.documentElement.clientWidth"


def tidy_rows():
    rng, frames = np.random.default_rng(3), {}
    for site in SITES:
        smoker = rng.integers(2, size=80)
        month, day = rng.integers(1, 13, (2, 80))
        frames[site] = pd.DataFrame(
            {
                "age": np.where(np.arange(80) < 2, np.nan, rng.normal(64, 9, 80).round(1)),
                "sex": rng.choice(["male", "female"], 80),
                "smoker": np.where(np.arange(80) == 5, np.nan, smoker),
                "operated": pd.to_datetime(
                    {"year": rng.integers(2015, 2021, 80), "month": month, "day": day}
                ),
                "days": np.ceil(rng.exponential(600 * np.exp(-0.6 * smoker))),
                "died": (rng.random(80) < 0.7).astype(int),
            }
        )
    return frames


def write_untidy(path):
    """The rows of s0, as a German clinic's spreadsheet saves them."""
    rows = tidy_rows()["s0"]
    age = rows.age.map(lambda years: str(years).replace(".", ",")).to_list()
    untidy = {
        "Pat-Nr": [f"P{number:04}" for number in rows.index],
        "Alter": ["unbekannt", "999", *age[2:]],
        "Geschlecht": rows.sex.map({"male": "m", "female": "w"}),
        "Smoker?": rows.smoker.map({0: "nein", 1: "ja"}).fillna("k.A."),
        "OP-Datum": rows.operated.dt.strftime("%d/%m/%Y"),
        "FollowUp_Days": rows.days.astype(int),
        "Status": rows.died + 1,
    }
    path.parent.mkdir(exist_ok=True)
    text = "Export Thoraxchirurgie März\n" + pd.DataFrame(untidy).to_csv(sep=";", index=False)
    path.write_text(text, encoding="cp1252", newline="\r\n")


def open_pages(group, *arguments, folder=None):
    """The process of `veilfit site open` for s0, and the address that it prints."""
    (group.folder / "s0.out").unlink(missing_ok=True)
    process = group.start("s0", "site", "open", "--no-browser", *arguments, prepare=_In(folder))
    wait_until(lambda: "\n" in group.printed("s0").out or not process.is_alive())
    return process, group.printed("s0").out.strip()


class _In:
    def __init__(self, folder):
        self.folder = folder

    def __call__(self):
        os.chdir(self.folder or ".")


class Steward:
    def __init__(self, group, context, pictures):
        self.group, self.context, self.pictures = group, context, pictures
        # Scripts that failed or ran unasked, and requests to anywhere else.
        self.faults = []

    def open(self, *arguments):
        self.process, self.url = open_pages(self.group, *arguments, folder=self.group.folder)
        self.page = self.window()

    def window(self):
        page = self.context.new_page()
        page.set_default_timeout(60_000)
        own = self.url.split("/study/")[0]
        page.on("pageerror", self.faults.append)
        page.on("dialog", self.faults.append)
        page.on("console", lambda m: "Policy" in m.text and self.faults.append(m.text))
        page.on("request", lambda r: r.url.startswith(own) or self.faults.append(r.url))
        page.goto(self.url)
        return page

    def press(self, name, inside=None):
        """A button or a link, and then the page that it leads to."""
        scope = inside or self.page
        found = scope.get_by_role("button", name=name).or_(scope.get_by_role("link", name=name))
        with self.page.expect_navigation():
            found.first.click()

    def field(self, label):
        return self.page.get_by_label(label).and_(self.page.locator("input, select"))

    def card(self, column):
        return self.page.get_by_role("region").filter(has=self.field(f"Your column for {column}"))

    def choose(self, path):
        self.field("Paste the path").fill(str(path))
        self.press("Open")

    def approve(self):
        self.field("I have compared").check()
        self.press("Approve this study")

    def sees(self, state, *phrases):
        """It also holds every state to having labels, and to fitting a narrow window."""
        for phrase in phrases:
            self.page.get_by_text(phrase).locator("visible=true").first.wait_for()
        assert self.page.evaluate(UNLABELLED) == []
        for width in (400, 1100):
            self.page.set_viewport_size({"width": width, "height": 720})
            assert not self.page.evaluate(TOO_WIDE), (state, width)
        if self.pictures:
            self.page.screenshot(path=self.pictures / f"{state}.png", full_page=True)
