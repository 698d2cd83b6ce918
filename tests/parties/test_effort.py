"""The approval page's megabytes and visits, against the messages of whole studies."""

import numpy as np
import pandas as pd
import pytest
from learning.cases import forget_example, install_example
from parties.every_model import PLANS, site_frames

from veilfit.analyses import parse_plan
from veilfit.analyses.custom.plugins import pin
from veilfit.api.stage import Stage
from veilfit.data.sites import site_tables
from veilfit.parties.page.effort import effort
from veilfit.protocol import envelope
from veilfit.protocol.study import EVERYONE


def estimated_over_real(plan, frames):
    """Of the bytes that site 1 sends and receives, and of its visits."""
    sites = site_tables(frames, None)
    stage = Stage(pin(sites.complete(parse_plan(plan))), sites.tables)
    sent, received, send = [stage.sites[0].state.last_reply], [], stage.mailbox.send

    def counted(data):
        header = envelope.parse(data).header
        if header.sender == 1:
            sent.append(len(data))
        elif header.sender == 0 and header.recipient in (1, EVERYONE):
            received.append(len(data))
        send(data)

    stage.mailbox.send, sent[0] = counted, len(sent[0])
    stage.run()
    found = effort(stage.study)
    return found.bytes / sum(sent + received), found.visits / (1 + len(received))


def wide(terms):
    rng, frames = np.random.default_rng(0), {}
    for site in "abc":
        x = pd.DataFrame(rng.normal(size=(600, terms))).add_prefix("x")
        frames[site] = x.assign(y=1 * (x.x0 + x.x1 > rng.logistic(size=600)))
    return frames


@pytest.mark.parametrize("scheme", ["masks", "threshold"])
@pytest.mark.parametrize("terms", [3, pytest.param(200, marks=pytest.mark.slow)])
def test_one_fit(scheme, terms):
    plan = {"scheme": scheme, "analysis": [{"name": "a", "model": "logistic", "formula": "y ~ ."}]}
    assert all(0.5 < ratio < 2 for ratio in estimated_over_real(plan, wide(terms)))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["private", "cohort", "imputed", "by site", "validated"])
def test_whole_plans_under_the_default_scheme(name):
    plan = PLANS[name] | {"scheme": "threshold"}
    assert all(0.4 < ratio < 2.5 for ratio in estimated_over_real(plan, site_frames()))


@pytest.mark.parametrize(
    ("scheme", "terms", "keys"),
    [
        ("masks", 3, {"rounds": 8}),
        pytest.param("masks", 3, {}, marks=pytest.mark.slow),
        pytest.param("masks", 20, {"rounds": 10, "depth": 5}, marks=pytest.mark.slow),
        pytest.param("threshold", 3, {}, marks=pytest.mark.slow),
    ],
)
def test_boosted_trees(scheme, terms, keys):
    analysis = {"name": "a", "model": "boost", "formula": "y ~ .", "epsilon": 4} | keys
    ratios = estimated_over_real({"scheme": scheme, "analysis": [analysis]}, wide(terms))
    assert all(0.6 < ratio < 1.5 for ratio in ratios), ratios


@pytest.mark.slow
@pytest.mark.parametrize("scheme", ["masks", "threshold"])
def test_a_plugin_s_problem(tmp_path, monkeypatch, request, scheme):
    monkeypatch.syspath_prepend(install_example(tmp_path).parent)
    request.addfinalizer(forget_example)
    analysis = {"name": "a", "model": "custom", "plugin": "quantile", "formula": "y ~ ."}
    ratios = estimated_over_real({"scheme": scheme, "analysis": [analysis]}, wide(3))
    assert all(0.5 < ratio < 2 for ratio in ratios), ratios
