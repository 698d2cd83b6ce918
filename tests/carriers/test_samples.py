"""Frozen samples of the relay's formats. Every later release must take them as they are."""

import gzip
import hashlib
import json
from pathlib import Path
from types import SimpleNamespace

import httpx
import msgspec
from carriers.rig import serving

from veilfit.mailbox import open_mailbox
from veilfit.protocol.identity import Identity
from veilfit.relay import app

SAMPLES = Path(__file__).parent / "samples"
PARTIES = [Identity(bytes([party]) * 32) for party in range(4)]


def test_a_store_of_format_1(tmp_path):
    packed = (SAMPLES / "relay-store-1.sqlite.gz").read_bytes()
    (tmp_path / "relay.sqlite").write_bytes(gzip.decompress(packed))
    study = SimpleNamespace(fingerprint=b"\xab" * 32)
    with serving(tmp_path, PARTIES[0].public) as address:
        for party, expected in [(0, b"from site 2"), (3, b"to every site")]:
            box = open_mailbox(address, study, PARTIES[party], party, patient=False)
            assert box.receive(0) == [expected]
            box.close()


def test_requests_of_version_1(tmp_path, monkeypatch):
    sample = json.loads((SAMPLES / "relay-requests-1.json").read_text(encoding="utf-8"))
    monkeypatch.setattr(app, "time", SimpleNamespace(time=lambda: sample["time"]))
    with serving(tmp_path, PARTIES[0].public) as address, httpx.Client() as client:
        responses = [
            client.request(
                request["method"],
                address + request["target"],
                content=request["body"],
                headers={"Veilfit-Signature": request["signature"]},
            )
            for request in sample["requests"]
        ]
    assert [response.status_code for response in responses] == [200] * 7 + [404]
    assert all(response.headers["Veilfit-Relay"] == "1" for response in responses)
    _, wanted, _, held, delivery, fetched, _, gone = (response.content for response in responses)
    assert (wanted, held, fetched) == (b"true", b"false", b"sealed")
    delivered = msgspec.msgpack.decode(delivery)
    assert delivered["messages"] == [[hashlib.sha256(b"sealed").hexdigest(), b"sealed"]]
    assert delivered["cursor"] and delivered["yours"] == []
    assert json.loads(gone) == {"fault": "no-study", "number": 0}
