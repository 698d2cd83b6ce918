"""Nobody but the steward's own tab can read or act."""

import socket
from datetime import date

import httpx
import pytest
from parties.consortium import wait_until
from web.steward import PLAN, open_pages

from veilfit.parties.study_file import read_study
from veilfit.plan.columns import Column
from veilfit.web.answering import Answering
from veilfit.web.export import Value
from veilfit.web.suggestions import likely_meaning


def test_a_request_needs_the_token_the_host_and_the_origin(group):
    group.create(PLAN)
    group.approve("s0")
    _, url = open_pages(group, group.study)
    address = httpx.URL(url)
    own, token = f"http://127.0.0.1:{address.port}", address.path.split("/")[1]
    assert address.host == "127.0.0.1" and read_study(group.study).name in url
    with httpx.Client(trust_env=False) as client:
        page = client.get(url)
        assert "Smoking" in page.text and "set-cookie" not in page.headers
        assert "default-src 'none'" in page.headers["content-security-policy"]
        refused = [
            client.get(own),
            client.get(url.replace(token, token[:-1])),
            client.get(url.replace(token, "é" * len(token))),
            client.get(f"{own}/static/steward.js"),
            client.get(url, headers={"Host": f"example.org:{address.port}"}),
            client.get(url, headers={"Origin": "https://example.org"}),
            client.post(url + "withdraw"),
            client.post(url + "withdraw", headers={"Origin": "null"}),
            client.post(url + "withdraw", headers={"Origin": "http://127.0.0.1:1"}),
            client.post(url.replace(token, "x") + "withdraw", headers={"Origin": own}),
        ]
        assert {(r.status_code, token in r.text) for r in refused} == {(403, False)}
        assert client.get(url + "start").status_code == 405
        assert client.get(url + "result/veilfit.sqlite").status_code == 400
        assert len(group.log("s0")) == 1
        client.post(url + "withdraw", headers={"Origin": own})
    assert group.log("s0")[-1]["event"] == "revoked"
    assert token not in group.printed("s0").err


def test_a_port_in_use_and_a_study_that_cannot_be_opened(group, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        group.do("s0", "site", "open", "--port", port, status=2).says(f"Port {port} is in use")
    group.create(PLAN)
    group.do("s0", "site", "open", group.plan, status=2).says("is not a study file")
    monkeypatch.setattr("veilfit.plan.about.today", lambda: date(3000, 1, 1))
    group.do("s0", "site", "open", group.study, status=2).says("last day was")


@pytest.mark.parametrize(
    ("column", "cell", "likely"),
    [
        ({"levels": ["male", "female"]}, "F", "1"),
        ({"levels": ["male", "unknown sex"]}, "female", None),
        ({"levels": ["smoker", "never"]}, "non-smoker", None),
        ({"levels": ["mild", "moderate"]}, "m", None),
        ({"values": [0, 1]}, "Yes", "1"),
        ({"values": [0, 1], "labels": ["Yes", "No"]}, "y", "0"),
        ({"values": [1, 2]}, "yes", None),
        ({"values": [0, 1]}, "N/A", "missing"),
    ],
)
def test_only_a_clear_match_is_offered(column, cell, likely):
    assert likely_meaning(Value(cell, None, 1, None, False), Column(**column)) == likely


def test_the_page_answers_nothing_after_the_last_day(group, monkeypatch):
    group.create(PLAN)
    group.approve("s0")
    monkeypatch.setattr("veilfit.plan.about.today", lambda: date(3000, 1, 1))
    answering = Answering(group.home("s0"), read_study(group.study))
    wait_until(lambda: not answering.is_running)
    assert [entry["event"] for entry in group.log("s0")] == ["approved", "expired"]
    assert not list(group.mailbox.iterdir())
