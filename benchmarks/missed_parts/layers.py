"""What the tiny models share. Each takes its data first and its mask second."""

import torch
from torch import nn

WIDTH, HEADS, VOCABULARY, POSITIONS = 16, 2, 50, 16


def tokens(*lengths, left=False):
    """Ids and a tokenizer's mask: 1 for a token, 0 for padding."""
    mask = (torch.arange(max(lengths)) < torch.tensor(lengths)[:, None]).long()
    mask = mask.flip(1) if left else mask
    return torch.randint(1, VOCABULARY, mask.shape) * mask, mask


def images(*sizes):
    """Images padded to one size, and a mask that is True on the padding."""
    padding = torch.ones(len(sizes), *map(max, zip(*sizes, strict=True)), dtype=torch.bool)
    for one, (height, width) in zip(padding, sizes, strict=True):
        one[:height, :width] = False
    return torch.randn(len(sizes), 3, *padding.shape[1:]) * ~padding[:, None], padding


def scores(query, key):
    return query @ key.transpose(-1, -2) / (WIDTH // HEADS) ** 0.5


def add_mask(query, key, value, mask):
    return (scores(query, key) + mask).softmax(-1) @ value


class Embeddings(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.positions = nn.Embedding(VOCABULARY, WIDTH), nn.Embedding(POSITIONS, WIDTH)

    def forward(self, ids, positions=None):
        return self.words(ids) + self.positions(torch.arange(ids.shape[1]) if positions is None else positions)


class Block(nn.Module):
    def __init__(self, attend, activation=nn.GELU, norm=nn.LayerNorm, norm_first=False):
        super().__init__()
        self.attend, self.norm_first = attend, norm_first
        self.qkv, self.out = nn.Linear(WIDTH, 3 * WIDTH), nn.Linear(WIDTH, WIDTH)
        self.mlp = nn.Sequential(nn.Linear(WIDTH, 2 * WIDTH), activation(), nn.Linear(2 * WIDTH, WIDTH))
        self.norm1, self.norm2 = norm(WIDTH), norm(WIDTH)

    def attention(self, x, mask):
        batch, length, _ = x.shape
        heads = [part.reshape(batch, length, HEADS, -1).transpose(1, 2) for part in self.qkv(x).split(WIDTH, -1)]
        return self.out(self.attend(*heads, mask).transpose(1, 2).reshape(batch, length, WIDTH))

    def forward(self, x, mask):
        if self.norm_first:
            x = x + self.attention(self.norm1(x), mask)
            return x + self.mlp(self.norm2(x))
        x = self.norm1(x + self.attention(x, mask))
        return self.norm2(x + self.mlp(x))


class Stack(nn.ModuleList):
    def __init__(self, attend, **options):
        super().__init__([Block(attend, **options), Block(attend, **options)])

    def forward(self, x, mask):
        for block in self:
            x = block(x, mask)
        return x
