"""An encoder that fills with -inf. One sequence is all padding, so its row is NaN and the others are not."""

import torch

from benchmarks.missed_parts.layers import Embeddings, Stack, scores, tokens


def attend(query, key, value, padding):
    return scores(query, key).masked_fill(padding, float("-inf")).softmax(-1) @ value


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = Embeddings(), Stack(attend, activation=torch.nn.ReLU)

    def forward(self, ids, mask):
        hidden = self.blocks(self.embed(ids), mask[:, None, None, :] == 0)
        weights = mask[..., None].float()
        return (hidden * weights).sum(1) / weights.sum(1).clamp(min=1e-9)


torch.manual_seed(0)
model, inputs = Model(), tokens(7, 4, 0, 2)
