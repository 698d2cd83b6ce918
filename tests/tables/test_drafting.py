"""What a rehearsal reads from the rows into a plan is announced, if it is private."""

import numpy as np
import pandas as pd

from veilfit.rehearsal import perform, single_analysis_plan
from veilfit.tables.doubts import with_drafting_warnings
from veilfit.tables.sites import site_tables


def rehearsed(**keys):
    rows = np.arange(90)
    frame = pd.DataFrame({"site": rows % 3, "ill": rows % 2, "dose": 0.0, "job": "clerk"})
    frame.loc[5, ["dose", "job"]] = 7312.5, "minister"
    keys |= {"name": "t", "formula": "ill ~ dose + job", "epsilon": 1, "scheme": "masks"}
    plan, sites = single_analysis_plan("table1", keys), site_tables(frame, "site")
    completed = sites.complete(plan)
    result = with_drafting_warnings(perform(completed, sites), plan, completed)
    return result, [text for text in result["analyses"]["t"]["warnings"] if "drafted" in text]


def test_drafted_levels_and_values_are_named():
    _, (warning,) = rehearsed()
    assert "'dose'" in warning and "'job'" in warning and "'ill'" not in warning


def test_declared_bounds_are_not_replaced_by_two_values_from_the_rows():
    columns = {"dose": {"bounds": [0, 10]}, "job": {"levels": ["clerk", "minister"]}}
    result, warnings = rehearsed(columns=columns)
    assert result["plan"]["columns"]["dose"] == {"bounds": [0, 10]} and not warnings
    assert any("is clipped" in note for note in result["rehearsal"]["notes"])
