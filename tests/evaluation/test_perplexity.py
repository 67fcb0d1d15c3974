import math

import pytest
import torch

from dbert.data.split import Split
from dbert.evaluation.perplexity import HeldOutPacks, scorer
from dbert.storage import Location
from tests.model.reference import Reference, Sample
from tests.model.toys import CONTEXT_TURNS, ROLE_NUMBERS, pack_of, random_dialogue, toy_module


@pytest.mark.parametrize("packs_at_once", [1, 2])
def test_scores_equal_those_of_the_slow_reference(packs_at_once):
    module = toy_module()
    long, short = random_dialogue(5, seed=1), random_dialogue(3, seed=2)
    held_out = HeldOutPacks(
        [pack_of(long), pack_of(short)], distractors=[pack_of(short), pack_of(long)], context_turns=CONTEXT_TURNS
    )
    sums = held_out.losses(scorer(module.model), packs_at_once).sums

    def perplexity(contexts):
        """Each context ends in the turn that followed it, whose speaker replies."""
        reference = Reference(module.state_dict(), module.model.config, improved=True)
        replies = [turn.tokens[:-1] if turn.is_cut else turn.tokens for turn in long[1:] + short[1:]]
        samples = [
            Sample(
                [turn.tokens for turn in own[:-1]],
                reply,
                0,
                speakers=[turn.speaker for turn in own],
                roles=ROLE_NUMBERS,
            )
            for own, reply in zip(contexts, replies, strict=True)
        ]
        return math.exp(torch.cat([reference.nug(sample) for sample in samples]).mean())

    right = perplexity([long[:2], long[:3], long[:4], long[:5], short[:2], short[:3]])
    wrong = perplexity([short[:2], short[:3], short[:2], short[:3], long[:2], long[:3]])
    assert sums.perplexity == pytest.approx(right, rel=1e-5)
    assert sums.context_gain == pytest.approx(wrong / right - 1, abs=1e-5)


def test_wrong_contexts_come_from_half_the_split_away(toy_data):
    split = Split.open(Location(str(toy_data)), "train")
    packs = [pack.tokens.tolist() for pack in split.packs()]
    distractors = [pack.tokens.tolist() for pack in HeldOutPacks.read(split, range(3, 20)).distractors]
    assert distractors == [packs[(number + len(packs) // 2) % len(packs)] for number in range(3, 20)]
