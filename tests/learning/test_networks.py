"""PyTorch modules in federated averaging."""

import base64

import numpy as np
import pytest
from audit import audit_model
from learning.cases import customers, estimates, pooled, study_of
from sklearn import metrics

import veilfit
from veilfit.analyses import build_models
from veilfit.analyses.fedavg import base
from veilfit.analyses.fedavg.rows import Examples
from veilfit.analyses.trained.private_figures import Judgement
from veilfit.api.rehearsal import single_analysis_plan
from veilfit.data.sites import site_tables

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::UserWarning")]


@pytest.fixture
def torch():
    import torch

    torch.manual_seed(0)
    return torch


@pytest.fixture
def nn(torch):
    return torch.nn


@pytest.fixture
def never_withheld(monkeypatch):
    """For tests of a private model's first steps, which need not beat an intercept."""
    monkeypatch.setattr(Judgement, "beats_intercept", lambda *_: True)


def saved(fit):
    import safetensors.torch

    return safetensors.torch.load(base64.b64decode(fit.weights["safetensors"]))


def recurrent(nn):
    class Recurrent(nn.Module):
        def __init__(self, inputs):
            super().__init__()
            self.gru, self.out = nn.GRU(1, 3, batch_first=True), nn.Linear(3, 1)

        def forward(self, x):
            return self.out(self.gru(x[:, :, None])[0][:, -1])

    return Recurrent


@pytest.mark.parametrize("response", ["y", "amount"])
@pytest.mark.parametrize(
    ("keys", "tolerance"),
    [
        ({"local_epochs": 2, "batch_size": 50, "proximal": 0.3}, 1e-10),
        ({"epsilon": 1e6, "clip": 0.5, "standardize": False}, 1e-3),
    ],
)
@pytest.mark.usefixtures("never_withheld")
def test_a_linear_layer_trains_as_the_numpy_model_does(nn, response, keys, tolerance):
    layer = nn.Linear(1, 1).double()
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    family = "logistic" if response == "y" else "linear"
    study = study_of(customers(), rounds=4, learning_rate=0.3, momentum=0.5, family=family, **keys)
    fit, plain = study.fedavg(f"{response} ~ a", network=layer), study.fedavg(f"{response} ~ a")
    state, scaling = saved(fit), fit.scaling
    slope = state["weight"].item() * scaling["response_scale"] / scaling["scale"][0]
    intercept = state["bias"].item() * scaling["response_scale"] + scaling["response_centre"]
    found = [intercept - slope * scaling["centre"][0], slope]
    np.testing.assert_allclose(found, estimates(plain), rtol=tolerance, atol=tolerance)
    assert not layer.weight.any(), "the caller's module must be left as it was"


@pytest.mark.parametrize("private", [False, True])
def test_a_network_learns_what_no_line_can_and_its_saved_weights_give_its_auc(torch, nn, private):
    def network(inputs):
        norm = nn.LayerNorm(16) if private else nn.BatchNorm1d(16)
        return nn.Sequential(
            nn.Linear(inputs, 16), norm, nn.ReLU(), nn.Dropout(0.1), nn.Linear(16, 1)
        )

    frames = customers([300] * 3)
    frames = {site: d.assign(y=1 * ((d.a - 0.5) * (d.b - 50) > 0)) for site, d in frames.items()}
    keys = {"epsilon": 1000, "rounds": 20} if private else {"rounds": 15}
    fit = study_of(frames).fedavg("y ~ a + b", network=network, holdout="test", **keys)
    module, held = network(2).eval(), pooled(frames).query("test == 1")
    module.load_state_dict(saved(fit))
    x = (held[fit.scaling["terms"]].to_numpy() - fit.scaling["centre"]) / fit.scaling["scale"]
    area = metrics.roc_auc_score(held.y, module(torch.tensor(x).float()).detach().numpy())
    assert area > 0.85
    assert fit.auc == pytest.approx(area, abs=0.03 if private else 0.001)


@pytest.mark.parametrize("kind", ["dense", "recurrent"])
def test_a_private_network_passes_the_audit(nn, kind, monkeypatch):
    monkeypatch.setattr(base.FedAvg, "compare_with_own", lambda *_: None)
    frames = customers((12, 12, 12))
    keys = {"formula": "y ~ a + b", "plugin": "given", "epsilon": 1, "rounds": 2, "clip": 0.1}
    plan = single_analysis_plan("fedavg", keys | {"columns": {"a": {"bounds": [-3, 3]}}})
    plan = site_tables(frames, None).complete(plan)
    (model,) = build_models(plan)
    model.network = {
        "dense": lambda inputs: nn.Sequential(nn.Linear(inputs, 4), nn.Tanh(), nn.Linear(4, 1)),
        "recurrent": recurrent(nn),
    }[kind]
    assert 0.5 < audit_model(model, plan, frames, people=40 if kind == "dense" else 10, runs=2) <= 1


def test_one_more_row_changes_no_bit_of_another_rows_numbers(nn):
    from veilfit.analyses.fedavg.network import Network

    def network(inputs):
        return nn.Sequential(nn.Linear(inputs, 33), nn.Tanh(), nn.Linear(33, 1))

    learner, rng = Network(network, list("abcdefg"), private=True), np.random.default_rng(0)
    weights, x, y = rng.normal(size=learner.trainable), rng.normal(size=(300, 7)), np.ones(300)

    def numbers(first):
        gradients = learner.row_gradients(weights, Examples(x, y, y).take(slice(first, None)), True)
        return np.column_stack([learner.scores(weights, x[first:]), gradients])

    assert np.array_equal(numbers(0)[1:], numbers(1))


@pytest.mark.usefixtures("never_withheld")
@pytest.mark.parametrize("keys", [{"holdout": 0}, {"epsilon": 1}])
def test_frozen_weights_stay_and_the_others_move(torch, nn, keys):
    module = recurrent(nn)(2)
    module.out.requires_grad_(False)
    state = saved(study_of(customers()).fedavg("y ~ a + b", network=module, rounds=1, **keys))
    for name, before in module.state_dict().items():
        assert torch.equal(state[name], before) == name.startswith("out"), name


def test_a_network_that_is_worse_than_an_intercept_has_no_weights(nn):
    layer = nn.Linear(2, 1)
    nn.init.constant_(layer.bias, 5)
    fit = study_of(customers()).fedavg("y ~ a + b", network=layer, rounds=1)
    assert fit.weights is None and "withheld" in repr(fit)


def test_whatever_mixes_people_is_refused_under_epsilon(nn):
    class Centred(nn.Linear):
        def forward(self, x):
            return super().forward(x - x.mean(0))

    normed = nn.Sequential(nn.BatchNorm1d(2), nn.Linear(2, 1))
    for module, words in [(normed, r"layer 0 \(BatchNorm1d\) mixes"), (Centred(2, 1), "mixes")]:
        with pytest.raises(veilfit.VeilfitError, match=words):
            study_of(customers()).fedavg("y ~ a + b", network=module, epsilon=1)


def test_a_bad_network_is_named(nn):
    for network, keys, words in [
        (nn.Linear(3, 1), {}, "cannot score rows of 2 terms"),
        (nn.Linear(2, 2), {}, "not one number a row"),
        (lambda inputs: "text", {}, "not a torch.nn.Module"),
        (nn.Linear(2, 1).requires_grad_(False), {}, "no parameter to train"),
        (nn.Linear(2, 1), {"learning_rate": 1e4}, "diverged"),
    ]:
        with pytest.raises(veilfit.VeilfitError, match=words):
            study_of(customers()).fedavg("amount ~ a + b", network=network, **keys)
