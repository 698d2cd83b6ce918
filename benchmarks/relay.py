"""What a round costs over a relay, beside a bare HTTP echo in the same run.

    python benchmarks/relay.py [SITES ...]      # 3 and 30 by default

The relay, the lead and every site are `veilfit` processes with stores of their own, on loopback.
They fit a small logistic model by ADMM, which takes many rounds and little arithmetic. A round's
time runs from one of the lead's progress lines to the next.
"""

import contextlib
import itertools
import os
import re
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import httpx
import numpy as np
import pandas as pd

from veilfit.store.home import Home

ROUNDS = 25
PLAN = f"""
[[analysis]]
name = "fit"
model = "logistic"
formula = "y ~ a + b + c"
solver = "admm"
tolerance = 1e-12
max_iterations = {ROUNDS}
"""


async def echo(scope, receive, send):
    body = (await receive())["body"]
    headers = [(b"content-length", b"%d" % len(body))]
    await send({"type": "http.response.start", "status": 200, "headers": headers})
    await send({"type": "http.response.body", "body": body})


def start(stack, *arguments, home="", **options):
    environment = os.environ | {"VEILFIT_HOME": str(home), "OPENBLAS_NUM_THREADS": "1"}
    options = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL} | options
    command = [sys.executable, "-m", *map(str, arguments)]
    process = stack.enter_context(subprocess.Popen(command, env=environment, text=True, **options))
    stack.callback(process.terminate)
    return process


def echo_seconds():
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    with contextlib.ExitStack() as stack, httpx.Client(trust_env=False) as client:
        options = "--app-dir", Path(__file__).parent, "--lifespan", "off", "--no-access-log"
        server = start(stack, "uvicorn", "relay:echo", "--port", port, *options)
        times = []
        while len(times) < 300:
            began = time.perf_counter()
            try:
                client.post(f"http://127.0.0.1:{port}", content=bytes(1000))
                times.append(time.perf_counter() - began)
            except httpx.ConnectError:
                assert server.poll() is None, "the echo server did not start"
                time.sleep(0.1)
    return statistics.median(times)


def round_seconds(sites, scheme):
    with tempfile.TemporaryDirectory() as name, contextlib.ExitStack() as stack:
        folder, rng, keys = Path(name), np.random.default_rng(0), {}
        names, study = [f"site{number}" for number in range(sites)], folder / "study.json"

        def veilfit(party, *arguments, **options):
            return start(stack, "veilfit", *arguments, home=folder / party, **options)

        for party in ["lead", *names]:
            with Home(folder / party) as home:
                keys[party] = home.identity().public
        where = "--store", folder / "store", "--port", 0
        relay = veilfit("relay", "relay", "--lead", keys["lead"], *where, stdout=subprocess.PIPE)
        address = relay.stdout.readline().split()[-1]
        (folder / "plan.toml").write_text(f'scheme = "{scheme}"\n{PLAN}')
        roster = [f"--site={site}={keys[site]}" for site in names]
        create = "study", "create", folder / "plan.toml", "--mailbox", address, "--out", study
        assert veilfit("lead", *create, *roster, stderr=None).wait() == 0
        for site in names:
            frame = pd.DataFrame(rng.normal(size=(200, 3)), columns=list("abc"))
            frame["y"] = (rng.logistic(size=200) < frame["a"]).astype(int)
            frame.to_csv(data := folder / f"{site}.csv", index=False)
            assert veilfit(site, "site", "approve", study, data, "--yes").wait() == 0
        running = [veilfit(site, "site", "run", study) for site in names]
        lead, began = veilfit("lead", "study", "run", study, stderr=subprocess.PIPE), {}
        for line in lead.stderr:
            if found := re.search(r"This is round (\d+)", line):
                began.setdefault(int(found[1]), time.perf_counter())
        assert all(process.wait() == 0 for process in [lead, *running])
    # The first rounds are the gate's and the moments'.
    times = [b - a for a, b in itertools.pairwise(began.values())][4:]
    assert len(times) >= ROUNDS // 2
    return statistics.median(times), max(times)


if __name__ == "__main__":
    for sites, scheme in itertools.product(
        map(int, sys.argv[1:] or [3, 30]), ["threshold", "masks"]
    ):
        (median, slowest), bare = round_seconds(sites, scheme), echo_seconds()
        print(
            f"{sites} sites, {scheme}: {median * 1e3:.0f} ms a round "
            f"(slowest {slowest * 1e3:.0f}), {median / bare:.0f} times a bare echo "
            f"of {bare * 1e3:.2f} ms",
            flush=True,
        )
