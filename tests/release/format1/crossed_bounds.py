"""A model for `fuzz check` whose result ONNX leaves open before opset 13, and which the fault in `ceil` changes."""

import torch


def model(x):
    return torch.ceil(torch.clamp(x, 2.5, 1.5))


inputs = (torch.ones(2),)
