"""The whole of the app that the Flower mailbox submits. It holds no key and opens no envelope.

One run is one trip: the lead's envelopes come in the run's configuration, go to every SuperNode,
and the replies go back in the run's log. The SuperLink needs no veilfit.
"""

import base64
import hashlib
import sys
import time
from pathlib import Path
from typing import Any

from flwr.app import ConfigRecord, Message, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp import ServerApp

TRIP_SECONDS = 900
FOLDER_SECONDS = 30


def carry(grid: Any, context: Any) -> None:
    content = RecordDict({"veilfit": ConfigRecord(dict(context.run_config))})
    asks = [Message(content, node, "query", ttl=TRIP_SECONDS) for node in grid.get_node_ids()]
    pending, deadline = set(grid.push_messages(asks)) - {None}, time.monotonic() + TRIP_SECONDS
    while pending and time.monotonic() < deadline:
        time.sleep(0.3)
        for reply in grid.pull_messages(pending):
            pending.discard(reply.metadata.reply_to_message_id)
            if reply.has_content() and "veilfit" in reply.content:
                for data in reply.content["veilfit"].values():
                    # One write, so that no other line of the log can split it.
                    sys.stdout.write(f"\nveilfit-envelope {base64.b64encode(data).decode()}\n")
    sys.stdout.write(f"\nveilfit-nodes {len(asks)}\n")


def answer(message: Any, context: Any) -> Any:
    replies: list[bytes] = []
    try:
        asked, settings = message.content["veilfit"], context.node_config
        study = bytes.fromhex(asked["study"])
        envelopes = [base64.b64decode(text) for text in asked["envelopes"].split()]
        if folder := settings.get("veilfit-folder"):
            replies = _through_folder(Path(folder), study, envelopes, asked["reply"])
        elif home := settings.get("veilfit-home"):
            replies = _from_home(Path(home), study, envelopes)
        else:
            _tell("Error", "Give this SuperNode veilfit-home or veilfit-folder in --node-config.")
    except Exception as error:
        # Flower would send the text to the SuperLink, and it may quote a site's cells.
        _tell("Error", str(error) or type(error).__name__)
    record = ConfigRecord({str(number): data for number, data in enumerate(replies)})
    return Message(RecordDict({"veilfit": record}), reply_to=message)


def _from_home(home: Path, study: bytes, envelopes: list[bytes]) -> list[bytes]:
    from veilfit.parties.site import answer_once

    replies = [answer_once(home, study, data, _tell) for data in envelopes or [b""]]
    return list(dict.fromkeys(filter(None, replies)))


def _through_folder(folder: Path, study: bytes, envelopes: list[bytes], reply: bool) -> list[bytes]:
    """`veilfit site run` answers from the folder, under an account that Flower cannot enter."""
    tag = study.hex()[:12]

    def replies() -> set[Path]:
        return set(folder.glob(f"veilfit-{tag}-from-site*.veil"))

    before, there = replies(), set(folder.glob(f"flower-{tag}-*"))
    files = {folder / f"flower-{tag}-{hashlib.sha256(d).hexdigest()[:16]}": d for d in envelopes}
    for path, data in files.items():
        path.write_bytes(data)
    for path in there - files.keys() if files else ():
        path.unlink()
    # A slower answer goes with the next trip.
    deadline = time.monotonic() + (FOLDER_SECONDS if reply and files.keys() - there else 0)
    while not replies() - before and time.monotonic() < deadline:
        time.sleep(0.2)
    return [path.read_bytes() for path in replies()]


def _tell(label: str, text: str) -> None:
    if label != "Passed over":
        shown = "".join(c if c.isprintable() else " " for c in text)
        print(f"veilfit: {label}: {shown}", file=sys.stderr, flush=True)


server, client = ServerApp(), ClientApp()
server.main()(carry)
client.query()(answer)
