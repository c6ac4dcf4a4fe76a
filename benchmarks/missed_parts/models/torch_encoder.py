"""nn.TransformerEncoder with src_key_padding_mask, which takes nested tensors in eager PyTorch."""

import torch

from benchmarks.missed_parts.layers import HEADS, WIDTH, Embeddings, tokens


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        layer = torch.nn.TransformerEncoderLayer(WIDTH, HEADS, 2 * WIDTH, batch_first=True)
        self.embed, self.encoder = Embeddings(), torch.nn.TransformerEncoder(layer, 2)

    def forward(self, ids, mask):
        hidden = self.encoder(self.embed(ids), src_key_padding_mask=mask == 0)
        return hidden * mask[..., None]  # the padding is zero on PyTorch's fast path alone


torch.manual_seed(0)
model, inputs = Model(), tokens(7, 4, 2)
