"""Installed models: what a study pins, and when their code runs."""

import importlib
import shutil
import sys

import numpy as np
import pytest
import statsmodels.api as sm
from learning.cases import EXAMPLE, customers, forget_example, pooled, study_of, with_ones
from support import ROOT

import veilfit
from veilfit.analyses.custom.plugins import pin
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.api.stage import Stage
from veilfit.data.sites import site_tables

FRAMES = customers()
PROBIT = {"name": "fit", "model": "custom", "plugin": "probit", "formula": "y ~ a + b"}


def run(**keys):
    return study_of(FRAMES).run({"scheme": "masks", "analysis": [PROBIT | keys]})["fit"].to_dict()


def pinned():
    plan = pin(single_analysis_plan("custom", PROBIT | {"scheme": "masks"}))
    forget_example()
    return plan


def set_up(plan):
    return Stage(plan, site_tables(FRAMES, None).tables)


def append(path, text):
    path.write_text(path.read_text(encoding="utf-8") + text, encoding="utf-8")


def test_the_example_gives_the_pooled_probit_fit(example):
    entry, rows = run(), pooled(FRAMES)
    wanted = sm.Probit(rows.y, with_ones(rows)).fit(disp=0)
    assert list(entry["value"]) == ["Intercept", "a", "b"]
    found = np.array([[term["estimate"], term["se"]] for term in entry["value"].values()])
    np.testing.assert_allclose(found.T, [wanted.params, wanted.bse], rtol=1e-6)
    assert entry["plugin"] == {
        "name": "probit",
        "version": "1.0.0",
        "sha256": pinned().analysis[0].sha256,
    }


def test_the_guide_shows_the_example_as_it_is(example):
    guide = (ROOT / "docs" / "write-a-model.md").read_text(encoding="utf-8")
    for name in ("probit.py", "quantile.py", "small_network.py"):
        assert (example / name).read_text(encoding="utf-8").partition("\n\n")[2] in guide


def test_a_steward_sees_version_and_hash_before_any_code_runs(example):
    plan = pinned()
    stage = set_up(plan)
    (caution,) = stage.study.models[0].cautions
    assert (
        "package veilfit-example, version 1.0.0" in caution and plan.analysis[0].sha256 in caution
    )
    assert "veilfit_example" not in sys.modules
    # The hash is checked again just before the import.
    append(example / "probit.py", "# changed\n")
    with pytest.raises(veilfit.VeilfitError, match="source hash"):
        stage.run()
    assert "veilfit_example" not in sys.modules


@pytest.mark.parametrize("name", ["probit.py", "__init__.py", "new.py", "deep/table.csv"])
def test_a_change_to_any_file_is_refused_unimported(example, name):
    plan = pinned()
    (example / name).parent.mkdir(exist_ok=True)
    (example / name).write_text("raise SystemExit('imported')\n", encoding="utf-8")
    with pytest.raises(
        veilfit.VeilfitError, match=f"source hash .* pins {plan.analysis[0].sha256}"
    ):
        set_up(plan)


def test_the_hash_covers_other_modules_of_the_distribution_and_the_entry_point(example):
    (info,) = example.parent.glob("*.dist-info")
    append(info / "RECORD", "helper.py,,\n")
    hashes = set()
    for text in ("A = 1\n", "A = 2\n"):
        (example.parent / "helper.py").write_text(text, encoding="utf-8")
        importlib.invalidate_caches()
        hashes.add(pinned().analysis[0].sha256)
    assert len(hashes) == 2
    plan = pinned()
    (info / "entry_points.txt").write_text("[veilfit.models]\nprobit = veilfit_example\n")
    with pytest.raises(veilfit.VeilfitError, match="source hash"):
        set_up(plan)


def test_line_ends_and_caches_leave_the_hash_alone(example):
    plan, source = pinned(), example / "probit.py"
    source.write_bytes(source.read_bytes().replace(b"\r\n", b"\n").replace(b"\n", b"\r\n"))
    (example / "__pycache__").mkdir(exist_ok=True)
    (example / "__pycache__" / "old.pyc").write_bytes(b"0")
    assert pinned() == plan


def test_a_study_must_pin_its_plugin(example):
    with pytest.raises(veilfit.VeilfitError, match="no pinned version"):
        set_up(single_analysis_plan("custom", PROBIT))


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"plugin": "probbit"}, "'probbit' is not installed.*Did you mean 'probit'"),
        ({"plugin": "os:system"}, "not installed"),
        ({"version": "2.0"}, "version 1.0.0, but the plan pins 2.0"),
        ({"epsilon": 1}, "cannot cover a custom model"),
    ],
)
def test_a_bad_plan_is_named(example, keys, words):
    with pytest.raises(veilfit.VeilfitError, match=words):
        run(**keys)


@pytest.mark.parametrize(
    ("code", "words"), [("import nothing_such", "nothing_such"), ("del lead", "no function lead")]
)
def test_a_plugin_that_cannot_start_is_refused_before_any_approval(example, code, words):
    append(example / "probit.py", code)
    with pytest.raises(veilfit.VeilfitError, match=words):
        pinned()


@pytest.mark.parametrize(
    ("code", "refusal", "note"),
    [
        ("def site(*_): raise KeyError('secret')", "steward has been told", "KeyError: 'secret'"),
        ("def site(*_): return [1, 2]", "did not return 12 finite", "has 2 numbers, not 12"),
        ("def lead(*_): raise OSError('oh')", "OSError: oh", ""),
        ("def lead(*_): return print", "not plain data", ""),
        ("def lead(total, _): [total([0] * 3, 12) for _ in range(9)]", "more than rounds = 3", ""),
    ],
)
def test_a_failing_plugin_is_refused_and_a_sites_cause_stays_there(
    example, code, refusal, note, recwarn
):
    append(example / "probit.py", code)
    entry = run(rounds=3)
    assert refusal in entry["refused"] and "secret" not in str(entry)
    assert note in " ".join(str(warning.message) for warning in recwarn)


def test_a_plugin_gets_its_rows_in_one_order_however_the_file_is_sorted(example):
    code = """
def site(x, y, query, memory):
    return np.arange(len(x)) @ np.column_stack([x, y])
def lead(total, terms):
    return total([], 4)
"""
    append(example / "probit.py", code)
    plan = {"scheme": "masks", "analysis": [PROBIT]}
    backwards = study_of({site: frame[::-1] for site, frame in FRAMES.items()}).run(plan)
    assert backwards["fit"].value == run()["value"]


def test_a_plugin_gets_its_options_and_keeps_its_memory(example):
    code = """
def site(x, y, query, memory, step):
    memory["seen"] = memory.get("seen", 0) + step * len(x)
    return memory["seen"]
def lead(total, terms, step):
    return [total([], 1) for _ in range(2)]
"""
    append(example / "probit.py", code)
    assert run(options={"step": 2})["value"] == [[800], [1600]]


def test_a_site_without_the_plugin_is_told_which_package_to_install(example):
    plan = pinned()
    (info,) = example.parent.glob("*.dist-info")
    (info / "entry_points.txt").unlink()
    with pytest.raises(veilfit.VeilfitError, match=r"package veilfit-example, version 1\.0\.0"):
        set_up(plan)


@pytest.fixture
def draft(tmp_path):
    """A plug-in that is only a file, beside its plan."""
    plan = 'name = "fit"\nmodel = "custom"\nplugin = "draft.py"\nformula = "y ~ a + b"\n'
    (tmp_path / "plan.toml").write_text(f'scheme = "masks"\n[[analysis]]\n{plan}')
    return shutil.copy(EXAMPLE / "veilfit_example" / "probit.py", tmp_path / "draft.py")


def test_a_rehearsal_takes_a_file_or_a_module(draft, monkeypatch):
    (draft.parent / "beside_the_draft.py").touch()
    append(draft, "import beside_the_draft\n")
    found = study_of(FRAMES).run(draft.parent / "plan.toml")["fit"]
    wanted = sm.Probit(pooled(FRAMES).y, with_ones(pooled(FRAMES))).fit(disp=0).params
    assert [term["estimate"] for term in found.value.values()] == pytest.approx(list(wanted))
    monkeypatch.syspath_prepend(draft.parent)
    module = importlib.import_module("draft")
    assert study_of(FRAMES).custom("y ~ a + b", plugin=module).value == found.value
    del sys.modules["draft"]


@pytest.mark.parametrize(
    "code",
    [
        "def site(x, *_): return np.linalg.inv(x)",
        "def lead(*_): return np.linalg.inv(np.zeros((2, 2)))",
        "np.linalg.inv(np.zeros((2, 2)))",
        "def site(:",
    ],
)
def test_a_rehearsal_shows_the_file_and_line_of_an_error(draft, code, recwarn):
    line = draft.read_text(encoding="utf-8").count("\n") + 1
    append(draft, code)
    try:
        said = study_of(FRAMES).run(draft.parent / "plan.toml")["fit"].refused
    except veilfit.VeilfitError as error:
        said = str(error)
    said += " ".join(str(warning.message) for warning in recwarn)
    assert f"draft.py line {line}" in said.replace(",", "")


def test_neither_a_lead_nor_a_site_imports_a_file_that_a_study_names(draft):
    draft.write_text("raise SystemExit('imported')")
    pins = {"plugin": str(draft), "version": "unpackaged", "sha256": "0" * 64}
    for step in pin, set_up:
        with pytest.raises(veilfit.VeilfitError, match="only a rehearsal takes"):
            step(single_analysis_plan("custom", PROBIT | pins))
