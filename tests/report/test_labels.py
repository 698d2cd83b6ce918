import pytest

from veilfit.analyses import parse_plan
from veilfit.common.errors import PlanError
from veilfit.display.labels import Labels
from veilfit.plan.columns import level_key


def test_spellings_that_look_alike_are_one_level():
    assert level_key("F\u200b") == "f" and level_key("\ufeff2") == 2
    assert level_key("e\u0301\xa0b") == level_key("É b") and level_key("10²") != 102


def labels(**columns):
    analysis = {"name": "a", "model": "cox", "formula": "Surv(t, e) ~ x"}
    plan = parse_plan({"columns": columns, "analysis": [analysis]})
    return Labels(plan.document()["columns"])


@pytest.mark.parametrize("given", [["Male", "Female"], {"2.0": "Female"}, {2: "Female"}])
def test_terms_take_the_dictionary_s_words(given):
    found = labels(
        sex={"label": "Sex", "values": [1, 2], "labels": given},
        age={"label": "Age", "unit": "years"},
        rx={"levels": ["a:b", "c"]},
    )
    assert found.term("sex[2]") == "Sex: Female"
    assert found.term("sex[2]:age") == "Sex: Female \N{MULTIPLICATION SIGN} Age (years)"
    assert found.term("log(age)") == "log(Age (years))"
    assert found.term("rcs(age, 1, 2, 3)[2]") == "Age (years), spline term 2"
    assert [found.term(name) for name in ("rx[a:b]", "x:z")] == ["rx[a:b]", "x:z"]


@pytest.mark.parametrize(
    ("column", "cause"),
    [
        ({"levels": [1, 2], "labels": ["Male"]}, "1 labels for 2"),
        ({"labels": ["Male", "Female"]}, "2 labels for 0"),
        ({"levels": ["m", "f"], "labels": {"w": "Woman"}}, "label for 'w'"),
        ({"labels": {"0": {"5": "Half"}}}, "needs quotes"),
        ({"label": "x" * 301}, "300 characters"),
    ],
)
def test_labels_that_cannot_be_placed_are_refused(column, cause):
    with pytest.raises(PlanError, match=cause):
        labels(sex=column)
