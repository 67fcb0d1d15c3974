import pytest
import torch

from dbert.model.dropout import dropout
from tests.model.toys import batch_of, pack_of, random_dialogue, toy_module


@pytest.mark.parametrize("rate", [0.1, 0.5, 0.999999])
def test_values_are_dropped_independently_at_the_rate_and_the_rest_scaled_up(rate):
    torch.manual_seed(0)
    rows = torch.ones(999, 1001, requires_grad=True)
    first, second = dropout(rows, rate), dropout(rows, rate, add_to=torch.full_like(rows, 3.0)) - 3
    # The standard error of these shares is 0.0005 at most.
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.002)
    for one, other in [(first, second), (first[:, 1:], first[:, :-1]), (first[1:], first[:-1])]:
        assert ((one == 0) & (other == 0)).float().mean() == pytest.approx(rate**2, abs=0.002)
    assert torch.allclose(first[first != 0], torch.tensor(1 / (1 - rate)))
    assert torch.equal(torch.autograd.grad(first.sum(), rows)[0], first)


def test_attention_with_our_masks_is_torchs_attention_when_nothing_is_dropped():
    batch = batch_of([pack_of(random_dialogue(9, seed=0), random_dialogue(3, seed=1))])

    def losses_and_gradients(rate):
        module = toy_module(dropout=rate)
        losses = module(batch, batch.counts)
        return losses, torch.autograd.grad(losses["loss"], list(module.parameters()))

    torch.testing.assert_close(losses_and_gradients(1e-9), losses_and_gradients(0.0))
    assert losses_and_gradients(0.1)[0]["nug"] != losses_and_gradients(0.0)[0]["nug"]
