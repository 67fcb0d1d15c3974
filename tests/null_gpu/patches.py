"""Holds every patch that a process on the null GPU applies to dbert and torch, each with its reason."""

import logging
import math
import os

import torch
import torch.distributed as dist
import torch.testing._internal.distributed.fake_pg  # registers the backend "fake"
from torch._inductor.runtime import triton_heuristics
from torch.utils._pytree import tree_map_only

from tests.null_gpu.notes import note

_ITEMS_PER_BLOCK = 2048


def patch_every_process():
    _note_fallbacks()
    _compare_no_values()
    _autotune_by_block_size()


def stand_in_for_other_ranks():
    """Fakes the other ranks. The mock's NCCL needs no peers, but the rendezvous and gloo would wait for them."""
    # Imported late, since DeepSpeed takes seconds to import, and only a trainer needs it.
    from dbert.training import validation
    from dbert.training.cluster import ranks
    from dbert.training.zero import flat_parameters, whole_matrices

    count, new_group = int(os.environ.get("WORLD_SIZE", "1")), dist.new_group
    ranks._init_process_group = lambda backend, timeout: dist.init_process_group(
        backend, store=dist.HashStore(), rank=0, world_size=count, timeout=timeout
    )
    dist.new_group = lambda *given, backend=None, **options: new_group(
        *given, backend="fake" if backend == "gloo" else backend, **options
    )

    # No other rank adds its sums, and this one's own share of a small validation split may be empty.
    validation.part_of = lambda packs, *_: packs

    # Muon asks each rank, through the device, which fragments of the matrices it holds. The flat layout has the answer.
    link = flat_parameters.FlatParameters.link

    def link_and_answer(flat):
        places, size = [place for place in flat.places.values() if place.group == 0], len(flat.groups[0]) // count
        held = [[place.fragment(rank, size) for place in places] for rank in range(count)]
        whole_matrices._all_gather_fragments = lambda _: (0, held)
        link(flat)

    flat_parameters.FlatParameters.link = link_and_answer


def _note_fallbacks():
    """Logs each fallback warning through the record factory, since commands and pytest both replace the handlers."""
    make_record = logging.getLogRecordFactory()

    def make_and_note(*arguments, **options):
        record = make_record(*arguments, **options)
        if record.levelno >= logging.WARNING and "Falling back" in record.getMessage():
            note("fallback", name=record.getMessage().splitlines()[0])
        return record

    logging.setLogRecordFactory(make_and_note)


def _compare_no_values():
    """Makes `assert_close`, and so the self-checks and GPU tests, compare only shapes, types and devices."""
    assert_close = torch.testing.assert_close

    def assert_alike(actual, expected, *, check_device=True, **_):
        def hollow(tensor):
            return [torch.empty_like(tensor, device="meta"), check_device and tensor.device.type == "cuda"]

        assert_close(*tree_map_only(torch.Tensor, hollow, (actual, expected)))

    torch.testing.assert_close = assert_alike


def _autotune_by_block_size():
    """Makes Inductor take the config nearest to a usual block size, since there is nothing to time."""
    cached_autotune = triton_heuristics.cached_autotune

    def distance(config):
        items = math.prod(size for name, size in config.kwargs.items() if name.endswith("BLOCK"))
        return abs(math.log2(items / _ITEMS_PER_BLOCK))

    def with_one_config(size_hints, configs, *arguments, **options):
        return cached_autotune(size_hints, [min(configs, key=distance)], *arguments, **options)

    triton_heuristics.cached_autotune = with_one_config
