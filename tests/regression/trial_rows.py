"""The lung data with the columns that effects.R adds, and a short way to fit them."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from support import DATA

import veilfit


@cache
def lung():
    rows = pd.read_csv(DATA / "lung.csv").dropna(subset=["inst", "ph.ecog", "ph.karno"])
    dead = rows.status - 1
    rows = rows.assign(
        dead=dead,
        whole=rows.age % 3 + 1,
        part=(rows.time % 7 + 1) / 5,
        arm=np.array(["a", "b", "c"])[rows.time % 3],
        female=rows.sex - 1,
        band=np.array(["p", "q", "r"])[rows.age % 3],
        grade=rows["ph.ecog"].clip(upper=2).astype(int),
        thin=rows["wt.loss"].gt(7).map({True: "yes", False: "no"}).where(rows["wt.loss"].notna()),
        count=dead * (rows.time // 60),
        site=np.select(
            [(dead == 0) & (rows.age % 8 == 0), (dead == 1) & (rows.age % 16 == 0)],
            [3, 4],
            rows.inst % 3,
        ),
    )
    return rows.assign(person=rows.site * 1000 + rows.age)


def fitted(model, formula, rows=None, **keys):
    study = veilfit.rehearse(lung() if rows is None else rows, "site", scheme="masks")
    return getattr(study, model)(formula, **keys)


def figures(estimate):
    return [estimate["estimate"], estimate["se"]]


def slow_but(cases, *quick):
    return [name if name in quick else pytest.param(name, marks=pytest.mark.slow) for name in cases]
