"""Random models and packs, small enough for the slow reference."""

import random
from dataclasses import dataclass

import numpy as np
import torch

from dbert.model.configuring import config_for
from dbert.model.dialogbert import DialogBert
from dbert.model.packed_passes import reply_losses
from dbert.model.pretraining import Pretraining
from dbert.model.settings import ModelSettings, ObjectiveSettings
from dbert.packing.collate import Views, collate
from dbert.packing.corruption import Corruption
from dbert.packing.pack import Flag, Pack
from dbert.packing.samples import Samples
from dbert.packing.shapes import Shapes, capacities_for
from dbert.packing.speakers import speaker_id

CLS, SEP, MASK, VOCABULARY = 2, 3, 4, 41
MASK_TOKENS = [CLS, MASK, SEP]
LONGEST_TURN, CONTEXT_TURNS = 8, 4
ROLES = ["agent", "doctor"]
ROLE_NUMBERS = {speaker_id(role): number for number, role in enumerate(ROLES)}
SPEAKERS = [0, 1, *map(speaker_id, [*ROLES, "teacher"])]
VARIANTS = {
    "improved": {},
    "few token turns": {"model": {"token_turns": 1}},
    "paper": {"form": "paper"},
    "released": {"model": {"block": "bert", "ngram_rows": 0, "speakers": False}, "contrast": 0.0},
    "rivals": {
        "model": {"context_layers": 3, "token_turns": 2, "copying": False, "shared_embeddings": False},
        "mur_task": "retrieval",
        "duor_task": "classification",
    },
}


def toy_module(form="improved", dropout=0.0, width=20, model=None, backbone=None, **weights):
    objectives = ObjectiveSettings(**weights).resolved(form)
    config = config_for(
        ModelSettings(
            "tiny", form, dropout=dropout, **({"ngram_rows": 97} if form == "improved" else {}) | (model or {})
        ),
        **objectives.heads,
        vocab_size=VOCABULARY,
        max_turn_tokens=LONGEST_TURN,
        context_turns=CONTEXT_TURNS,
        decoder_start_token_id=CLS,
        eos_token_id=SEP,
        roles=ROLES,
        backbone=backbone,
    )
    config.hidden_size, config.intermediate_size = width, 28
    torch.manual_seed(0)
    module = Pretraining(DialogBert(config), objectives)
    with torch.no_grad():  # far from the usual start, where biases are 0 and attention is even, and would hide a bug
        for parameter in module.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return module


@dataclass(frozen=True)
class Turn:
    tokens: list[int]
    is_cut: bool = False
    speaker: int = 0


def random_dialogue(turns, seed):
    source = random.Random(seed)
    lengths = [source.randint(1, LONGEST_TURN - 2) for _ in range(turns)]
    return [
        Turn([CLS, *source.choices(range(5, VOCABULARY), k=length), SEP], length == LONGEST_TURN - 2, speaker)
        for length, speaker in zip(lengths, random.Random(-seed - 1).choices(SPEAKERS, k=turns), strict=True)
    ]


def pack_of(*dialogues):
    flagged = [(turn, Flag.REPLY if i else Flag.FIRST) for turns in dialogues for i, turn in enumerate(turns)]
    return Pack(
        tokens=np.array([token for turn, _ in flagged for token in turn.tokens]),
        turn_lengths=np.array([len(turn.tokens) for turn, _ in flagged]),
        turn_flags=np.array([flag | Flag.CUT if turn.is_cut else flag for turn, flag in flagged]),
        turn_speakers=np.array([turn.speaker for turn, _ in flagged]),
    )


def batch_of(packs, first_position=0, corruption=None, like=None, shapes=None, negatives=()):
    """For the module `like`, or else for the default one."""
    token_turns = (like.model.config if like else ModelSettings().resolved()).token_turns
    samples, candidates = Samples.of(packs, CONTEXT_TURNS, negatives), not like or "contrast" in like.weights
    corruption = corruption or Corruption.draw(samples, 0, range(first_position, first_position + len(packs)))
    views = Views(corruption, MASK_TOKENS)
    return collate(samples, views, shapes, token_turns=token_turns, roles=ROLE_NUMBERS, candidates=candidates)


SOME_PACKS = [
    [pack_of(random_dialogue(2 + (3 * i + seed) % 8, i + seed)) for i in range(4 + seed)] for seed in range(6)
]


def toy_capacities(like):
    return capacities_for(
        [lambda shapes, packs=packs: batch_of(packs, like=like, shapes=shapes) for packs in SOME_PACKS], {}
    )


def fixed_batches(like):
    capacities = toy_capacities(like)
    return [batch_of(packs, like=like, shapes=Shapes(capacities)) for packs in SOME_PACKS]


def lengths_in(blocks):
    return blocks.segment_ids[blocks.segment_ids >= 0].bincount().tolist()


def check_half_precision(device, dtype):
    """With heads of 64, as the real sizes have, so that a GPU takes the attention kernels that training does."""
    batch = batch_of([pack_of(random_dialogue(3 + seed % 5, seed)) for seed in range(6)])
    model = toy_module(width=128).model
    expected = reply_losses(model, batch)
    actual = reply_losses(model.to(device, dtype), batch.to(device)).cpu()
    # Rounding gives 0.2 eps on a CPU. Rows that see their whole block give 0.1, which is 13 of bf16's.
    assert (actual - expected).norm() / expected.norm() < 2 * torch.finfo(dtype).eps
