from dataclasses import replace

import pytest
import torch
from torch.nn.utils.rnn import pad_sequence

from dbert.model.packed_passes import reply_losses
from dbert.packing.batch import CONTRAST_PACKS
from dbert.packing.corruption import MASK_TURN, Corruption
from dbert.packing.samples import Samples
from tests.model.reference import Reference, Sample
from tests.model.toys import (
    CONTEXT_TURNS,
    MASK_TOKENS,
    ROLE_NUMBERS,
    VARIANTS,
    batch_of,
    pack_of,
    random_dialogue,
    toy_module,
)

# A pack of two turns, contexts of every length, a window that slides, and replies that were cut.
PACKS = [
    [random_dialogue(turns, seed=10 * pack + turns) for turns in lengths]
    for pack, lengths in enumerate([(7, 2, 3), (2,), (3,), (4, 9, 5, 6)])
]
# More packs than a context takes negatives from, with one reply in all of them.
PACKS += [[[*random_dialogue(1, seed), PACKS[0][0][1]], random_dialogue(2, 100 + seed)] for seed in range(6)]


def reference_samples(corruption):
    all_turns = [turn.tokens for pack in PACKS for dialogue in pack for turn in dialogue]
    masks = zip(corruption.hidden_places, corruption.stand_ins, strict=True)
    places = iter(corruption.shuffled_places.tolist())
    hides_roles = iter(corruption.hides_roles)
    for pack, dialogues in enumerate(PACKS):
        for dialogue in dialogues:
            for index, reply in list(enumerate(dialogue))[1:]:
                context = [turn.tokens for turn in dialogue[:index]][-CONTEXT_TURNS:]
                sample = Sample(
                    context, reply.tokens[:-1] if reply.is_cut else reply.tokens, pack, id(dialogue), reply.tokens
                )
                sample.speakers = [turn.speaker for turn in dialogue[index - len(context) : index + 1]]
                sample.roles = {} if next(hides_roles) else ROLE_NUMBERS
                if len(context) > 1:
                    sample.hidden_place, stand_in = next(masks)
                    sample.stand_in = MASK_TOKENS if stand_in == MASK_TURN else all_turns[stand_in]
                    sample.shuffle = [next(places) for _ in context]
                yield sample


def gradients(loss, weights):
    found = torch.autograd.grad(loss, list(weights.values()), retain_graph=True, materialize_grads=True)
    return {name: gradient.double() for name, gradient in zip(weights, found, strict=True)}


@pytest.mark.parametrize("variant", VARIANTS)
def test_each_loss_and_every_gradient_equals_the_slow_reference(variant):
    module = toy_module(**VARIANTS[variant], nug=1.0, mur=0.5, duor=2.0)
    packs = [pack_of(*dialogues) for dialogues in PACKS]
    corruption = Corruption.draw(Samples.of(packs, CONTEXT_TURNS), seed=3, positions=range(len(packs)))
    batch = batch_of(packs, corruption=corruption, like=module)
    actual = module(batch, batch.counts)

    samples = list(reference_samples(corruption))
    weights = {name: weight.detach().double().requires_grad_() for name, weight in module.named_parameters()}
    context_turns = [[turn.tokens for dialogue in pack for turn in dialogue[:-1]] for pack in PACKS]
    expected = Reference(weights, module.model.config, variant != "paper").losses(samples, context_turns)
    expected["loss"] = (
        expected["nug"] + 0.5 * expected["mur"] + 2.0 * expected["duor"] + 0.3 * expected.get("contrast", 0)
    )

    stand_ins = {
        "mask" if s.stand_in == MASK_TOKENS else "same" if s.stand_in == s.context[s.hidden_place] else "random"
        for s in samples
        if s.stand_in
    }
    assert stand_ins == {"mask", "same", "random"}
    assert 0 < corruption.hides_roles.sum() < len(samples) / 4
    assert actual.keys() == expected.keys()
    for name in expected:
        # The reference is in fp64, so the tolerances are fp32's rounding through six layers.
        assert actual[name].item() == pytest.approx(expected[name].item(), rel=1e-5)
        torch.testing.assert_close(
            gradients(actual[name], dict(module.named_parameters())),
            gradients(expected[name], weights),
            rtol=1e-4,
            atol=1e-5,
        )


@pytest.mark.parametrize("variant", ["improved", "rivals"])
def test_parts_of_a_step_add_up_to_the_whole(variant):
    module = toy_module(**VARIANTS[variant])
    packs = [pack_of(*dialogues) for dialogues in PACKS]
    whole = batch_of(packs, like=module)
    following = [(packs * 2)[position + 1 : position + CONTRAST_PACKS] for position in range(len(packs))]
    batches = (batch_of([pack], at, like=module, negatives=following[at]) for at, pack in enumerate(packs))
    parts = [module(batch, whole.counts) for batch in batches]
    torch.testing.assert_close(
        {name: sum(part[name] for part in parts) for name in parts[0]}, module(whole, whole.counts)
    )


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("off", [(), ("nug",), ("mur",), ("duor",), ("mur", "duor"), ("contrast",)])
def test_every_trained_parameter_gets_a_gradient_even_from_one_turn_contexts(off, variant):
    module = toy_module(**VARIANTS[variant] | dict.fromkeys(off, 0.0))
    batch = batch_of([pack_of(random_dialogue(2, seed=0))], like=module)
    losses = module(batch, batch.counts)
    losses["loss"].backward()
    assert losses.keys() - {"contrast"} == {"loss", "nug", "mur", "duor"} - set(off)
    assert ("contrast" in losses) == (variant not in ("paper", "released") and "contrast" not in off)
    assert all(losses[name] == 0 for name in {"mur", "duor"} - set(off))
    assert all(parameter.grad.isfinite().all() for parameter in module.parameters() if parameter.requires_grad)


@pytest.mark.parametrize("backbone", ["bert", "gpt2"])
def test_a_backbone_gives_the_same_losses_packed_and_padded(backbone):
    module, turns = toy_module(backbone=backbone), [replace(turn, is_cut=False) for turn in PACKS[0][0][:4]]
    batch = batch_of([pack_of(PACKS[0][2], turns)], like=module)
    module(batch, batch.counts)["loss"].backward()
    assert all(parameter.grad.any() for parameter in module.parameters())
    input_ids = pad_sequence([torch.tensor(turn.tokens) for turn in turns[:-1]], batch_first=True)[None]
    speaker_ids = batch.speakers[: batch.counts.context_turns][None, -3:]
    loss = module.model(input_ids, labels=torch.tensor([turns[-1].tokens[1:]]), speaker_ids=speaker_ids).loss
    torch.testing.assert_close(reply_losses(module.model, batch)[-1], loss * (len(turns[-1].tokens) - 1))


@pytest.mark.parametrize(("backbone", "has_negatives"), [(None, True), ("bert", False)])
def test_the_previous_reply_is_a_negative_except_on_a_backbone(backbone, has_negatives):
    module = toy_module(backbone=backbone)
    batch = batch_of([pack_of(PACKS[0][0])], like=module)
    assert bool(module(batch, batch.counts)["contrast"] > 0) == has_negatives


def test_mur_target_stays_bounded_in_a_pack_of_identical_turns():
    turn = random_dialogue(1, seed=0)[0]
    batch = batch_of([pack_of([turn] * 4)])
    assert toy_module()(batch, batch.counts)["mur"] < 5
