from dataclasses import replace

import numpy as np
import pytest
import torch

from dbert.model.packed import GatheredBlocks
from dbert.model.packed_passes import encode_batch
from dbert.packing.corruption import Corruption
from dbert.packing.samples import Samples
from tests.model.toys import CONTEXT_TURNS, batch_of, lengths_in, pack_of, random_dialogue, toy_module

pytestmark = pytest.mark.parametrize("form", ["improved", "paper"])

DIALOGUE = random_dialogue(7, seed=1)


def decoder_states(module, packs, sample):
    """What the NUG loss of one reply is computed from, in a full training pass with all three views."""
    batch, seen = batch_of(packs, like=module), []
    with module.model.decoder.head.register_forward_hook(lambda _, __, states: seen.append(states)):
        module(batch, batch.counts)
    return GatheredBlocks(batch.replies.shared).unpad(seen[0]).split(lengths_in(batch.replies.shared))[sample]


def test_a_reply_depends_on_its_context_and_on_nothing_else(form):
    module = toy_module(form)
    alone = decoder_states(module, [pack_of(DIALOGUE[:4])], sample=2)
    other, another = random_dialogue(6, seed=2), random_dialogue(3, seed=3)

    torch.testing.assert_close(decoder_states(module, [pack_of(DIALOGUE)], 2), alone)
    torch.testing.assert_close(decoder_states(module, [pack_of(DIALOGUE[:4] + other)], 2), alone)
    torch.testing.assert_close(decoder_states(module, [pack_of(other, DIALOGUE, another)], 5 + 2), alone)
    torch.testing.assert_close(decoder_states(module, [pack_of(other), pack_of(DIALOGUE), pack_of(another)], 7), alone)
    assert not torch.allclose(decoder_states(module, [pack_of(other[:1] + DIALOGUE[1:])], 2), alone, atol=1e-3)


def test_a_reply_token_does_not_see_later_ones(form):
    module = toy_module(form)
    reply = max(DIALOGUE, key=lambda turn: len(turn.tokens))
    changed = replace(reply, tokens=[*reply.tokens[:3], *(token % 7 + 5 for token in reply.tokens[3:])])
    before, after = (decoder_states(module, [pack_of([DIALOGUE[0], turn])], 0) for turn in (reply, changed))
    torch.testing.assert_close(before[:3], after[:3])
    assert not torch.allclose(before[3], after[3], atol=1e-3)


def test_the_shuffled_view_holds_no_trace_of_the_true_order(form):
    """Two dialogues with the same turns in different orders, shuffled to show the same thing, look the same."""
    module = toy_module(form)
    turns, shown = DIALOGUE[:4], [2, 0, 3, 1]

    def view(true_order):
        packs = [pack_of([*(turns[index] for index in true_order), DIALOGUE[4]])]
        drawn = Corruption.draw(Samples.of(packs, CONTEXT_TURNS), 0, range(1))
        places = np.append(drawn.shuffled_places[:-4], [true_order.index(index) for index in shown])
        batch = batch_of(packs, corruption=replace(drawn, shuffled_places=places))
        return encode_batch(module.model, batch).context_states[-4:], batch.shuffled.gold_scores[-4:]

    (states, gold), (other_states, other_gold) = view([0, 1, 2, 3]), view([3, 2, 0, 1])
    torch.testing.assert_close(states, other_states)
    assert (gold.tolist(), other_gold.tolist()) == ([0.75, 0.25, 1.0, 0.5], [0.5, 0.75, 0.25, 1.0])
