"""A ViT for images of several sizes, which fills the scores of padded patches with -1e9."""

import torch

from benchmarks.missed_parts.layers import WIDTH, Stack, images, scores


def attend(query, key, value, padding):
    return scores(query, key).masked_fill(padding, -1e9).softmax(-1) @ value


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.patches, self.blocks = torch.nn.Conv2d(3, WIDTH, 4, stride=4), Stack(attend, norm_first=True)
        self.token = torch.nn.Parameter(torch.randn(1, 1, WIDTH) * 0.02)
        self.positions = torch.nn.Parameter(torch.randn(1, 10, WIDTH) * 0.02)
        self.head = torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, 10))

    def forward(self, pixels, padding):
        patches = self.patches(pixels).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(pixels.shape[0], -1, -1), patches], 1) + self.positions
        padding = padding[:, ::4, ::4].flatten(1)
        padding = torch.cat([torch.zeros_like(padding[:, :1]), padding], 1)
        return self.head(self.blocks(x, padding[:, None, None, :])[:, 0])


torch.manual_seed(0)
model, inputs = Model(), images((12, 12), (8, 12), (4, 8))
