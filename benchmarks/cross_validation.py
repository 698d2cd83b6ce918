"""A logistic lasso with l1 = "cv", between real processes, beside cv.glmnet on the pooled rows.

    python benchmarks/cross_validation.py [SITES] [OTHER_SRC]

The lead and each site are `veilfit` processes with stores of their own, and share a folder. The
time runs from starting them until the last has ended. It needs Linux, and R with glmnet.
With OTHER_SRC, the `src` of another release rehearses the same plan, and the curves are compared.
"""

import contextlib
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

from veilfit.store.home import Home

ROWS, TERMS, EFFECTS = 5000, 100, 10
PLAN = f"""
[[analysis]]
name = "fit"
model = "logistic"
formula = "y ~ {" + ".join(f"x{term}" for term in range(TERMS))}"
l1 = "cv"
"""
GLMNET = """
suppressMessages(library(glmnet))
rows <- do.call(rbind, lapply(commandArgs(TRUE), read.csv))
x <- as.matrix(rows[names(rows) != "y"])
set.seed(0)
cat(median(replicate(3, system.time(cv.glmnet(x, rows$y, family = "binomial"))[["elapsed"]])))
"""


def write_tables(folder: Path, sites: int) -> list[Path]:
    """Any two terms have a correlation of 0.2."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((ROWS, TERMS)) + rng.standard_normal((ROWS, 1)) / 2
    rows = pd.DataFrame(x.round(4)).add_prefix("x")
    rows["y"] = 1 * (rng.logistic(size=ROWS) < x[:, :EFFECTS] @ np.linspace(-0.5, 0.5, EFFECTS))
    tables = [folder / f"site{number}.csv" for number in range(sites)]
    for number, table in enumerate(tables):
        rows[number::sites].to_csv(table, index=False)
    return tables


def start(home: Path, *arguments, **environment: str) -> subprocess.Popen:
    """What it prints goes to files beside its home."""
    command = [sys.executable, "-m", "veilfit", *map(str, arguments)]
    environment = os.environ | environment | {"VEILFIT_HOME": str(home)}
    with home.with_suffix(".out").open("w") as out, home.with_suffix(".err").open("w") as err:
        return subprocess.Popen(command, env=environment, stdout=out, stderr=err)


def printed_fit(home: Path) -> dict:
    return json.loads(home.with_suffix(".out").read_text())["analyses"]["fit"]


def approved_study(plan: Path, tables: list[Path]) -> Path:
    folder, roster = plan.parent, []
    for table in tables:
        with Home(folder / table.stem) as home:
            roster.append(f"--site={table.stem}={home.identity().public}")
    study = folder / "study.json"
    where = "--mailbox", folder / "mailbox", "--out", study
    assert start(folder / "lead", "study", "create", plan, *roster, *where).wait() == 0
    approving = [start(folder / t.stem, "site", "approve", study, t, "--yes") for t in tables]
    assert all(process.wait() == 0 for process in approving)
    return study


def run(study: Path, tables: list[Path]) -> float:
    """Prints what the study cost, and gives its seconds."""
    folder, began = study.parent, time.perf_counter()
    processes = [start(folder / "lead", "study", "run", study, "--json")]
    processes += [start(folder / table.stem, "site", "run", study) for table in tables]
    # A party removes its files once they are answered, so each is noted while it is there.
    sizes, usage = {}, {}
    while len(usage) < len(processes):
        for path in (folder / "mailbox").glob("*.veil"):
            with contextlib.suppress(FileNotFoundError):
                sizes[path.name] = path.stat().st_size / 1e6
        for process in processes:
            if process not in usage and (ended := os.wait4(process.pid, os.WNOHANG))[0]:
                assert ended[1] == 0, f"{process.args} failed"
                usage[process], process.returncode = ended[2], 0
        time.sleep(0.02)
    seconds, written = time.perf_counter() - began, Counter()
    for name, size in sizes.items():
        written[name.split("-")[3]] += size
    by_lead, peaks = written.pop("lead"), [usage[p].ru_maxrss * 1024 / 1e6 for p in processes]
    print(
        f"{len(tables)} sites: {seconds:.1f} s, "
        f"{sum(u.ru_utime + u.ru_stime for u in usage.values()):.1f} s of processor time\n"
        f"written to the folder: {max(written.values()):.0f} MB by a site, "
        f"{by_lead:.0f} MB by the lead\n"
        f"peak memory: {max(peaks[1:]):.0f} MB at a site, {peaks[0]:.0f} MB at the lead",
        flush=True,
    )
    return seconds


def compare_curves(plan: Path, tables: list[Path], other_src: str) -> None:
    home = plan.parent / "other"
    # Every scheme opens the same totals, and this one needs the least memory.
    plan.write_text(f'scheme = "masks"\n{PLAN}')
    assert start(home, "try", plan, *tables, "--json", PYTHONPATH=other_src).wait() == 0
    ours, theirs = (printed_fit(party)["cv"] for party in (plan.parent / "lead", home))
    for key in ("l1", "error", "se", "nonzero", "chosen"):
        print(f"{key} differs by {np.abs(np.subtract(ours[key], theirs[key])).max():.0e}")


def main(sites: str = "4", other_src: str | None = None) -> None:
    with tempfile.TemporaryDirectory() as name:
        plan, tables = Path(name) / "plan.toml", write_tables(Path(name), int(sites))
        plan.write_text(PLAN)
        seconds = run(approved_study(plan, tables), tables)
        peer = float(subprocess.check_output(["Rscript", "-", *tables], input=GLMNET, text=True))
        print(f"cv.glmnet: {peer:.2f} s; ratio {seconds / peer:.1f}", flush=True)
        if other_src:
            compare_curves(plan, tables, other_src)


if __name__ == "__main__":
    main(*sys.argv[1:])
