from collections import Counter

import numpy as np
import pytest

from dbert.packing.corruption import MASK_TURN, Corruption
from dbert.packing.samples import Samples
from tests.model.toys import pack_of, random_dialogue

PACK = pack_of(*(random_dialogue(4, seed) for seed in range(20)))  # 20 contexts of two turns, and 20 of three


def draw(positions, seed=0):
    samples = Samples.of([PACK] * len(positions), context_turns=7)
    return samples, Corruption.draw(samples, seed, positions)


def test_masks_follow_the_papers_shares_and_stand_ins_come_from_the_same_pack():
    samples, corruption = draw(range(300))
    hidden = samples.context_starts[samples.is_long] + corruption.hidden_places
    is_masked, is_unchanged = corruption.stand_ins == MASK_TURN, corruption.stand_ins == hidden
    # 12,000 draws give each share a standard deviation below 0.004.
    assert (is_masked.mean(), is_unchanged.mean()) == pytest.approx((0.8, 0.1), abs=0.015)
    assert np.array_equal(samples.turn_packs[corruption.stand_ins[~is_masked]], samples.turn_packs[hidden[~is_masked]])
    assert np.bincount(corruption.hidden_places[1::2]) / 6000 == pytest.approx([1 / 3] * 3, abs=0.025)


def test_every_order_is_as_likely_as_any_other():
    _, corruption = draw(range(300))
    orders = Counter(map(tuple, corruption.shuffled_places.reshape(-1, 5)[:, 2:]))
    assert [count / 6000 for count in orders.values()] == pytest.approx([1 / 6] * 6, abs=0.02)


def test_draws_depend_on_seed_and_position_alone():
    def last_pack(positions, seed=0):
        _, corruption = draw(positions, seed)
        return corruption.hidden_places[-40:].tolist(), corruption.shuffled_places[-100:].tolist()

    assert last_pack(range(5, 9)) == last_pack(range(8, 9))
    assert last_pack(range(8, 9)) != last_pack(range(7, 8))
    assert last_pack(range(8, 9)) != last_pack(range(8, 9), seed=1)
