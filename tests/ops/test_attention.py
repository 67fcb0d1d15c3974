"""The fused attention against the layers' own, on a GPU and in Triton's interpreter."""

import importlib

import pytest
import torch

from dbert.model.config import DialogBertConfig
from dbert.model.layers import SelfAttention
from dbert.model.rotary import Rotation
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


@pytest.fixture(scope="module")
def attention():
    pytest.importorskip("triton")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITON_INTERPRET", str(int(not torch.cuda.is_available())))
        yield importlib.import_module("dbert.ops.attention")


def inputs_of(case, device, dtype):
    """The sequences lie in order, so some queries see no key of the first tile, and others none of the last."""
    queries, keys, size, normalises, rotates = CASES[case]
    torch.manual_seed(0)
    shapes = [(queries, 3)] if queries == keys else [(queries, 1), (keys, 2)]
    projections = [(0.5 + torch.randn(BLOCKS, rows, parts * HEADS * size)).to(device, dtype) for rows, parts in shapes]
    query_owners, key_owners = (torch.arange(rows) * 3 // rows for rows in (queries, keys))
    visible = (query_owners[:, None] == key_owners) & (torch.rand(BLOCKS, 1, queries, keys) < 0.8)
    visible[..., torch.arange(queries), torch.searchsorted(key_owners, query_owners)] = True
    rotation = Rotation.at(torch.randint(30, (BLOCKS, queries)).to(device), size, dtype) if rotates else None
    return projections, visible.to(device), normalises, rotation


def errors(attention, case, device, dtype):
    """Of the output and of the gradients of the queries, keys and values, as shares of their norms in float32."""
    projections, visible, normalises, rotation = inputs_of(case, device, dtype)
    hidden = HEADS * CASES[case][2]
    layer = SelfAttention(DialogBertConfig(hidden_size=hidden, num_attention_heads=HEADS, qk_norm=normalises))
    layer.output, layer.fused = torch.nn.Identity(), attention.fused_attention

    def parts(tensors):
        return [part.float() for tensor in tensors for part in tensor.split(hidden, dim=-1)]

    def plain(queries, keys, values):
        return layer.attend(layer.for_matching(queries, rotation), layer.for_matching(keys, rotation), values, visible)

    output_grad = torch.randn(BLOCKS, CASES[case][0], hidden).to(device, dtype)
    actual = output_and_grads(lambda *x: layer.attend_fused(list(x), visible, rotation), projections, output_grad)
    expected = output_and_grads(plain, parts(projections), output_grad.float())
    return [
        ((ours - theirs).norm() / theirs.norm()).item() for ours, theirs in zip(parts(actual), expected, strict=True)
    ]


@pytest.mark.skipif(torch.cuda.is_available(), reason="the kernels run on the GPU itself")
@pytest.mark.parametrize("case", CASES)
def test_the_interpreted_kernels_equal_the_layers_attention(attention, case):
    assert all(error < 1e-5 for error in errors(attention, case, "cpu", torch.float32))  # about 100 roundings


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
@pytest.mark.parametrize("case", CASES)
def test_the_kernels_equal_the_layers_attention_on_a_gpu(gpu, attention, case, dtype):
    # The operands of each of three products in a row are rounded, by a quarter of eps or so.
    assert all(error < 2 * torch.finfo(dtype).eps for error in errors(attention, case, gpu, dtype))


@pytest.mark.parametrize("case", ["turns", "odd widths"])
def test_the_op_can_be_compiled(attention, case):
    device, dtype = ("cuda", torch.bfloat16) if torch.cuda.is_available() else ("cpu", torch.float32)
    projections, visible, normalises, rotation = inputs_of(case, device, dtype)
    angles = (rotation.cosines, rotation.sines) if rotation else (None, None)
    leaves = [each.requires_grad_() for each in projections]
    torch.library.opcheck(attention.attend_forward, (leaves, visible, *angles, HEADS, normalises))
