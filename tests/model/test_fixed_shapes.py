"""Padding to fixed shapes changes no result, and leaves nothing that differs from one batch to the next."""

from functools import partial

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from dbert.packing.parcel import Parcel
from dbert.packing.shapes import DoesNotFit, Shapes, capacities_for
from dbert.training.zero import graph
from tests.graphs import capture_on_the_cpu, passes_of, traced
from tests.model.toys import VARIANTS, batch_of, fixed_batches, pack_of, random_dialogue, toy_capacities, toy_module

CPU = torch.device("cpu")
every_variant = pytest.mark.parametrize("variant", VARIANTS)


def losses_and_gradients(module, batch):
    losses = module(batch, batch.counts)
    return losses, torch.autograd.grad(losses["loss"], list(module.parameters()))


@every_variant
@pytest.mark.parametrize("turns", [[(7, 2, 3), (2,), (4, 9)], [(2,), (2, 2)], [(3,)]], ids=str)
def test_losses_and_gradients_equal_those_without_padding(variant, turns, monkeypatch):
    monkeypatch.setattr(torch.Tensor, "float", torch.Tensor.double)  # the losses would go back to fp32
    module = toy_module(**VARIANTS[variant]).double()  # in fp32, a CPU's order of summation would show
    packs = [pack_of(*(random_dialogue(length, seed=length) for length in lengths)) for lengths in turns]
    exact, padded = batch_of(packs, like=module), batch_of(packs, like=module, shapes=Shapes(toy_capacities(module)))
    assert padded.replies.rows > exact.replies.rows
    torch.testing.assert_close(losses_and_gradients(module, padded), losses_and_gradients(module, exact))


@every_variant
def test_data_with_no_context_of_two_turns_has_fixed_shapes_too(variant):
    module = toy_module(**VARIANTS[variant])
    collate = partial(batch_of, [pack_of(random_dialogue(2, seed=0))], like=module)
    padded = collate(shapes=Shapes(capacities_for([lambda shapes: collate(shapes=shapes)], limits={})))
    torch.testing.assert_close(losses_and_gradients(module, padded), losses_and_gradients(module, collate()))


def test_padding_gives_finite_gradients_in_fp16_while_the_biases_are_zero():
    module = toy_module()
    for name, parameter in module.named_parameters():
        parameter.data *= not name.endswith("bias")
    _, gradients = losses_and_gradients(module.half(), fixed_batches(module)[0])
    assert all(gradient.isfinite().all() for gradient in gradients)


def test_a_batch_past_a_capacity_is_not_cut():
    module = toy_module()
    with pytest.raises(DoesNotFit):
        batch_of([pack_of(random_dialogue(200, seed=0))], shapes=Shapes(toy_capacities(module)))


class Dispatched(TorchDispatchMode):
    """Each op, with its numbers and the shapes of its tensors."""

    def __init__(self):
        super().__init__()
        self.ops = []

    def __torch_dispatch__(self, op, types, args=(), kwargs=None):
        if op.namespace != "profiler":
            described = tree_map(lambda x: (x.shape, x.stride(), x.dtype) if torch.is_tensor(x) else x, (args, kwargs))
            self.ops.append((op, described))
        return op(*args, **kwargs or {})


def dispatched(passes, batch):
    passes.begin_step(batch.counts, loss_scale=1)
    batch = Parcel.of(batch).to(passes.gradients[0].device).batch
    with Dispatched() as mode:
        passes(batch)
    return mode.ops


@every_variant
def test_all_batches_dispatch_one_sequence_of_ops_and_shapes(variant):
    module = toy_module(**VARIANTS[variant], dropout=0.1)
    passes = passes_of(module)
    first, *others = (dispatched(passes, batch) for batch in fixed_batches(module)[:4])
    assert len(first) > 500
    assert all(ops == first for ops in others)


@pytest.mark.parametrize(("variant", "is_selective"), [*((name, False) for name in VARIANTS), ("improved", True)])
def test_a_trace_of_one_batch_gives_the_eager_result_on_others(variant, is_selective, monkeypatch):
    capture_on_the_cpu(monkeypatch.setattr)
    module = toy_module(**VARIANTS[variant], dropout=0.1)
    if is_selective:
        module.checkpoint_selectively()
    passes, (first, *others) = passes_of(module), map(Parcel.of, fixed_batches(module)[:3])
    replay = graph.Graph(passes, first, CPU)

    def results(run, parcel, seed):
        torch.manual_seed(seed)
        passes.begin_step(parcel.batch.counts, loss_scale=seed)
        return [tensor.clone() for tensor in (run(parcel), *passes.gradients)]

    for seed, parcel in enumerate(others, 2):
        for parameter in module.parameters():
            parameter.data *= 0.9
        actual, expected = results(replay, parcel, seed), results(lambda parcel: passes(parcel.batch), parcel, seed)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def failing(function):
    raise RuntimeError("operation not permitted when stream is capturing")


def replaying_nothing(function):
    losses = function()
    return lambda: losses


@pytest.mark.parametrize(
    ("capture", "freezes_counts", "cause"),
    [
        (traced, False, None),
        (traced, True, "a loss of its first replay differs"),
        (replaying_nothing, False, "differs from an eager pass"),
        (failing, False, "RuntimeError: operation not permitted"),
    ],
)
def test_a_graph_that_fails_or_differs_is_not_used(capture, freezes_counts, cause, monkeypatch, caplog):
    capture_on_the_cpu(monkeypatch.setattr, capture)
    module = toy_module(dropout=0.1)
    if freezes_counts:
        module.register_forward_pre_hook(lambda _, inputs: (inputs[0], inputs[0].counts))
    checked = graph.checked_graph(passes_of(module), *map(Parcel.of, fixed_batches(module)[:2]), CPU)
    assert (checked is None) == ("Falling back to eager passes" in caplog.text) == bool(cause)
    assert (cause or "") in caplog.text
