"""Estimates an op's time on an H100 SXM from its arguments and launches. Every rate here is assumed."""

import math
import re
from dataclasses import dataclass

PRODUCT_FLOPS = 620e12
ATTENTION_FLOPS = {"forward": 140e12, "backward": 110e12}  # on whole tiles, however little of them is used

# Bytes a second
STREAMING = 2.7e12
BY_ROW = 2.0e12  # LayerNorm, and gathers
STRIDED = 1.5e12
ROLLING = 0.9e12
NETWORK = 50e9

# Seconds
PER_BLOCK = 1e-9
PER_LAUNCH = 2e-6
OPTIMIZER_AND_HOST = 5e-3  # or what the optimizer's kernels take, if that is more

_PRODUCTS_PER_TILE = {"forward": 2, "backward": 5}
_TORCH_TILE = 64
_OVERWRITING = ("zeros_like", "new_zeros", "fill_", "zero_", "copy_")  # they do not read their first argument
_LOOKUPS = ("embedding", "index", "index_select", "gather", "gather_rows_forward")  # they read only what they write
_NOISE_IN_NAMES = r"native_|_*unsafe_view_?|_view|_transpose|_\d+$"
_STRIDED_KERNELS = r"\d(unrolled_)?elementwise_kernel|CatArray"  # in mangled names, and not the vectorized one


@dataclass(frozen=True)
class Cost:
    """Holds a row of the step's table, or one op's part of that row."""

    kind: str
    seconds: float = 0.0
    launches: int = 0
    blocks: int = 0
    bytes: int = 0
    flop: int = 0

    def __add__(self, other):
        return Cost(self.kind, *(mine + theirs for mine, theirs in zip(self._amounts, other._amounts, strict=True)))

    @property
    def _amounts(self):
        return self.seconds, self.launches, self.blocks, self.bytes, self.flop


def cost_of(op, launches):
    moved, flop = _bytes_moved(op), sum(launch.flop for launch in launches)
    if flop:
        kind, seconds = "products", max(flop / PRODUCT_FLOPS, moved / STREAMING)
    elif op.name.startswith("triton."):
        kind, seconds = _triton_cost(op, launches, moved)
    elif "scaled_dot_product" in op.name:
        kind, seconds = _torch_attention_cost(op, moved)
    elif "layer_norm" in op.name:
        kind, seconds = _layer_norm_cost(op, launches, moved)
    else:
        kind, seconds = _memory_bound_cost(op, launches, moved)
    return Cost(kind, seconds + PER_LAUNCH * len(launches), len(launches), _blocks(launches), moved, flop)


def cost_of_transfer(launch):
    return Cost(f"network: {launch.name}", launch.bytes / NETWORK + PER_LAUNCH, 1, bytes=launch.bytes)


def _bytes_moved(op):
    name = op.name.partition(".")[2]
    if name == "scatter_":  # dbert writes one item a row with it
        return 0
    if name in _LOOKUPS:
        return 2 * _bytes(op.outputs)
    return _bytes(op.inputs[name in _OVERWRITING :]) + _bytes(op.outputs)


def _triton_cost(op, launches, moved):
    name, programs = op.name.removeprefix("triton."), _blocks(launches)
    seconds = max(moved / STREAMING, programs * PER_BLOCK)
    if not name.startswith("attend_"):
        return re.sub(_NOISE_IN_NAMES, "", re.sub(r"^triton_\w{3}_fused_+", "compiled: ", name)), seconds
    sizes = op.numbers  # dbert's attention has a program for each head of each block
    pairs = programs * sizes["QUERIES"] * _padded(sizes["key_width"], sizes["KEYS"])
    seconds = max(seconds, _attention_seconds(name.removeprefix("attend_"), pairs, sizes["HEAD"], moved))
    return f"fused attention, {sizes['query_width']} x {sizes['key_width']}", seconds


def _torch_attention_cost(op, moved):
    way = "backward" if "backward" in op.name else "forward"
    queries, keys = op.inputs[1:3] if way == "backward" else op.inputs[:2]  # the output's gradient comes first
    blocks, heads, rows, head_size = queries.shape
    pairs = blocks * heads * _padded(rows, _TORCH_TILE) * _padded(keys.shape[2], _TORCH_TILE)
    return f"attention, {rows} x {keys.shape[2]}", _attention_seconds(way, pairs, head_size, moved)


def _attention_seconds(way, pairs, head_size, moved):
    """Returns the time for `pairs` query-key pairs. Backward, only half of the traffic overlaps the arithmetic."""
    arithmetic = 2 * _PRODUCTS_PER_TILE[way] * pairs * head_size / ATTENTION_FLOPS[way]
    return max(arithmetic + (way == "backward") * moved / STREAMING / 2, moved / STREAMING)


def _layer_norm_cost(op, launches, moved):
    """Returns the table row and time of torch's LayerNorm, which gives a whole block to each row, however short."""
    seconds = max(moved / BY_ROW, _blocks(_matching(launches, "vectorized_layer_norm|grad_input")) * PER_BLOCK)
    if _matching(launches, "elementwise"):  # it made its input contiguous
        seconds += 2 * op.inputs[0].bytes / STRIDED
    if _matching(launches, "Gamma"):  # it read the rows and their gradient again, for the weights' gradient
        seconds += _bytes(op.inputs[:2]) / STREAMING
    return f"LayerNorm, width {op.inputs[0].width}", seconds


def _memory_bound_cost(op, launches, moved):
    if op.name == "aten.roll":
        return "roll", moved / ROLLING
    if re.search("rows_|dorn|embedding", op.name):
        return "gathers and sums of rows", moved / BY_ROW
    seconds = moved / (STRIDED if _matching(launches, _STRIDED_KERNELS) else STREAMING)
    if op.name in ("aten.sum", "aten.cat") or "dropout" in op.name:
        return op.name.removeprefix("aten.").removesuffix("_backward"), seconds
    largest = max((*op.inputs, *op.outputs), key=lambda operand: operand.bytes, default=None)
    return f"other ops, width {largest.width if largest else 1}", seconds


def _matching(launches, pattern):
    return [launch for launch in launches if re.search(pattern, launch.name)]


def _blocks(launches):
    return sum(launch.blocks for launch in launches)


def _bytes(operands):
    return sum(operand.bytes for operand in operands)


def _padded(rows, tile):
    return math.ceil(rows / tile) * tile
