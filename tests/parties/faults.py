"""What tests put between a party and its mailbox or its disk. Each is called in its process."""

import hashlib
import os
import random
import signal
import sqlite3
from dataclasses import dataclass
from pathlib import Path

import veilfit.mailbox
from veilfit.parties import exchange
from veilfit.protocol import envelope


def _wrap_mailbox(send=None, receive=None):
    real = veilfit.mailbox.open_mailbox

    def open_mailbox(*arguments, **keywords):
        box = real(*arguments, **keywords)
        real_send, real_receive = box.send, box.receive
        if send:
            box.send = lambda data: send(real_send, data)
        if receive:
            box.receive = lambda wait: receive(real_receive, wait)
        return box

    veilfit.mailbox.open_mailbox = open_mailbox


@dataclass
class Doom:
    """Notes each message in `tap`, and dies by SIGKILL the `count`th time that it is at `point`.

    The points: "commit" (written, not committed), "send" (stored, not sent) and "sent".
    """

    tap: Path
    point: str = ""
    count: int = 0

    def __call__(self):
        _wrap_mailbox(send=self._send)
        real = sqlite3.connect

        def connect(*arguments, **keywords):
            db = real(*arguments, **keywords)
            # So small a cache spills into the file, and a kill leaves a journal to roll back.
            db.execute("PRAGMA cache_size = 1")
            db.set_trace_callback(lambda sql: self._reach(sql.lower()))
            return db

        sqlite3.connect = connect

    def _send(self, send, data):
        self._reach("send")
        header = envelope.parse(data).header
        with self.tap.open("a") as tap:
            digest = hashlib.sha256(data).hexdigest()
            tap.write(f"{header.kind}-{header.round}-{header.recipient} {digest}\n")
        send(data)
        self._reach("sent")

    def _reach(self, point):
        if point == self.point:
            self.count -= 1
            if self.count == 0:
                os.kill(os.getpid(), signal.SIGKILL)


@dataclass
class Mischief:
    """The mailbox drops, delays, repeats, reorders, alters and replays what passes through it."""

    seed: str

    def __call__(self):
        exchange.FIRST_PAUSE, exchange.LONGEST_PAUSE = 0.05, 0.4
        self._rng, self._held, self._seen = random.Random(self.seed), [], []
        _wrap_mailbox(self._send, self._receive)

    def _send(self, send, data):
        # The lead leaves after the result, so the loss of that has a test of its own.
        if self._rng.random() > 0.25 or envelope.parse(data).header.kind == "Outcome":
            send(data)

    def _receive(self, receive, wait):
        rng = self._rng
        self._held += receive(min(wait, 0.05) if self._held else wait)
        self._seen += self._held
        given, held = [], []
        for data in self._held:
            (given if rng.random() < 0.6 else held).append(data)
        self._held = held
        for data in rng.sample(self._seen, min(2, len(self._seen))):
            altered = bytearray(data)
            altered[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
            given += rng.sample([data, bytes(altered), data[: rng.randrange(len(data))]], 2)
        rng.shuffle(given)
        return given


@dataclass
class FullDisk:
    """No file of this process can grow past `size` bytes."""

    size: int

    def __call__(self):
        import resource

        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (self.size, self.size))
