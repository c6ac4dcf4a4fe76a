"""A model for `fuzz check` that meets the fault planted in `ceil`."""

import torch


def model(x):
    return torch.ceil(x * 2)


inputs = (torch.tensor([0.25, 1.75]),)
dynamic_axes = {0: [0]}
more_inputs = [(torch.tensor([0.75, 1.25, 2.25]),)]
export_kwargs = {"keep_initializers_as_inputs": False}
