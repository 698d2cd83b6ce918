"""Parties whose machines round differently still derive the same queries and results.

VEILFIT_TEST_PYTHON names another interpreter with this veilfit, which two of the sites then run.
"""

import contextlib
import os
import platform
import subprocess
import sys
import time

import pytest
import tomli_w
from parties.consortium import PATIENCE, Consortium
from parties.every_model import PLANS, site_frames

OTHER_PYTHON = os.environ.get("VEILFIT_TEST_PYTHON", sys.executable)
# Each party's interpreter, its OpenBLAS kernel if not the processor's own, and whether NumPy may
# use more SIMD than its baseline.
MACHINES = {
    "lead": (sys.executable, None, True),
    "s0": (sys.executable, "Nehalem", False),
    "s1": (OTHER_PYTHON, "Sandybridge", True),
    "s2": (OTHER_PYTHON, "Prescott", False),
}
SIMD = "import numpy; print(*numpy.show_config('dicts')['SIMD Extensions'].get('found', []))"
ROUNDING = """
import hashlib, numpy
x = numpy.random.RandomState(0).rand(99, 99)
print(hashlib.sha256(numpy.linalg.solve(x @ x.T, numpy.exp(x)).tobytes()).hexdigest())
"""
LAST_TOTAL_TO_THE_LEAD_ALONE = {"exact": {"km", "incidence", "table1"}, "by site": {"table1"}}


def output(python, code, environment):
    return subprocess.check_output([python, "-c", code], env=environment, text=True).strip()


def environment_of(python, kernel, simd):
    environment = os.environ | {"OPENBLAS_NUM_THREADS": "1"}
    if kernel:
        environment["OPENBLAS_CORETYPE"] = kernel
    if not simd:
        environment["NPY_DISABLE_CPU_FEATURES"] = output(python, SIMD, environment)
    return environment


@pytest.mark.slow
@pytest.mark.skipif(platform.machine() != "x86_64", reason="names OpenBLAS's kernels for x86")
@pytest.mark.parametrize("plan", ["exact", "cohort", "imputed", "by site", "validated"])
def test_every_exact_model_is_checked_between_unlike_machines(tmp_path, plan):
    environments = {party: environment_of(*machine) for party, machine in MACHINES.items()}
    roundings = {output(MACHINES[p][0], ROUNDING, environments[p]) for p in MACHINES}
    assert len(roundings) > 1, "these machines round alike, so the study would show nothing"

    with Consortium(tmp_path, site_frames()) as group, contextlib.ExitStack() as stack:
        group.begin(tomli_w.dumps(PLANS[plan]))
        processes = {}
        for party, (python, *_) in MACHINES.items():
            processes[party] = subprocess.Popen(
                [python, "-m", "veilfit", *group.run_command(party)],
                env=environments[party] | {"VEILFIT_HOME": str(group.home(party))},
                stdout=stack.enter_context((tmp_path / f"{party}.out").open("w")),
                stderr=stack.enter_context((tmp_path / f"{party}.err").open("w")),
            )
            stack.enter_context(processes[party])
            stack.callback(processes[party].kill)
        # A party that stops without a result would leave the others waiting.
        deadline = time.monotonic() + PATIENCE
        while processes:
            assert time.monotonic() < deadline, [group.printed(party) for party in processes]
            time.sleep(0.1)
            for party in [p for p, process in processes.items() if process.poll() is not None]:
                assert group.printed(party).out, group.printed(party).err
                del processes[party]
        result, *at_sites = (group.printed(party).json for party in MACHINES)

    assert at_sites == [result] * 3
    entries = result["analyses"]
    assert [name for name, entry in entries.items() if entry.get("refused")] == (
        ["refused"] if plan == "exact" else []
    )
    unchecked = {entry["model"] for entry in entries.values() if not entry["checked"]}
    assert unchecked == LAST_TOTAL_TO_THE_LEAD_ALONE.get(plan, set())
