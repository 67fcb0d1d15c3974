import math

import pytest
import torch

from benchmarks.baselines import BASELINES
from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings
from dbert.packing.samples import Samples
from tests.model.toys import CLS, CONTEXT_TURNS, SEP, VOCABULARY, Turn, pack_of, random_dialogue, toy_module

each_baseline = pytest.mark.parametrize("name", BASELINES)


def toy_baseline(name):
    model = BASELINES[name](toy_module().model.config)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter += 0.15 * torch.randn_like(parameter)
    return model.eval()


def samples_of(*dialogues):
    return Samples.of([pack_of(*dialogues)], CONTEXT_TURNS)


@pytest.mark.parametrize(
    ("name", "size", "vocabulary", "millions"),
    [
        ("bart", "small", 50265, 24.2),
        ("bart", "base", 50265, 139.4),
        ("gpt2", "small", 30522, 12.7),
        ("gpt2", "base", 21128, 102.1),
    ],
)
def test_the_sizes_are_those_of_table_5_but_for_shorter_tables_of_positions(name, size, vocabulary, millions):
    with torch.device("meta"):
        model = BASELINES[name](config_for(ModelSettings(size), vocab_size=vocabulary))
    assert sum(parameter.numel() for parameter in model.parameters()) / 1e6 == pytest.approx(millions, rel=0.015)


@each_baseline
def test_it_is_scored_on_the_tokens_that_dbert_is(name):
    """With no weights, each token costs the same."""
    model, dialogue = toy_baseline(name), random_dialogue(9, seed=5)
    for parameter in model.parameters():
        parameter.detach().zero_()
    assert any(turn.is_cut for turn in dialogue[1:])
    tokens = torch.tensor([len(turn.tokens) - 1 - turn.is_cut for turn in dialogue[1:]])
    torch.testing.assert_close(model.reply_losses(samples_of(dialogue)), tokens * math.log(VOCABULARY))


@each_baseline
def test_a_reply_depends_on_each_turn_of_its_context_and_on_nothing_else(name):
    model, dialogue = toy_baseline(name), random_dialogue(8, seed=1)
    before = model.reply_losses(samples_of(dialogue, random_dialogue(3, seed=2)))
    dialogue[1] = Turn([CLS, 7, 8, 9, 8, SEP])
    after = model.reply_losses(samples_of(dialogue, random_dialogue(3, seed=2)))
    assert (~before.isclose(after, rtol=1e-6)).tolist() == [True] * (1 + CONTEXT_TURNS) + [False] * 4


@each_baseline
def test_it_cannot_see_the_token_that_it_predicts(name):
    """If it could, the chances of different replies would add up to more than 1."""
    model, context = toy_baseline(name), random_dialogue(2, seed=3)
    replies = [Turn([CLS, token, SEP], is_cut=True) for token in range(VOCABULARY)]  # so that the end is not scored
    losses = model.reply_losses(samples_of(*([*context, reply] for reply in replies)))[1::2]
    assert (-losses).exp().sum().item() == pytest.approx(1, rel=1e-5)


def test_gpt2_trains_on_whole_dialogues_with_the_loss_that_scores_it():
    model = toy_baseline("gpt2")
    samples = samples_of(*(random_dialogue(turns, seed=turns) for turns in range(2, CONTEXT_TURNS + 2)))
    expected = model.reply_losses(samples).sum() / samples.reply_lengths.sum()
    torch.testing.assert_close(model.training_loss(samples), expected)


@each_baseline
def test_training_reaches_every_weight(name):
    model = toy_baseline(name).train()
    model.training_loss(samples_of(random_dialogue(8, seed=1), random_dialogue(2, seed=2))).backward()
    assert [name for name, parameter in model.named_parameters() if parameter.grad is None] == []
