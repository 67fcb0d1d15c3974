"""The passes as a CUDA graph: the host launches it in one call, where it would launch thousands of kernels."""

import logging
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import torch
from torch import Tensor
from torch.profiler import record_function

from dbert.errors import one_line
from dbert.packing.parcel import Parcel
from dbert.training.zero.passes import Passes

logger = logging.getLogger(__name__)

GRAPH_DEVICE_TYPE = "cuda"
_LEAST_TOLERANCE = 1e-4


class Graph:
    def __init__(self, passes: Passes, example: Parcel, device: torch.device) -> None:
        self._input = example.to(device, copy=True)
        self._replay = capture(partial(passes, self._input.batch))

    def __call__(self, parcel: Parcel) -> Tensor:
        """As the passes. The next call overwrites the losses."""
        with record_function("replay"):
            self._input.buffer.copy_(parcel.buffer, non_blocking=True)
            return self._replay()


def checked_graph(passes: Passes, first: Parcel, second: Parcel, device: torch.device) -> Graph | None:
    """Captures on one batch, and replays on another beside an eager pass, so that a value frozen in would show."""

    def results_of(run: Callable[[Parcel], Tensor]) -> list[Tensor]:
        torch.manual_seed(0)  # for dropout
        passes.begin_step(second.batch.counts, loss_scale=2)
        torch._foreach_zero_(passes.gradients)
        return [result.to("cpu", copy=True) for result in (*run(second), *passes.gradients)]

    expected = results_of(lambda parcel: passes(parcel.to(device).batch))
    try:
        passes.begin_step(first.batch.counts, loss_scale=1)
        graph = Graph(passes, first, device)
        _compare(results_of(graph), expected, passes.gradients[0].dtype)
    except Exception as cause:  # whatever went wrong, eager passes can still train
        message = "Falling back to eager passes, which are slower: the CUDA graph is unusable on %s. %s: %s"
        logger.warning(message, device, type(cause).__name__, one_line(cause))
        return None
    return graph


def capture(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    graph, stream, pool = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    generator = torch.cuda.default_generators[device := torch.cuda.current_device()]
    untouched = generator.clone_state()
    torch.cuda.synchronize()
    # A capture that fails leaves its stream the current one, the generator unusable, and its memory taken.
    try:
        with torch.cuda.stream(stream):
            function()  # libraries set themselves up for each stream
            with torch.cuda.graph(graph, pool, stream, capture_error_mode="thread_local"):  # NCCL has threads too
                result = function()
    except Exception:
        generator.graphsafe_set_state(untouched)
        with suppress(RuntimeError):  # torch has ended it, and releases the pool itself
            torch._C._cuda_endAllocateToPool(device, pool)
            torch._C._cuda_releasePool(device, pool)
        raise

    def replay() -> Tensor:
        graph.replay()
        return result

    return replay


def _compare(actual: list[Tensor], expected: list[Tensor], dtype: torch.dtype) -> None:
    """Both run the same kernels, but attention's adds its gradients in no fixed order."""
    tolerance = max(2 * torch.finfo(dtype).eps, _LEAST_TOLERANCE)
    for ours, theirs in zip(actual, expected, strict=True):
        error, size = (torch.linalg.vector_norm(tensor, dtype=torch.float32) for tensor in (ours - theirs, theirs))
        if not error <= tolerance * size:
            what = "a gradient" if ours.ndim else "a loss"
            raise ArithmeticError(f"{what} of its first replay differs from an eager pass's by {error / size:.2%}")
