"""A float16 encoder that adds -1e4, as the first BERT did."""

import torch

from benchmarks.missed_parts.layers import Embeddings, Stack, add_mask, tokens


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = Embeddings(), Stack(add_mask)

    def forward(self, ids, mask):
        return self.blocks(self.embed(ids), (1.0 - mask[:, None, None, :].half()) * -1e4)


torch.manual_seed(0)
model, inputs = Model().half(), tokens(7, 4, 2)
