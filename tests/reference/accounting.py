"""Prints accounting.json: epsilon for each rho and delta, by dp-accounting and by OpenDP.

Run it in an environment of its own, since both libraries pin others.
"""

import json
from importlib.metadata import version

import dp_accounting
import numpy as np
import opendp.prelude as dp

dp.enable_features("contrib")
cases = []
for delta in (1e-3, 1e-5, 1e-9):
    for rho in (2e-6, 1e-5, 1e-4, 1e-3, 0.030557, 0.3, 3, 30, 300, 900):
        accountant = dp_accounting.rdp.RdpAccountant(1 + np.geomspace(0.02, 1e5, 20_000))
        accountant.compose(dp_accounting.GaussianDpEvent((2 * rho) ** -0.5))
        space = dp.atom_domain(T=float, nan=False), dp.absolute_distance(T=float)
        profile = dp.c.make_zCDP_to_approxDP(dp.m.make_gaussian(*space, (2 * rho) ** -0.5)).map(1.0)
        found = {"dp_accounting": accountant.get_epsilon(delta), "opendp": profile.epsilon(delta)}
        cases.append({"rho": rho, "delta": delta, **found})
versions = {name: version(name) for name in ("dp-accounting", "opendp")}
print(json.dumps({"versions": versions, "cases": cases}))
