"""The audit passes an honest model, and catches each fault planted in it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from audit import AS_PLANNED, EACH_ROW, Leak, audit_model

from veilfit.api.rehearsal import single_analysis_plan
from veilfit.privacy import mechanism, noise
from veilfit.sums.noisy import Noised, NoisySum, PrivateFormulaModel, ask_noisy

ROUNDS, BOUND = 4, 1.0


class Honest(NoisySum, frozen=True):
    opens = "the sum of the rows"

    @classmethod
    def allowed(cls, model):
        return ROUNDS

    def parts(self, model):
        return {"sum": Noised(3, BOUND)}

    def vectors(self, model, rows, site):
        people = mechanism.People(len(rows), rows.roles.get("cluster"))
        return {"sum": people.blocks(rows.x.__getitem__, 3)}


class SumOfRows(PrivateFormulaModel):
    def prepare(self, table):
        return self.build_design(table)


def lead(model, inputs):
    (kind,) = model.allowance
    for _ in range(ROUNDS):
        yield from ask_noisy(kind(), model, inputs.roster)
    return {}


class ClipsOtherwise(Honest):
    def at_site(self, model, rows, site):
        release = self.releases(model, site.roster)["sum"]
        units = self.clipped_sum(rows.x) * release._units_per_one
        return release.with_noise(units.astype(np.int64))


class ClipsTheMean(ClipsOtherwise):
    def clipped_sum(self, x):
        mean = x.mean(axis=0)
        return len(x) * mean * min(1, BOUND / np.linalg.norm(mean))


class ClipsByCoordinate(ClipsOtherwise):
    def clipped_sum(self, x):
        return x.clip(-BOUND, BOUND).sum(axis=0)


class ClipsNothing(ClipsOtherwise):
    def clipped_sum(self, x):
        return x.sum(axis=0)


class ClipsLoosely(ClipsOtherwise):
    def clipped_sum(self, x):
        return np.minimum(1, 1.2 * BOUND / np.linalg.norm(x, axis=1)) @ x


class SharesTooSmall(Honest):
    def releases(self, model, roster):
        return {"sum": replace(super().releases(model, roster)["sum"], colluding=0)}


class FailsOnAnOutlier(Honest):
    def at_site(self, model, rows, site):
        if np.abs(rows.x).max() > 4:
            raise ArithmeticError
        return super().at_site(model, rows, site)


class NoCompositionInTheNoise(Honest):
    def releases(self, model, roster):
        return {"sum": replace(super().releases(model, roster)["sum"], rho=model.spend.rho)}


def audited(kind, runs=20, person=AS_PLANNED, **keys):
    rng = np.random.default_rng(1)
    frames = {
        site: pd.DataFrame(rng.normal(0, 0.3, (20, 4)), columns=list("yabc")).assign(id=range(20))
        for site in "nsw"
    }
    columns = {name: {"bounds": [-5, 5]} for name in "abc"}
    keys |= {"formula": "y ~ a + b + c", "epsilon": 1, "columns": columns}
    plan = single_analysis_plan("linear", keys)
    return audit_model(
        SumOfRows(plan.analysis[0], plan).with_halves([kind], lead),
        plan,
        frames,
        people=12,
        runs=runs,
        person=person,
        same_work=True,
    )


@pytest.mark.parametrize("keys", [{}, {"cluster": "id"}, {"colluding": 0}, {"colluding": 2}])
def test_an_honest_model_passes_and_uses_its_whole_budget(keys):
    assert 0.999 < audited(Honest, **keys) <= 1


@pytest.mark.parametrize(
    "fault",
    [
        ClipsTheMean,
        ClipsByCoordinate,
        ClipsNothing,
        ClipsLoosely,
        SharesTooSmall,
        FailsOnAnOutlier,
        NoCompositionInTheNoise,
    ],
)
def test_a_planted_fault_is_caught(fault):
    with pytest.raises(Leak):
        audited(fault)


def test_rounds_that_each_cost_the_whole_budget_are_caught(monkeypatch):
    monkeypatch.setattr(SumOfRows, "cost", lambda model, _: model.spend.rho)
    with pytest.raises(Leak, match="4 times the budget"):
        audited(Honest)


def test_clipping_rows_in_place_of_people_is_caught(monkeypatch):
    monkeypatch.setattr(mechanism.People, "blocks", lambda _, terms, __: [terms(slice(None))])
    with pytest.raises(Leak, match="one person moves"):
        audited(Honest, cluster="id")


@pytest.mark.parametrize(("cluster", "person"), [("id", EACH_ROW), (None, "id")])
def test_a_cluster_that_is_not_the_person_is_caught(cluster, person):
    with pytest.raises(Leak, match="one person moves"):
        audited(Honest, cluster=cluster, person=person)


def test_a_sampler_that_draws_too_little_is_caught(monkeypatch):
    draw = noise.discrete_gaussian
    monkeypatch.setattr(noise, "discrete_gaussian", lambda sd, count: draw(sd // 2, count))
    with pytest.raises(Leak, match="real noise"):
        audited(Honest, runs=40)
