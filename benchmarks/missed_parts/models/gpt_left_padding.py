"""A decoder with left padding. Its two masks add up to -inf, and a padded position sees only masked keys."""

import torch

from benchmarks.missed_parts.layers import VOCABULARY, WIDTH, Embeddings, Stack, add_mask, tokens


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.blocks = Embeddings(), Stack(add_mask, norm_first=True)
        self.head = torch.nn.Sequential(torch.nn.LayerNorm(WIDTH), torch.nn.Linear(WIDTH, VOCABULARY))

    def forward(self, ids, mask):
        lowest, length = torch.finfo(torch.float32).min, ids.shape[1]
        causal = torch.full((length, length), lowest).triu(1)
        padding = (1.0 - mask[:, None, None, :].float()) * lowest
        positions = (mask.cumsum(-1) - 1).masked_fill(mask == 0, 1)
        logits = self.head(self.blocks(self.embed(ids, positions), causal + padding))
        return logits, logits[:, -1].argmax(-1)


torch.manual_seed(0)
model, inputs = Model(), tokens(7, 4, 2, left=True)
