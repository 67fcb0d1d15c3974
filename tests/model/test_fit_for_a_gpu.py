"""What keeps a GPU busy, as far as a CPU can show it."""

import pytest
import torch
import torch.nn.functional as F
from torch.profiler import profile
from torch.utils.flop_counter import FlopCounterMode

from dbert.model.vocabulary_loss import summed_cross_entropy
from dbert.ops.self_check import output_and_grads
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


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_sequences_that_share_a_block_stay_apart_in_half_precision(dtype):
    check_half_precision(torch.device("cpu"), dtype)


def test_in_bf16_every_gradient_adds_up_thousands_of_rows_without_losing_them():
    module, batch = toy_module().bfloat16(), batch_with(600)

    def gradients():
        return torch.autograd.grad(module(batch, batch.counts)["loss"], list(module.parameters()))

    actual = gradients()
    module.float()
    for (name, _), ours, exact in zip(module.named_parameters(), actual, gradients(), strict=True):
        # A few roundings. Sums in bf16 miss by several times as much.
        assert (ours - exact).norm() < 6 * torch.finfo(torch.bfloat16).eps * exact.norm(), name


def test_an_aligned_vocabulary_changes_no_loss_or_gradient():
    """The toy's 41 tokens become 64 in half precision alone."""
    generator = torch.Generator().manual_seed(0)
    inputs = [torch.randn(shape, generator=generator).half() for shape in [(9, 16), (41, 16), (41,)]]
    targets, no_copies = torch.arange(32, 41), torch.full((9,), -torch.inf)
    with profile(record_shapes=True) as profiler:
        actual = output_and_grads(lambda *x: summed_cross_entropy(*x, targets, no_copies), inputs, torch.tensor(1.0))
    expected = output_and_grads(
        lambda *x: F.cross_entropy(F.linear(*x), targets, reduction="sum"), [x.float() for x in inputs], actual[0] ** 0
    )
    torch.testing.assert_close(actual, expected, rtol=1e-2, atol=2e-2, check_dtype=False)
    assert [event.input_shapes[2] for event in profiler.events() if event.name == "aten::addmm"] == [[16, 64]]


@pytest.mark.parametrize("variant", ["improved", "paper"])
def test_selective_checkpointing_changes_nothing_and_repeats_no_large_product(variant):
    def results(module):
        torch.manual_seed(0)
        batch = batch_with(9, like=module)
        with FlopCounterMode(display=False) as counter:
            module(batch, batch.counts)["loss"].backward()
        products = (flop for op, flop in counter.get_flop_counts()["Global"].items() if "bmm" not in str(op))
        return [weight.grad for weight in module.parameters()], sum(products)

    plain, selective = (toy_module(**VARIANTS[variant], dropout=0.1) for _ in range(2))
    selective.checkpoint_selectively()
    (expected, least_flop), (actual, flop) = results(plain), results(selective)
    torch.testing.assert_close(actual, expected)
    assert least_flop < flop < 1.05 * least_flop  # the memory's projection alone
