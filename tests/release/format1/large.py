"""A model for `fuzz check` whose fault needs a tensor that is too large to be stored inline."""

import torch


def model(x):
    return torch.sigmoid(x)


inputs = (torch.linspace(1, 2, 1100),)
