"""`veilfit.load`, on today's results and on released ones."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from parties.freeze import FROZEN
from trial import trial

import veilfit

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
RELEASED = Path(__file__).with_name("format-1.json")


def loaded(result, folder):
    (folder / "result.json").write_text(json.dumps(result), encoding="utf-8")
    return veilfit.load(str(folder / "result.json"))


def test_a_loaded_result_is_what_the_study_gave(tmp_path):
    rows, analysis = trial(), {"name": "fit", "model": "poisson", "formula": "count ~ x + C(b)"}
    fits = veilfit.rehearse(rows, "site").run({"scheme": "masks", "analysis": [analysis]})
    again = loaded(fits.to_dict(), tmp_path)
    assert type(again) is type(fits) and again.to_dict() == fits.to_dict()
    for call in (lambda fit: fit.predict(rows)), (lambda fit: fit.contrast({"x": 2})):
        assert call(again["fit"]).equals(call(fits["fit"]))


def test_a_released_result_predicts_from_its_coefficients():
    fits, woman = veilfit.load(RELEASED), {"age": 60, "sex": 2, "time": 100}
    linear, poisson, cox = (fits[n].summary().estimate for n in ("linear", "poisson", "admm"))
    assert fits["linear"].predict(woman).item() == pytest.approx(linear @ [1, 60, 1, 60])
    assert fits["poisson"].predict(woman).item() == pytest.approx(
        100 * np.exp(poisson @ [1, 60, 1])
    )
    assert fits["admm"].predict(woman, "risk").item() == pytest.approx(np.exp(cox @ [60, 1]))
    with pytest.raises(veilfit.VeilfitError, match=r"version 0\.1\.0"):
        fits["linear"].contrast({"age": 1})


@pytest.mark.parametrize("name", ["exact", "private"])
def test_a_released_study_s_result_predicts_what_it_did(name, tmp_path):
    shutil.unpack_archive(FROZEN / "format-1-finished.zip", tmp_path)
    was = json.loads((tmp_path / f"{name}-expected.json").read_text())
    fits, rows = loaded(was["result"], tmp_path), pd.read_csv(tmp_path / "new-rows.csv")
    assert len(was["predicted"]) >= 8
    for analysis, predicted in was["predicted"].items():
        expected = np.array(predicted["default"], float)
        assert fits[analysis].predict(rows).to_numpy() == pytest.approx(expected, nan_ok=True)


@pytest.mark.parametrize("text", [None, "", "[]", '{"format": 1}', '{"analyses": '])
def test_a_file_that_is_no_result_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "other.json").write_text(text)
    with pytest.raises(veilfit.VeilfitError, match=r"other\.json"):
        veilfit.load(tmp_path / "other.json")
