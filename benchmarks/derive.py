"""What deriving ten columns adds on a million rows, beside pandas doing the same by hand."""

import statistics
import time

import numpy as np
import pandas as pd

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.cohort import SiteCohort
from veilfit.data.table import Table
from veilfit.plan.cohort import with_derived_columns

ROWS = 1_000_000
DATES = "born", "admitted", "died", "seen"
DERIVE = {
    "age": "(admitted - born) / 365.25",
    "days": "pmin(died, seen, na.rm = TRUE) - admitted",
    "dead": "!is.na(died)",
    "band": 'cut(age, c(-Inf, 60, 75, Inf), labels = c("young", "middle", "old"))',
    "bmi": "round(weight / (height / 100)^2, 1)",
    "kidney": 'ifelse(is.na(creatinine), "untested", ifelse(creatinine > 1.3, "raised", "normal"))',
    "era": "year(admitted)",
    "late": 'stage %in% c("III", "IV")',
    "logged": "log(creatinine)",
    "old_and_late": 'band == "old" & late',
}


def export() -> pd.DataFrame:
    rng = np.random.default_rng(0)

    def days(first: int, count: int) -> pd.Series:
        return pd.Series(pd.to_datetime(first + rng.integers(count, size=ROWS), unit="D"))

    return pd.DataFrame(
        {
            "born": days(-15_000, 20_000),
            "admitted": days(16_000, 2000),
            "died": days(18_000, 2000).where(rng.random(ROWS) < 0.3),
            "seen": days(18_000, 2000),
            "weight": rng.normal(75, 10, ROWS),
            "height": rng.normal(170, 9, ROWS),
            "creatinine": np.where(rng.random(ROWS) < 0.1, np.nan, rng.lognormal(0, 0.3, ROWS)),
            "stage": rng.choice(["I", "II", "III", "IV"], ROWS),
        }
    )


def by_hand(rows: pd.DataFrame) -> pd.DataFrame:
    born, admitted, died, seen = (pd.to_datetime(rows[name]) for name in DATES)
    age, late = (admitted - born).dt.days / 365.25, rows.stage.isin(["III", "IV"])
    band = pd.cut(age, [-np.inf, 60, 75, np.inf], labels=["young", "middle", "old"])
    tests = [rows.creatinine.isna(), rows.creatinine > 1.3]
    return rows.assign(
        age=age,
        days=(pd.concat([died, seen], axis=1).min(axis=1) - admitted).dt.days,
        dead=died.notna(),
        band=band,
        bmi=(rows.weight / (rows.height / 100) ** 2).round(1),
        kidney=np.select(tests, ["untested", "raised"], "normal"),
        era=admitted.dt.year,
        late=late,
        logged=np.log(rows.creatinine),
        old_and_late=(band == "old") & late,
    )


def main() -> None:
    columns = {name: {"type": "date"} for name in DATES}
    columns["stage"] = {"levels": ["I", "II", "III", "IV"]}
    keys = {"formula": "days ~ age", "columns": columns, "derive": DERIVE}
    plan = with_derived_columns(single_analysis_plan("linear", keys))
    stored = export()
    written = stored.assign(**{name: stored[name].dt.strftime("%Y-%m-%d") for name in DATES})
    for name, rows in ("stored as dates", stored), ("written as text", written):
        ours, theirs = [], []
        for _ in range(5):
            start = time.process_time()
            derived = SiteCohort(plan, Table("site", rows), []).everyone.frame
            middle = time.process_time()
            wanted = by_hand(rows)
            ours.append(middle - start)
            theirs.append(time.process_time() - middle)
        assert (derived.days == wanted.days).all() and (derived.kidney == wanted.kidney).all()
        ours, theirs = statistics.median(ours), statistics.median(theirs)
        print(f"Dates {name}: {ours:.2f} s; pandas {theirs:.2f} s; ratio {ours / theirs:.2f}")


if __name__ == "__main__":
    main()
