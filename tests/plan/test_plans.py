import pytest

from veilfit.analyses import parse_plan, read_plan
from veilfit.common.errors import PlanError
from veilfit.plan.files import plan_text

COX = {"name": "a", "model": "cox", "formula": "Surv(t, e) ~ x"}


@pytest.mark.parametrize(
    ("top", "keys", "cause"),
    [
        ({}, {"tie": "efron"}, "Did you mean 'ties'"),
        ({}, {"lambda": 1}, "Did you mean 'l1'"),
        ({}, {"min_cell": 1}, r"under \[rules\]"),
        ({}, {"model": "Cox"}, "Did you mean 'cox'"),
        ({}, {"l2": -1}, "l2 should be"),
        ({}, {"l2": float("nan")}, "finite"),
        ({}, {"rho": 5}, "admm"),
        ({"rules": {"min_sites": 2}}, {}, "min_sites"),
        ({"shceme": "masks"}, {}, "Did you mean 'scheme'"),
        ({"format": 99}, {}, "format 99"),
        ({"columns": {"x": {"levels": [1, "1.0"]}}}, {}, "twice"),
        ({"analysis": [COX, COX]}, {}, "own name"),
        ({"analysis": COX}, {}, "double brackets"),
    ],
)
def test_a_bad_plan_names_its_cause(top, keys, cause):
    with pytest.raises(PlanError, match=cause):
        parse_plan({"analysis": [COX | keys]} | top)


def test_a_saved_plan_reads_back(tmp_path):
    columns = {"é x": {"levels": ["a", 1], "missing": ["?"]}}
    plan = parse_plan({"title": '"\n', "columns": columns, "analysis": [COX | {"l1": 2}]})
    (tmp_path / "p.toml").write_text(plan_text(plan), encoding="utf-8-sig")
    assert read_plan(tmp_path / "p.toml") == plan
