import os
import shutil
from pathlib import Path

import pytest
from parties.consortium import Consortium
from web.steward import Steward, tidy_rows

OFFLINE = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]


@pytest.fixture
def group(tmp_path):
    with Consortium(tmp_path, tidy_rows()) as consortium:
        yield consortium


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    chromium = shutil.which("chromium")
    assert chromium, "Install chromium."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def steward(browser, group):
    """Site s0's. With VEILFIT_SCREENSHOTS set to a folder, each state is pictured there."""
    folder = os.environ.get("VEILFIT_SCREENSHOTS")
    with browser.new_context(permissions=["clipboard-read", "clipboard-write"]) as context:
        steward = Steward(group, context, folder and Path(folder))
        yield steward
        assert steward.faults == []
