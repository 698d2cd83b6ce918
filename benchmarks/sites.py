"""How one site's work and traffic grow with the number of sites, in a Cox fit of ten terms.

python benchmarks/sites.py [SITES...]
python benchmarks/sites.py stroke-trial.csv

The second form times a whole rehearsal of the International Stroke Trial, by hospital.
"""

import resource
import sys
import time
from collections import defaultdict

import numpy as np
import pandas as pd

import veilfit
from veilfit.analyses import CATALOGUE
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.api.stage import Stage
from veilfit.data.sites import site_tables
from veilfit.protocol.site import Site
from veilfit.protocol.study import Study

ROWS, TERMS = 100, 10
STROKE = "Surv(TD, DIED) ~ RXASP + AGE + SEX + RSBP + RCONSC + RATRIAL"


class Watched(Site):
    """Seconds, bytes in and bytes out, by round."""

    def __init__(self, *arguments) -> None:
        super().__init__(*arguments)
        self.costs = defaultdict(lambda: np.zeros(3))

    def receive(self, data: bytes):
        start = time.process_time()
        reply = super().receive(data)
        seconds = time.process_time() - start
        self.costs[self.state.round] += seconds, len(data), len(reply.data or b"")
        return reply


def measure(count: int, scheme: str) -> tuple[np.ndarray, np.ndarray]:
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(rng.normal(size=(count * ROWS, TERMS))).add_prefix("x")
    rows = rows.assign(t=rng.exponential(np.exp(rows.x0)), e=1, site=rows.index // ROWS)
    sites = site_tables(rows, "site")
    plan = single_analysis_plan("cox", {"formula": "Surv(t, e) ~ .", "scheme": scheme})
    stage = Stage(sites.complete(plan), sites.tables)
    # The middle site gets a Study of its own, so that it checks every signature itself.
    middle = stage.sites[count // 2]
    watched = Watched(
        Study(stage.study.document, CATALOGUE), middle.signer.identity, middle.rows, middle.state
    )
    stage.sites[count // 2] = watched
    stage.run()
    costs = np.array(list(watched.costs.values()))
    return costs[:4].sum(axis=0), np.median(costs[4:], axis=0)


def main(counts: list[int]) -> None:
    print("scheme, sites | set-up, gate and moments: ms, kB in, kB out | each later round: same")
    for scheme in ("threshold", "masks"):
        for count in counts:
            parts = (part * [1e3, 1e-3, 1e-3] for part in measure(count, scheme))
            print(scheme, count, *(" ".join(["|", *(f"{x:.1f}" for x in p)]) for p in parts))


def stroke_trial(path: str) -> None:
    start = time.perf_counter()
    fit = veilfit.rehearse(path, site_column="HOSPNUM").cox(STROKE)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9
    print(
        f"{fit.sites} hospitals with a usable row, {fit.rounds} rounds: "
        f"{time.perf_counter() - start:.0f} s, {time.process_time():.0f} s of processor time, "
        f"{peak:.1f} GB"
    )


if __name__ == "__main__":
    if all(map(str.isdigit, sys.argv[1:])):
        main(list(map(int, sys.argv[1:])) or [3, 30, 100, 300])
    else:
        stroke_trial(sys.argv[1])
