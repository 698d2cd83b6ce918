"""An analysis that builds on another starts when that ends, on what each site stored of it."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from support import cohort

from veilfit.analyses import parse_plan
from veilfit.api.stage import Stage
from veilfit.common import codec
from veilfit.common.errors import AnalysisRefused, PlanError
from veilfit.data.sites import site_tables
from veilfit.display.result import Result
from veilfit.protocol.site import Site, SiteState
from veilfit.sums import FormulaModel, Reals, Sum, ask
from veilfit.sums.model import Catalogue


class Rows(SimpleNamespace):
    def __len__(self):
        return len(self.design)


class Centred(Sum[float], frozen=True):
    opens, total = "a sum", Reals()
    centre: float

    @classmethod
    def allowed(cls, model):
        return 2

    def admit(self, model, asked):
        asked["centre"] = np.array([self.centre])

    def at_site(self, model, rows, site):
        return float(((rows.design.x[:, 0] - self.centre) ** 2).sum())


class Found(Result, kw_only=True):
    value: float


class Toy(FormulaModel):
    def prepare(self, table):
        return Rows(design=self.build_design(table))

    def rows_for(self, query, rows, site):
        if not self.sources:
            return rows
        return Rows(
            design=SimpleNamespace(x=rows.design.x - site.sources["source"].asked["centre"])
        )


def source_lead(model, inputs):
    yield from ask(Centred(0.0))
    if model.rules.max_terms_per_row == 1:
        raise AnalysisRefused("It gave up.")
    return Found(value=(yield from ask(Centred(3.0))))


def dependent_lead(model, inputs):
    return Found(value=inputs.sources["weighted_by"].value - (yield from ask(Centred(0.0))))


def build(plan):
    dependent, source, *others = (Toy(keys, plan) for keys in plan.analysis)
    dependent.sources = {"weighted_by": source}
    rest = [model.with_halves([Centred], source_lead) for model in (source, *others)]
    return [dependent.with_halves([Centred], dependent_lead), *rest]


def run(frames, source="y ~ x", others=(), **rules):
    """Each site checks by itself, and starts anew from its stored state for every message."""
    formulas = {"dependent": "y ~ x", "source": source, **dict(others)}
    entries = [{"name": name, "model": "linear", "formula": f} for name, f in formulas.items()]
    sites = site_tables({name: rows.assign(y=rows.time) for name, rows in frames.items()}, None)
    plan = sites.complete(parse_plan({"scheme": "masks", "rules": rules, "analysis": entries}))
    stage = Stage(plan, sites.tables, Catalogue(parse_plan, build))
    while stage.coordinator.state.result_json is None:
        stage.trip()
        for site in stage.sites:
            stored = codec.decode(codec.encode(site.state), SiteState)
            Site.__init__(site, site.study, site.signer.identity, site.rows, stored)
    assert all(site.state.result_json for site in stage.sites)
    return stage.run()


@pytest.mark.parametrize("sites_check", [True, False])
def test_a_dependent_starts_in_the_next_round_from_what_the_site_stored(sites_check):
    frames = cohort()
    result = run(frames, sites_check=sites_check)
    found = result["analyses"]
    assert found["source"]["value"] == pytest.approx(((pd.concat(frames).x - 3) ** 2).sum())
    assert found["dependent"]["value"] == pytest.approx(0, abs=1e-9)
    assert found["dependent"]["checked"] is sites_check
    assert result["rounds"] == 3 + 2 + 1


@pytest.mark.parametrize(
    ("keys", "reason"),
    [({"max_terms_per_row": 1}, "It gave up."), ({"source": "y ~ x + I(x > 2.2)"}, "min_cell")],
)
def test_a_dependent_is_refused_with_its_source(keys, reason):
    said = run(cohort(), **keys)["analyses"]["dependent"]["refused"]
    assert said.startswith("It is weighted_by 'source', which was refused: ")
    assert reason in said


def test_a_dependent_leaves_out_what_its_source_does():
    frames = cohort()
    frames["s0"].loc[0, "w"] = np.nan
    found = run(frames, others={"third": "w ~ x"})["analyses"]
    assert "third" in found["dependent"]["common_rows_with"]
    assert found["dependent"]["value"] == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize(
    ("first", "second", "said"),
    [
        ({"weighted_by": "score"}, {}, "weighted_by is 'score', and no analysis has that name"),
        ({"weighted_by": "a"}, {}, "weighted_by go round in a circle: 'a' needs 'a'"),
        ({"weighted_by": "b"}, {"imputed_by": "a"}, "circle: 'a' needs 'b' needs 'a'"),
        (
            {"imputed_by": "b"},
            {},
            "whose model is 'linear'. Add an analysis with",
        ),
        ({"weighted_by": "b", "epsilon": 1}, {"model": "propensity"}, "cannot cover weighted_by"),
    ],
)
def test_a_plan_with_a_wrong_source_is_refused(first, second, said):
    linear = {"model": "linear", "formula": "y ~ x"}
    with pytest.raises(PlanError, match=said):
        parse_plan({"analysis": [linear | {"name": "a"} | first, linear | {"name": "b"} | second]})
