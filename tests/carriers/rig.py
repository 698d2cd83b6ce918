"""Real servers on loopback, and a study played through any mailbox."""

import contextlib
import json
import queue
import socket
import subprocess
import sys
import threading
import time

from support import staged

from veilfit.mailbox import open_mailbox
from veilfit.protocol.envelope import BadEnvelope, Signer
from veilfit.protocol.identity import Identity
from veilfit.protocol.messages import Share
from veilfit.relay.app import Relay
from veilfit.relay.limits import Limits
from veilfit.relay.server import Server


class Cast:
    """A study's parties, by number."""

    def __init__(self, scheme="masks"):
        self.stage = staged(scheme=scheme)
        self.study = self.stage.study
        self.pens = [self.stage.coordinator.signer, *(site.signer for site in self.stage.sites)]
        self.lead = self.study.keys[0]
        self.said = []
        self._boxes = []

    def box(self, address, party, identity=None, patient=False, **options):
        identity = identity or self.pens[party].identity
        options |= {"on_wait": self.said.append, "patient": patient}
        self._boxes.append(open_mailbox(str(address), self.study, identity, party, **options))
        return self._boxes[-1]

    def boxes(self, address, **options):
        boxes = [self.box(address, party, **options) for party in range(len(self.pens))]
        boxes[0].open_study()
        return boxes

    def letter(self, sender, round=1, to=0, body=b"x", forged=False):
        signer = Signer(self.study, Identity(), sender) if forged else self.pens[sender]
        return signer.write(Share(body), round, to)

    def play(self, boxes, between=lambda trip: None):
        """The study's result. `between` runs before each turn of the lead and of the sites."""
        lead, sites = self.stage.coordinator, self.stage.sites
        for site, box in zip(sites, boxes[1:], strict=True):
            box.send(site.state.last_reply)
        for trip in range(0, 2000, 2):
            between(trip)
            for data in boxes[0].receive(0):
                with contextlib.suppress(BadEnvelope):
                    for step in lead.receive(data):
                        boxes[0].send(step)
            between(trip + 1)
            for site, box in zip(sites, boxes[1:], strict=True):
                for data in box.receive(0):
                    with contextlib.suppress(BadEnvelope):
                        if reply := site.receive(data).data:
                            box.send(reply)
            if all(site.state.result_json for site in sites):
                return analyses(sites[0].state.result_json)
        raise AssertionError("the study stalled")

    def close(self):
        for box in self._boxes:
            box.close()


def analyses(result_json):
    return json.loads(result_json)["analyses"]


def rehearsed():
    return staged(scheme="masks").run()["analyses"]


@contextlib.contextmanager
def serving(folder, *leads, port=0, cert=(), **limits):
    """A relay in a thread. Yields its address."""
    server, ready = Server(Relay(folder, leads, Limits(**limits)), *cert), queue.Queue()
    thread = threading.Thread(target=server.serve_on, args=("127.0.0.1", port, ready.put))
    thread.start()
    try:
        yield ready.get(timeout=60)
    finally:
        server.should_exit = True
        thread.join()


@contextlib.contextmanager
def running(*command, port=None, **options):
    """A server's process, once it listens on `port`."""
    with subprocess.Popen(list(map(str, command)), **options) as process:
        try:
            if port:
                until(lambda: process.poll() is not None or listens(port))
                assert process.poll() is None, f"{command[0]} did not start"
            yield process
        finally:
            process.terminate()
            try:
                process.wait(30)
            except subprocess.TimeoutExpired:
                process.kill()


def relay_process(folder, lead, port, *more, **options):
    arguments = "relay", "--store", folder, "--lead", lead, "--port", port, *more
    return running(sys.executable, "-m", "veilfit", *arguments, port=port, **options)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def until(condition, seconds=180):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.02)
    return found
