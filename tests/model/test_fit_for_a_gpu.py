"""What keeps a GPU busy, as far as a CPU can show it."""

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend

from tests.model.toys import VARIANTS, batch_of, check_half_precision, pack_of, random_dialogue, toy_module


def batch_with(dialogues, like=None):
    return batch_of([pack_of(random_dialogue(3 + seed % 5, seed)) for seed in range(dialogues)], like=like)


@pytest.mark.parametrize("variant", VARIANTS)
def test_no_pass_reads_a_value_from_the_device(variant):
    """Meta tensors have no values, so anything that would wait for one raises."""
    module = toy_module(**VARIANTS[variant], dropout=0.1).to("meta")
    batch = batch_with(5, like=module).to(torch.device("meta"))
    module(batch, batch.counts)["loss"].backward()
    assert all(parameter.grad is not None for parameter in module.parameters())


def test_two_unbroken_graphs_serve_all_layers_and_batches_and_change_no_result():
    eager, compiled, compiler = toy_module(), toy_module(), CompileCounterWithBackend("eager")
    compiled.compile_layers(compiler)
    for batch in map(batch_with, (9, 14, 31, 20)):
        results = [module(batch, batch.counts) for module in (eager, compiled)]
        for losses in results:
            losses["loss"].backward()
        torch.testing.assert_close(*results)
    torch.testing.assert_close(*([weight.grad for weight in module.parameters()] for module in (eager, compiled)))
    assert compiler.frame_count == 2  # each break or recompilation would add one


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sequences_that_share_a_block_stay_apart_in_half_precision(dtype):
    check_half_precision(torch.device("cpu"), dtype)
