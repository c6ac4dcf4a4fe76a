"""A feature pyramid that resizes its mask of padded pixels, as DETR does, and upsamples by nearest neighbour."""

import torch
from torch import nn
from torch.nn.functional import interpolate

from benchmarks.missed_parts.layers import images


def stage(channels, stride):
    norm = nn.BatchNorm2d(8)
    norm.running_mean.normal_(0, 0.1)
    norm.running_var.uniform_(0.2, 1)
    return nn.Sequential(nn.Conv2d(channels, 8, 3, stride, 1), norm, nn.ReLU())


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine, self.coarse, self.head = stage(3, 1), stage(8, 2), nn.Conv2d(8, 4, 1)

    def forward(self, pixels, padding):
        fine = self.fine(pixels)
        coarse = self.coarse(nn.functional.max_pool2d(fine, 2))
        small = interpolate(padding[:, None].float(), size=coarse.shape[-2:]).bool()
        merged = fine + interpolate(coarse.masked_fill(small, 0), size=fine.shape[-2:], mode="nearest")
        logits = self.head(merged).masked_fill(padding[:, None], 0)
        return logits, coarse.masked_fill(small, float("-inf")).amax((2, 3))


torch.manual_seed(0)
model, inputs = Model(), images((12, 14), (7, 10))
