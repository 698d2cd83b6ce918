"""What the pages say is true at that moment, and what they point to is there."""

import html
import re

import httpx
import pytest
from web.steward import PLAN, open_pages

PRIVATE = PLAN.replace('"cox"', '"linear"\nepsilon = 4').replace(
    "Surv(days, died) ~ smoker + age + sex", "age ~ smoker"
)


@pytest.fixture
def browse(group):
    """Gets a page of s0's study, or posts a form to it."""
    group.create(PRIVATE)
    _, url = open_pages(group, group.study)
    origin = {"Origin": f"http://127.0.0.1:{httpx.URL(url).port}"}
    with httpx.Client(trust_env=False, follow_redirects=True, headers=origin, timeout=60) as client:

        def browse(page, /, **form):
            method = "POST" if form else "GET"
            return html.unescape(client.request(method, url + page, data=form).text)

        browse("data", path=str(group.data("s0")))
        yield browse


def test_a_budget_without_room_is_refused_on_its_form(group, browse):
    page = browse("budget", dataset="s0", epsilon="3", person="row")
    assert "It needs 4 or more" in page and "Lifetime budget" in page
    assert not group.sql("s0", "SELECT * FROM budgets")
    assert "Nothing has been sent" in browse("budget", dataset="s0", epsilon="4", person="row")


def test_after_approval_the_pages_know_what_was_sent_and_lead_to_the_settings(group, browse):
    browse("budget", dataset="s0", epsilon="4", person="row")
    drive = group.folder / "drive"
    (drive / "box").mkdir(parents=True)
    group.approve("s0", "--mailbox", drive / "box")
    group.visit("s0")
    page = browse(re.search(r'/(review[^"]*)">Settings<', browse(""))[1])
    assert 'id="settings" open' in page
    assert "has already sent" in page and "Nothing has been sent" not in page

    moved = drive.rename(group.folder / "moved") / "box"
    before = set(moved.iterdir())
    page = browse("withdraw", mailbox="")
    assert "under Settings" in page and "<h2>Settings</h2>" in page
    assert "under Settings" not in browse("withdraw", mailbox=str(moved))
    assert set(moved.iterdir()) - before
