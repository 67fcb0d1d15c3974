"""Builds a classifier with a new head, on a dbert model or on an encoder from the hub."""

import copy
import logging
import math

import numpy as np
import torch

from dbert.checkpoint.pretrained import Pretrained
from dbert.inference.processor import DialogBertProcessor
from dbert.labelling.labeller import Labeller
from dbert.labelling.settings import LabelSettings
from dbert.labelling.task import Task
from dbert.messages.speech import KNOWN_ROLES, listed_roles, speaker_key
from dbert.model.classifier import DialogBertForSequenceClassification
from dbert.model.config import DialogBertConfig
from dbert.model.configuring import config_for, vocabulary_fields
from dbert.model.dialogbert_model import DialogBertModel
from dbert.model.grafts import GRAFT_CONTEXT_LAYERS
from dbert.model.settings import ModelSettings
from dbert.packing.indices import lengths_of
from dbert.tokenizer.framing import frame_turns

logger = logging.getLogger(__name__)

_SHARE_THAT_FITS = 0.99
_MOST_TURN_TOKENS, _MOST_CONTEXT_TURNS = 128, 64  # unless a flag asks for more
_TURNS_MEASURED = 20_000
_BACKBONE_DROPOUT = 0.1  # as BERT and GPT-2 were trained


def untrained_labeller(name: str, task: Task, settings: LabelSettings) -> Labeller:
    source = Pretrained.read(name, DialogBertModel)
    config = _config_of(source)
    config.name_or_path = source.description
    config.speakers, config.roles = True, source.roles_with(_roles_in(task, listed_roles(settings.roles))) or None
    config.id2label = dict(enumerate(task.classes))
    config.label2id = {label: number for number, label in enumerate(task.classes)}
    config.problem_type, config.label_level = "single_label_classification", task.level
    limits = _limits(source, config, task, settings)
    if source.converter:  # it has more positions than these
        config.max_turn_tokens, config.context_turns = limits

    torch.manual_seed(settings.schedule.seed)
    source.copy_into(model := DialogBertForSequenceClassification(config))
    model.set_limits(*limits)
    processor = DialogBertProcessor.of(source.tokenizer, model.config)
    processor.warns_of_next_cut = False
    return Labeller(model, processor)


def _config_of(source: Pretrained) -> DialogBertConfig:
    if not source.converter:
        return copy.deepcopy(source.config)
    settings = ModelSettings(**source.settings, context_layers=GRAFT_CONTEXT_LAYERS, dropout=_BACKBONE_DROPOUT)
    return config_for(settings, **source.fields(settings.form), **vocabulary_fields(source.tokenizer))


def _roles_in(task: Task, listed: tuple[str, ...]) -> list[str]:
    """Returns the known and the listed roles that speak in train. No other name of a speaker may reach the model."""
    roles = {*KNOWN_ROLES, *listed}
    names = {name for dialogue in task.splits["train"] for name in dialogue.speakers if name}
    keys = {key for name in names if (key := speaker_key(name, listed)) in roles}
    if absent := [role for role in listed if role not in keys]:
        logger.warning("no speaker of train is %s, which --roles lists", " or ".join(absent))
    return sorted(keys)


def _limits(source: Pretrained, config: DialogBertConfig, task: Task, settings: LabelSettings) -> tuple[int, int]:
    """Returns the limits on tokens and turns, raised to fit the task: a turn's end often tells its label."""
    dialogues = [dialogue.turns for dialogue in task.splits["train"]]
    turns = [turn for own in dialogues for turn in own]
    tokens = frame_turns(turns[:: math.ceil(len(turns) / _TURNS_MEASURED)], source.tokenizer, 513).turn_lengths
    lengths = lengths_of(dialogues) if task.level == "dialogue" else np.ones(1)
    most_tokens = settings.max_turn_tokens or max(config.max_turn_tokens, _limit_that_fits(tokens, _MOST_TURN_TOKENS))
    most_turns = settings.context_turns or max(config.context_turns, _limit_that_fits(lengths, _MOST_CONTEXT_TURNS))
    turns_cut, dialogues_cut = (tokens > most_tokens).mean(), (lengths > most_turns).mean()
    logger.info(
        f"Limits: --max_turn_tokens {most_tokens} cuts {turns_cut:.1%} of the turns; --context_turns "
        f"{most_turns}{f' cuts {dialogues_cut:.1%} of the dialogues' if task.level == 'dialogue' else ''}"
    )
    return most_tokens, most_turns


def _limit_that_fits(sizes: np.ndarray, most: int) -> int:
    return min(most, int(np.quantile(sizes, _SHARE_THAT_FITS, method="higher")))
