"""A small model for a table. Its last linear layer is the head."""

from torch import nn


def make(features, classes):
    return nn.Sequential(
        nn.Linear(features, 32),
        nn.BatchNorm1d(32),
        nn.ReLU(),
        nn.Dropout(0.1),
        nn.Linear(32, classes),
    )
