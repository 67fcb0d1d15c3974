"""Makes inputs for the fused attention, and measures its errors against the layers' own attention.

As a script it prints the errors under Triton's interpreter, which must be switched on before Triton is imported.
"""

import json

import torch

from dbert.model.config import DialogBertConfig
from dbert.model.layers import SelfAttention
from dbert.model.rotary import Rotation
from dbert.ops.attention import attend_forward, fused_attention
from dbert.ops.self_check import output_and_grads

HEADS, BLOCKS = 2, 3
# The queries and keys of a block, the size of a head, QK-norm, and rotary positions.
CASES = {
    "turns": (32, 32, 64, True, True),
    "memory": (32, 144, 64, True, False),
    "longer turns": (56, 56, 32, True, True),
    "odd widths": (7, 45, 128, True, False),
    "bert": (32, 32, 64, False, False),
    "rotary alone": (40, 40, 128, False, True),
}


def inputs_of(case, device, dtype):
    """Returns a case's inputs, in which some queries see no key of the first tile, and others none of the last."""
    queries, keys, size, normalises, rotates = CASES[case]
    torch.manual_seed(0)
    shapes = [(queries, 3)] if queries == keys else [(queries, 1), (keys, 2)]
    projections = [(0.5 + torch.randn(BLOCKS, rows, parts * HEADS * size)).to(device, dtype) for rows, parts in shapes]
    query_owners, key_owners = (torch.arange(rows) * 3 // rows for rows in (queries, keys))
    visible = (query_owners[:, None] == key_owners) & (torch.rand(BLOCKS, 1, queries, keys) < 0.8)
    visible[..., torch.arange(queries), torch.searchsorted(key_owners, query_owners)] = True
    rotation = Rotation.at(torch.randint(30, (BLOCKS, queries)).to(device), size, dtype) if rotates else None
    return projections, visible.to(device), normalises, rotation


def errors(case, device, dtype):
    """Returns the relative errors, against float32, of the output and of the query, key and value gradients."""
    projections, visible, normalises, rotation = inputs_of(case, device, dtype)
    hidden = HEADS * CASES[case][2]
    layer = SelfAttention(
        DialogBertConfig(hidden_size=hidden, num_attention_heads=HEADS, qk_norm=normalises), norm_first=True
    )
    layer.output, layer.fused = torch.nn.Identity(), fused_attention

    def parts(tensors):
        return [part.float() for tensor in tensors for part in tensor.split(hidden, dim=-1)]

    def plain(queries, keys, values):
        return layer.attend(
            layer.normalise_and_rotate(queries, rotation), layer.normalise_and_rotate(keys, rotation), values, visible
        )

    output_grad = torch.randn(BLOCKS, CASES[case][0], hidden).to(device, dtype)
    actual = output_and_grads(lambda *x: layer.attend_fused(list(x), visible, rotation), projections, output_grad)
    expected = output_and_grads(plain, parts(projections), output_grad.float())
    return [
        ((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in zip(parts(actual), expected, strict=True)
    ]


def check_op(case, device, dtype):
    """Checks what torch.compile relies on: the op's schema, its shapes on fake tensors, and its gradient's formula."""
    projections, visible, normalises, rotation = inputs_of(case, device, dtype)
    angles = (rotation.cosines, rotation.sines) if rotation else (None, None)
    leaves = [each.requires_grad_() for each in projections]
    torch.library.opcheck(attend_forward, (leaves, visible, *angles, HEADS, normalises))


if __name__ == "__main__":
    check_op("odd widths", "cpu", torch.float32)
    print(json.dumps({case: errors(case, "cpu", torch.float32) for case in CASES}))
