"""The encrypted lymphoma Cox lasso beside homomorphepy's.

python3.10 -m venv .venv-peer
.venv-peer/bin/pip install 'homomorphepy[stats]' openfhe==1.5.1.0.22.4
python benchmarks/lymphoma.py .venv-peer/bin/python

Without the peer's Python, it times veilfit alone.
"""

import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd

import veilfit
from veilfit.demos import DATA, dlbcl
from veilfit.plan.formula import expand

PEER_ITERATIONS, PUBLISHED_ITERATIONS, REPEATS = 3, 112, 5


def our_seconds(frames: dict[str, pd.DataFrame], solver: dict) -> float:
    expand.cache_clear()
    start = time.perf_counter()
    veilfit.rehearse(frames).cox(**dlbcl.JOB, **solver)
    return time.perf_counter() - start


def peer_seconds(peer_python: str) -> float:
    script = Path(__file__).with_name("homomorphepy_peer.py")
    printed = subprocess.check_output([peer_python, script, str(PEER_ITERATIONS)], text=True)
    each = json.loads(printed.splitlines()[-1])["seconds_per_iteration"]
    peer = each * PUBLISHED_ITERATIONS
    print(
        f"homomorphepy: {each:.2f} s an iteration over {PEER_ITERATIONS}, "
        f"scaled to {PUBLISHED_ITERATIONS}: {peer:.0f} s"
    )
    return peer


def main(peer_python: str | None = None) -> None:
    subprocess.run([sys.executable, "-m", "veilfit", "demo"], check=True, capture_output=True)
    print(f"demo: peak {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1024:.0f} MB")

    peer = peer_seconds(peer_python) if peer_python else None
    rows = pd.read_csv(DATA / "dlbcl.csv.gz")
    frames = {site: part.drop(columns="subgroup").copy() for site, part in rows.groupby("subgroup")}
    for name, solver in dlbcl.SOLVERS.items():
        ours = statistics.median(our_seconds(frames, solver) for _ in range(REPEATS))
        margin = f", {peer / ours:,.0f} times faster" if peer else ""
        print(f"veilfit, {name}: {ours:.3f} s{margin}")


if __name__ == "__main__":
    main(*sys.argv[1:])
