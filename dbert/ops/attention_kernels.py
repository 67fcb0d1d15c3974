"""Defines Triton kernels for attention in blocks of a few dozen rows, with QK-norm and rotary positions inside.

The arithmetic of such a block is negligible, so the cost is memory traffic. Each kernel reads the projections
once, and the backward one normalises and rotates them again rather than load the results.

A program serves one head of one block. All its queries are one tile, so it owns every gradient that it writes, and
needs no atomics. It takes the keys a tile at a time, as FlashAttention does (Dao et al., 2022).
"""

import triton
import triton.language as tl

_EPSILON = tl.constexpr(1e-5)  # F.layer_norm's default
_MASKED_SCORE = tl.constexpr(-1e30)  # finite, since a query may see no key of a whole tile


@triton.jit
def _tile_offsets(
    block: tl.tensor,
    head: tl.tensor,
    first: tl.tensor,
    width: tl.constexpr,
    stride: tl.constexpr,
    ROWS: tl.constexpr,
    HEAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """Returns the offsets of some rows of a head in a [blocks, width, stride] tensor, and which of the rows exist."""
    rows = first + tl.arange(0, ROWS)[:, None]
    return (block * width + rows) * stride + head * HEAD + tl.arange(0, HEAD)[None, :], rows < width


@triton.jit
def _swap_halves(rows: tl.tensor) -> tl.tensor:
    left, right = rows.reshape(rows.shape[0], 2, rows.shape[1] // 2).permute(0, 2, 1).split()
    return tl.join(right, left).permute(0, 2, 1).reshape(rows.shape)


@triton.jit
def _load_rotation(
    cosines: tl.tensor,
    sines: tl.tensor,
    block: tl.tensor,
    first: tl.tensor,
    width: tl.constexpr,
    ROWS: tl.constexpr,
    HEAD: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    at, exists = _tile_offsets(block, 0, first, width, HEAD, ROWS, HEAD)
    return tl.load(cosines + at, exists, 0).to(tl.float32), tl.load(sines + at, exists, 0).to(tl.float32)


@triton.jit
def _layer_norm(rows: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Returns the normalised rows, and the inverse of each row's standard deviation."""
    centred = rows - tl.sum(rows, 1, keep_dims=True) / rows.shape[1]
    inverse_std = tl.rsqrt(tl.sum(centred * centred, 1, keep_dims=True) / rows.shape[1] + _EPSILON)
    return centred * inverse_std, inverse_std


@triton.jit
def _norm_and_rotate(
    projected: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    block: tl.tensor,
    first: tl.tensor,
    width: tl.constexpr,
    NORMALISES: tl.constexpr,
) -> tl.tensor:
    """Normalises and rotates queries or keys, as `Attention.normalise_and_rotate` does."""
    rows = projected.to(tl.float32)
    if NORMALISES:
        rows, _ = _layer_norm(rows)
    if cosines is not None:
        cosine, sine = _load_rotation(cosines, sines, block, first, width, rows.shape[0], rows.shape[1])
        rows = rows * cosine + _swap_halves(rows) * sine
    return rows.to(projected.dtype)


@triton.jit
def _norm_and_rotate_grad(
    grad: tl.tensor,
    projected: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    block: tl.tensor,
    first: tl.tensor,
    width: tl.constexpr,
    NORMALISES: tl.constexpr,
) -> tl.tensor:
    if cosines is not None:
        cosine, sine = _load_rotation(cosines, sines, block, first, width, grad.shape[0], grad.shape[1])
        grad = grad * cosine - _swap_halves(grad) * sine
    if NORMALISES:
        rows, inverse_std = _layer_norm(projected.to(tl.float32))
        along = tl.sum(grad, 1, keep_dims=True) + rows * tl.sum(grad * rows, 1, keep_dims=True)
        grad = (grad - along / grad.shape[1]) * inverse_std
    return grad.to(projected.dtype)


@triton.jit
def _masked_scores(
    query: tl.tensor,
    key: tl.tensor,
    visible: tl.tensor,
    block: tl.tensor,
    first_key: tl.tensor,
    query_width: tl.constexpr,
    key_width: tl.constexpr,
) -> tl.tensor:
    at, is_query = _tile_offsets(block, 0, 0, query_width, key_width, query.shape[0], key.shape[0])
    is_key = first_key + tl.arange(0, key.shape[0])[None, :] < key_width
    is_visible = tl.load(visible + first_key + at, is_query & is_key, 0) != 0
    return tl.where(is_visible, tl.dot(query, key.T) * query.shape[1] ** -0.5, _MASKED_SCORE)


@triton.jit
def attend_forward(
    queries: tl.tensor,  # [blocks, query_width, query_stride]
    keys: tl.tensor,  # [blocks, key_width, key_stride]
    values: tl.tensor,  # laid out like the keys
    visible: tl.tensor,  # [blocks, query_width, key_width]
    cosines: tl.tensor,  # [blocks, width, HEAD] in self-attention with rotary positions, or else None
    sines: tl.tensor,
    output: tl.tensor,  # [blocks, query_width, HEADS * HEAD]
    log_sums: tl.tensor,  # [blocks, HEADS, query_width]: each query's log-sum-exp
    query_width: tl.constexpr,
    key_width: tl.constexpr,
    query_stride: tl.constexpr,
    key_stride: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    NORMALISES: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    block, head = program // HEADS, program % HEADS
    at, is_query = _tile_offsets(block, head, 0, query_width, query_stride, QUERIES, HEAD)
    query = _norm_and_rotate(tl.load(queries + at, is_query, 0), cosines, sines, block, 0, query_width, NORMALISES)

    row_max = tl.full([QUERIES], _MASKED_SCORE, tl.float32)
    total = tl.zeros([QUERIES], tl.float32)
    attended = tl.zeros([QUERIES, HEAD], tl.float32)
    for first in range(0, key_width, KEYS):
        key_at, is_key = _tile_offsets(block, head, first, key_width, key_stride, KEYS, HEAD)
        key, value = tl.load(keys + key_at, is_key, 0), tl.load(values + key_at, is_key, 0)
        key = _norm_and_rotate(key, cosines, sines, block, first, key_width, NORMALISES)
        scores = _masked_scores(query, key, visible, block, first, query_width, key_width)
        new_max = tl.maximum(row_max, tl.max(scores, 1))
        weights, rescale = tl.exp(scores - new_max[:, None]), tl.exp(row_max - new_max)
        attended = tl.dot(weights.to(value.dtype), value, attended * rescale[:, None])
        row_max, total = new_max, total * rescale + tl.sum(weights, 1)

    at, is_query = _tile_offsets(block, head, 0, query_width, HEADS * HEAD, QUERIES, HEAD)
    tl.store(output + at, (attended / total[:, None]).to(query.dtype), is_query)
    log_sum_at = log_sums + program * query_width + tl.arange(0, QUERIES)[:, None]
    tl.store(log_sum_at, (row_max + tl.log(total))[:, None], is_query)


@triton.jit
def attend_backward(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    visible: tl.tensor,
    cosines: tl.tensor,
    sines: tl.tensor,
    output: tl.tensor,
    log_sums: tl.tensor,
    output_grads: tl.tensor,  # each gradient is laid out as its tensor
    query_grads: tl.tensor,
    key_grads: tl.tensor,
    value_grads: tl.tensor,
    query_width: tl.constexpr,
    key_width: tl.constexpr,
    query_stride: tl.constexpr,
    key_stride: tl.constexpr,
    HEADS: tl.constexpr,
    HEAD: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    NORMALISES: tl.constexpr,
) -> None:
    program = tl.program_id(0).to(tl.int64)
    block, head = program // HEADS, program % HEADS
    at, is_query = _tile_offsets(block, head, 0, query_width, HEADS * HEAD, QUERIES, HEAD)
    output_grad = tl.load(output_grads + at, is_query, 0)
    mean_grad = tl.sum(output_grad.to(tl.float32) * tl.load(output + at, is_query, 0).to(tl.float32), 1, keep_dims=True)
    log_sum = tl.load(log_sums + program * query_width + tl.arange(0, QUERIES)[:, None], is_query, 0)
    at, is_query = _tile_offsets(block, head, 0, query_width, query_stride, QUERIES, HEAD)
    projected_query = tl.load(queries + at, is_query, 0)
    query = _norm_and_rotate(projected_query, cosines, sines, block, 0, query_width, NORMALISES)

    query_grad = tl.zeros([QUERIES, HEAD], tl.float32)
    for first in range(0, key_width, KEYS):
        key_at, is_key = _tile_offsets(block, head, first, key_width, key_stride, KEYS, HEAD)
        projected_key, value = tl.load(keys + key_at, is_key, 0), tl.load(values + key_at, is_key, 0)
        key = _norm_and_rotate(projected_key, cosines, sines, block, first, key_width, NORMALISES)
        weights = tl.exp(_masked_scores(query, key, visible, block, first, query_width, key_width) - log_sum)
        tl.store(value_grads + key_at, tl.dot(weights.to(value.dtype).T, output_grad).to(value.dtype), is_key)
        score_grads = (weights * (tl.dot(output_grad, value.T) - mean_grad) * HEAD**-0.5).to(key.dtype)
        query_grad = tl.dot(score_grads, key, query_grad)
        key_grad = tl.dot(score_grads.T, query)
        key_grad = _norm_and_rotate_grad(key_grad, projected_key, cosines, sines, block, first, key_width, NORMALISES)
        tl.store(key_grads + key_at, key_grad, is_key)

    query_grad = _norm_and_rotate_grad(query_grad, projected_query, cosines, sines, block, 0, query_width, NORMALISES)
    tl.store(query_grads + at, query_grad, is_query)
