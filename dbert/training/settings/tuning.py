"""Chooses the rate and the regularisation of a run that gives none. docs/training.md has the evidence."""

import math
from dataclasses import replace
from itertools import accumulate
from typing import Literal

from dbert.data.mixture import Mixture
from dbert.data.split import Totals
from dbert.flags import Values, filled
from dbert.model.config import Backbone
from dbert.model.grafts import GRAFT_CONTEXT_LAYERS, backbone_lr, graft_rate
from dbert.model.settings import BLOCKS, Shape
from dbert.training.settings.flags import OptimizerSettings, ScheduleSettings
from dbert.training.settings.settings import Settings

REGULARISATION = (
    "model.dropout",
    "model.attention_dropout",
    "optimizer.weight_decay",
    "optimizer.ngram_rate",
    "optimizer.ngram_decay",
)

_LR, _AT_WIDTH, _AT_BATCH = 2e-3, 128, 88
_BATCH_POWER, _MOST_GROWTH = 1 / 3, 4.0  # larger batches than the measured ones get little more
_POST_LN_SHARE = 0.5  # at high rates, post-LN layers may learn to ignore the context

_FEW_EPOCHS = 2.5
_NOTABLE_SHARE = 0.1  # of a mixture's samples
_DROPOUT, _LIGHT_DECAY, _MUON_DECAY, _MUON_DECAY_ON_REPEATS = 0.1, 0.01, 0.1, 0.3

_NGRAM_RATE, _TRAINED_NGRAM_RATE = 5.0, 0.5
_NGRAM_EPOCHS, _FEWEST_NGRAM_STEPS = 0.25, 8  # in which the table decays by a factor of e


def tuned(
    settings: Settings, data: Mixture, is_pretrained: bool = False, grafts: Literal["new", "trained"] | None = None
) -> Settings:
    """Fills each setting that is still open.

    Weights count as pretrained after --init, and in a branch onto another mix, whose data would not teach them again
    what decay takes away. `grafts` says whether a new run has those, and whether --init has trained them.
    """
    schedule, optimizer = settings.schedule, settings.optimizer
    is_pretrained = is_pretrained or bool(settings.init) or data.start.step > 0
    lr = schedule.lr or _peak_lr(settings, _effective_batch(schedule, data.totals))
    steps_an_epoch = data.totals.packs / data.totals.packs_for(schedule.batch)
    epochs = (schedule.steps - data.start.step) / steps_an_epoch if schedule.steps else schedule.epochs or 1
    repeats = _most_repeats(data.passes(epochs), data) > _FEW_EPOCHS
    muon_decay = _MUON_DECAY_ON_REPEATS if repeats else _MUON_DECAY
    is_light = optimizer.name == "adamw" or is_pretrained  # more would wear pretrained weights away
    optimizer = filled(optimizer, weight_decay=_LIGHT_DECAY if is_light else muon_decay)
    optimizer = filled(optimizer, graft_rate=graft_rate(lr, settings.model.shape.width) if grafts else 1.0)
    has_trained_table = is_pretrained and grafts != "new"
    return replace(
        settings,
        schedule=replace(schedule, lr=lr),
        model=filled(settings.model, dropout=_DROPOUT * repeats).resolved(),
        optimizer=_with_ngrams(optimizer, lr, steps_an_epoch / _most_repeats(data.repeats, data), has_trained_table),
    )


def graft_defaults(backbone: Backbone, shape: Shape, batch: int) -> Values:
    """Returns the settings that replace the recipe's in a run on a backbone, which a high rate would wear away."""
    growth = min(max(batch / _AT_BATCH, 1) ** _BATCH_POWER, _MOST_GROWTH)
    return {
        "lr_by_size": {shape.nearest_size: _rounded(backbone_lr(shape.width) * growth)},
        "model.context_layers": GRAFT_CONTEXT_LAYERS,
        "model.ngram_rows": BLOCKS["modern"]["ngram_rows"] if backbone == "bert" else 0,  # untried on GPT-2
        "optimizer.name": "adamw",
    }


def _most_repeats(repeats: list[float], data: Mixture) -> float:
    """Returns the passes over the most repeated corpus, which overfits first. Tiny shares of the mix are ignored."""
    falling, shares = zip(*sorted(zip(repeats, data.shares, strict=True), reverse=True), strict=True)
    return next(times for times, share in zip(falling, accumulate(shares), strict=True) if share >= _NOTABLE_SHARE)


def _with_ngrams(optimizer: OptimizerSettings, lr: float, steps_an_epoch: float, is_trained: bool) -> OptimizerSettings:
    """Fills in the n-gram table's rate and decay.

    A table that remembers a rare n-gram until the next epoch memorises the replies, so it decays, whatever the run's
    length, which may yet be raised. A pretrained table must not decay, and learns slowly.
    """
    if is_trained:
        return filled(optimizer, ngram_rate=_TRAINED_NGRAM_RATE, ngram_decay=0.0)
    steps = max(_NGRAM_EPOCHS * steps_an_epoch, _FEWEST_NGRAM_STEPS)
    decay = 1 / (steps * lr * (optimizer.ngram_rate or _NGRAM_RATE))
    return filled(optimizer, ngram_rate=_NGRAM_RATE, ngram_decay=_rounded(decay))


def _effective_batch(schedule: ScheduleSettings, totals: Totals) -> float:
    """Limits --batch to what a step can hold: from the half pack that is rounded to one, to the run's samples."""
    whole_run = math.inf if schedule.steps else (schedule.epochs or 1) * totals.samples
    return max(min(schedule.batch, whole_run), totals.samples_a_pack / 2)


def _peak_lr(settings: Settings, batch: float) -> float:
    """Scales the rate by width and batch. Only Muon with QK-norm is safe at the rate that a large batch asks for."""
    model, growth = settings.model, (batch / _AT_BATCH) ** _BATCH_POWER
    is_stable = settings.optimizer.name == "muon" and model.qk_norm
    lr = _LR * _AT_WIDTH / max(model.shape.width, _AT_WIDTH) * min(growth, _MOST_GROWTH if is_stable else 1)
    return _rounded(lr * (_POST_LN_SHARE if model.form == "paper" else 1))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
