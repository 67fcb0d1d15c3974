"""The weights that are held still in a step without long contexts are those that get no gradient in it."""

import pytest
import torch

from dbert.training.zero.idle import idle_without_long_contexts
from tests.model.toys import VARIANTS, batch_of, pack_of, random_dialogue, toy_module


def rows_without_gradient(module, turns):
    batch = batch_of([pack_of(random_dialogue(turns, seed)) for seed in range(24)], like=module)
    module.zero_grad()
    module(batch, batch.counts)["loss"].backward()
    return {
        name: parameter.grad.reshape(len(parameter), -1).norm(dim=1) < 1e-10
        for name, parameter in module.named_parameters()
        if parameter.requires_grad and not name.endswith(("tokens.weight", "ngrams.weight"))
    }


@pytest.mark.parametrize(
    "variant", [*VARIANTS.values(), {"model": {"token_turns": 0}}, {"nug": 0}], ids=[*VARIANTS, "no tokens", "no nug"]
)
def test_the_idle_rows_are_those_that_two_turn_dialogues_give_no_gradient(variant):
    model = variant.get("model", {}) | {"activation": "gelu"}  # a ReLU's unit may happen to be off for a whole batch
    module = toy_module(**variant | {"model": model}).double()
    idle, always = idle_without_long_contexts(module), rows_without_gradient(module, turns=6)
    for name, found in rows_without_gradient(module, turns=2).items():
        declared = torch.zeros_like(found)
        declared[idle.get(module.get_parameter(name), slice(0))] = True
        assert torch.equal(declared | always[name], found), name
