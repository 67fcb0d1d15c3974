"""Tests what only a real device can show. test_custom_ops.py runs on one too."""

import pytest
import torch
from torch.profiler import profile

from dbert.model.layers import Attention
from dbert.model.pretraining import Pretraining
from dbert.ops import choose_kernels, cuda, dorn_loss, gather_rows
from dbert.ops.self_check import output_and_grads
from dbert.packing.parcel import Parcel
from dbert.training.zero.compiling import compile_checked
from dbert.training.zero.graph import checked_graph
from tests.graphs import passes_of
from tests.model.toys import (
    VARIANTS,
    batch_of,
    check_half_precision,
    fixed_batches,
    pack_of,
    random_dialogue,
    toy_module,
)
from tests.ops.cases import CASES, DTYPES, WINDOWS, GatherCase, normal, row_map


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_a_gpu_gets_the_kernels(gpu, dtype):
    assert choose_kernels(gpu, dtype).startswith("CUDA kernels (sm_")


def test_the_gradient_has_the_same_bits_on_every_run(gpu):
    source, rows = GatherCase(row_map([5000, *range(100)]), width=768).inputs(gpu, torch.float32)
    output_grad = normal(len(rows.sources), 768, seed=0, device=gpu)
    runs = [output_and_grads(lambda x: cuda.gather_rows(x, rows), [source], output_grad) for _ in range(10)]
    assert all(torch.equal(grad, runs[0][1]) for _, grad in runs)


def test_kernels_use_the_current_stream_and_never_wait(gpu):
    """A graph captures the current stream alone, and the capture fails if the host waits for the device."""
    source, rows = normal(5, 8, seed=0, device=gpu), WINDOWS.to(gpu)
    projected, *rest = CASES["dorn_loss: usual"].inputs(gpu, torch.float32)
    choose_kernels(gpu, torch.float32)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = gather_rows(source, rows), dorn_loss(projected, *rest)
    source *= 2
    projected *= 2
    graph.replay()
    torch.testing.assert_close(captured, (gather_rows(source, rows), dorn_loss(projected, *rest)), rtol=0, atol=0)


def test_indices_left_on_the_host_are_refused(gpu):
    with pytest.raises(ValueError, match="one device"):
        cuda.gather_rows(torch.zeros(5, 8, device=gpu), WINDOWS)


@pytest.mark.parametrize("name", ["gather_rows: pad", "dorn_loss: usual"])
def test_kernels_run_on_a_device_that_is_not_the_current_one(gpu, name):
    if torch.cuda.device_count() < 2:
        pytest.skip("needs two CUDA GPUs")
    with torch.cuda.device(0):
        CASES[name].check(torch.device("cuda:1"), torch.float32)
        assert torch.cuda.current_device() == 0


@pytest.mark.parametrize("form", ["improved", "paper"])
def test_the_model_learns_the_same_as_on_a_cpu_and_never_waits_for_the_gpu(gpu, form):
    batch = batch_of([pack_of(random_dialogue(3 + seed % 5, seed)) for seed in range(20)], like=toy_module(form))

    def losses_and_gradients(module, batch):
        losses = module(batch, batch.counts)
        return losses, torch.autograd.grad(losses["loss"], list(module.parameters()))

    module, pinned = toy_module(form).to(gpu), Parcel.of(batch, pinned=True)
    choose_kernels(gpu, torch.float32)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = losses_and_gradients(module, pinned.to(gpu).batch)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    expected = losses_and_gradients(toy_module(form), batch)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-5, check_device=False)  # as for the reference


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sequences_that_share_a_block_stay_apart_in_fused_attention(gpu, dtype):
    check_half_precision(gpu, dtype)


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_a_cuda_graph_with_dropout_equals_an_eager_pass(gpu, dtype, variant):
    module = toy_module(**VARIANTS[variant], dropout=0.1, width=128)
    assert checked_graph(passes_of(module, gpu, dtype), *map(Parcel.of, fixed_batches(module)[:2]), gpu)


@pytest.mark.parametrize("checkpoint", [Pretraining.checkpoint_selectively, Pretraining.checkpoint_activations])
def test_a_cuda_graph_holds_checkpointing(gpu, checkpoint):
    checkpoint(module := toy_module(dropout=0.1, width=128))
    assert checked_graph(passes_of(module, gpu, torch.bfloat16), *map(Parcel.of, fixed_batches(module)[:2]), gpu)


@pytest.mark.parametrize(
    ("variant", "dtype", "checkpoint", "fuses"),
    [
        ("improved", torch.bfloat16, None, True),
        ("improved", torch.float16, Pretraining.checkpoint_selectively, True),
        ("released", torch.bfloat16, Pretraining.checkpoint_activations, True),
        ("paper", torch.bfloat16, None, False),  # it has dropout on attention's weights
        ("improved", torch.float32, None, False),
    ],
    ids=["bf16", "fp16, selective", "bert, checkpointed", "paper", "fp32"],
)
def test_a_cuda_graph_holds_compiled_layers_that_equal_eager_ones(gpu, variant, dtype, checkpoint, fuses):
    torch.compiler.reset()
    module = toy_module(**VARIANTS[variant], dropout=0.1, width=128)
    if checkpoint:
        checkpoint(module)
    passes, (first, second) = passes_of(module, gpu, dtype), map(Parcel.of, fixed_batches(module)[:2])
    assert compile_checked(module, first.to(gpu).batch)
    assert {bool(part.fused) for part in module.modules() if isinstance(part, Attention)} == {fuses}
    assert checked_graph(passes, first, second, gpu)


def test_a_users_own_training_gets_no_attention_from_cudnn(gpu):
    model = toy_module(width=128).model.to(gpu, torch.bfloat16)
    tokens = torch.full((2, 3, 8), 7, device=gpu)
    with profile() as profiler:
        model(tokens, labels=tokens[:, 0]).loss.backward()
    ops = {event.name for event in profiler.events()}
    assert "aten::_scaled_dot_product_efficient_attention" in ops
    assert not any("cudnn" in name for name in ops)


def test_eager_passes_work_after_a_capture_has_failed(gpu, caplog):
    def take_memory_and_wait(_module, _inputs, losses):
        if torch.cuda.is_current_stream_capturing():
            taken = torch.zeros(2**30, device=gpu)
            (taken[0] + losses["loss"]).item()

    module = toy_module(dropout=0.1)
    module.register_forward_hook(take_memory_and_wait)
    passes, (first, second) = passes_of(module, gpu), map(Parcel.of, fixed_batches(module)[:2])
    before = torch.cuda.memory_reserved()
    assert checked_graph(passes, first, second, gpu) is None
    assert "not permitted when stream is capturing" in caplog.text  # the first cause, and not the capture's last words
    torch.cuda.empty_cache()
    assert torch.cuda.memory_reserved() < before + 2**30  # what the capture took is free again
    torch.manual_seed(0)
    assert passes(first.to(gpu).batch).cpu().isfinite().all()
