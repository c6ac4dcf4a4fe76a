"""A decoder with rotary positions that gives a bool mask to scaled_dot_product_attention."""

import torch

from benchmarks.missed_parts.layers import HEADS, VOCABULARY, WIDTH, Stack, tokens


class RMSNorm(torch.nn.Module):
    def __init__(self, width):
        super().__init__()
        self.weight = torch.nn.Parameter(torch.rand(width) + 0.5)

    def forward(self, x):
        return self.weight * x * torch.rsqrt(x.pow(2).mean(-1, keepdim=True) + 1e-6)


def attend(query, key, value, context):
    allowed, cos, sin = context
    half = WIDTH // HEADS // 2
    query, key = (x * cos + torch.cat([-x[..., half:], x[..., :half]], -1) * sin for x in (query, key))
    return torch.nn.functional.scaled_dot_product_attention(query, key, value, attn_mask=allowed)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(VOCABULARY, WIDTH), torch.nn.Linear(WIDTH, VOCABULARY)
        self.blocks = Stack(attend, activation=torch.nn.SiLU, norm=RMSNorm, norm_first=True)
        self.register_buffer("frequencies", torch.logspace(0, -3, WIDTH // HEADS // 2).repeat(2))

    def forward(self, ids, mask):
        positions = torch.arange(ids.shape[1])
        allowed = (positions[:, None] >= positions) & mask[:, None, None, :].bool()
        angles = positions[:, None].float() * self.frequencies
        return self.head(self.blocks(self.embed(ids), (allowed, angles.cos(), angles.sin())))


torch.manual_seed(0)
model, inputs = Model(), tokens(7, 4, 2)
