"""An encoder that adds the lowest float to the scores of its padding, as Hugging Face does."""

import torch

from benchmarks.missed_parts.layers import WIDTH, Embeddings, Stack, add_mask, tokens


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks, self.pooler = Embeddings(), Stack(add_mask), torch.nn.Linear(WIDTH, WIDTH)

    def forward(self, ids, mask):
        bias = (1.0 - mask[:, None, None, :].float()) * torch.finfo(torch.float32).min
        hidden = self.blocks(self.embed(ids), bias)
        return hidden, self.pooler(hidden[:, 0]).tanh()


torch.manual_seed(0)
model, inputs = Model(), tokens(7, 4, 2)
more_inputs, dynamic_axes = [tokens(3, 9)], {0: [0, 1], 1: [0, 1]}
