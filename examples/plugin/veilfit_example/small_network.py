"""One hidden layer, for model = "fedavg"."""

from torch import nn


def network(inputs, hidden=16):
    """Gives one number for each row: a log-odds, or a prediction of the scaled response."""
    return nn.Sequential(nn.Linear(inputs, hidden), nn.ReLU(), nn.Linear(hidden, 1))
