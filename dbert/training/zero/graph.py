"""Captures the forward and backward passes as a CUDA graph, which launches thousands of kernels in one call."""

import gc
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
from dbert.training.zero.probe import check_agreement

logger = logging.getLogger(__name__)

GRAPH_DEVICE_TYPE = "cuda"
_MIN_TOLERANCE = 1e-4


class Graph:
    def __init__(self, passes: Passes, example: Parcel, device: torch.device) -> None:
        self._input = example.to(device, copy=True)
        self._replay = capture(partial(passes, self._input.batch))

    def __call__(self, parcel: Parcel) -> Tensor:
        """Replays the graph on a micro-batch, and returns its losses, which the next call overwrites."""
        with record_function("replay"):
            self._input.buffer.copy_(parcel.buffer, non_blocking=True)
            return self._replay()


def checked_graph(passes: Passes, first: Parcel, second: Parcel, device: torch.device) -> Graph | None:
    """Captures a graph on `first`, and returns it if it matches an eager pass on `second`, or else None."""

    def results_of(run: Callable[[Parcel], Tensor]) -> list[Tensor]:
        torch.manual_seed(0)  # for dropout
        passes.begin_step(second.batch.counts, loss_scale=2)
        torch._foreach_zero_(passes.gradients)
        return [result.to("cpu", copy=True) for result in (*run(second), *passes.gradients)]

    # With another batch and loss scale than the capture's, a value that was frozen into the graph shows.
    expected = results_of(lambda parcel: passes(parcel.to(device).batch))
    try:
        passes.begin_step(first.batch.counts, loss_scale=1)
        graph = Graph(passes, first, device)
        # Both run the same kernels, but some of those add in no fixed order.
        tolerance = max(2 * torch.finfo(passes.gradients[0].dtype).eps, _MIN_TOLERANCE)
        for ours, theirs in zip(results_of(graph), expected, strict=True):
            check_agreement(f"a {'gradient' if ours.ndim else 'loss'} of its first replay", ours, theirs, tolerance)
    except Exception as failure:  # whatever went wrong, eager passes can still train
        message = "Falling back to eager passes, which are slower: the CUDA graph is unusable on %s. %s"
        logger.warning(message, device, _root_cause(failure))
        return None
    return graph


def capture(function: Callable[[], Tensor]) -> Callable[[], Tensor]:
    """Warms `function` up, captures it as a CUDA graph, and returns a function that replays the graph."""
    graph, stream, pool = torch.cuda.CUDAGraph(), torch.cuda.Stream(), torch.cuda.graph_pool_handle()
    generator = torch.cuda.default_generators[device := torch.cuda.current_device()]
    untouched = generator.clone_state()
    _release_memory()
    # A capture that fails leaves its stream the current one, the generator unusable, and its memory taken.
    try:
        with torch.cuda.stream(stream):
            function()  # libraries set themselves up for each stream
            _release_memory()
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


def _release_memory() -> None:
    """Frees garbage and torch's cached blocks, which neither another stream nor a graph could reuse."""
    torch.cuda.synchronize()
    gc.collect()
    torch.cuda.empty_cache()


def _root_cause(error: BaseException) -> str:
    """Describes the first error of a chain, since ending a failed capture raises a second one that says nothing."""
    while error.__context__ and not error.__suppress_context__:
        error = error.__context__
    return f"{type(error).__name__}: {one_line(error)}"
