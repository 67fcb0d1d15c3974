"""Gives LayerNorm and embeddings correct gradients in half precision on a CPU.

torch's CPU kernels add up the rows' gradients in the type of the weights, where the running sum soon swallows each
further row. Its GPU kernels add in float32.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn


class LayerNorm(nn.LayerNorm):
    def forward(self, rows: Tensor) -> Tensor:
        if not _would_add_in_half_precision(rows):
            return super().forward(rows)
        weights = self.weight.float(), self.bias.float()
        return F.layer_norm(rows.float(), self.normalized_shape, *weights, self.eps).to(rows.dtype)


class Embedding(nn.Embedding):
    def forward(self, indices: Tensor) -> Tensor:
        if not _would_add_in_half_precision(self.weight):
            return super().forward(indices)
        return F.embedding(indices, self.weight.float()).to(self.weight.dtype)


def _would_add_in_half_precision(tensor: Tensor) -> bool:
    return tensor.is_cpu and tensor.dtype.itemsize == 2 and torch.is_grad_enabled()
