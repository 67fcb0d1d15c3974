"""Chooses the rate and the regularisation of a run that gives none. docs/scaling.md has the evidence."""

import math
from bisect import bisect
from dataclasses import dataclass, replace
from typing import Literal, Self

from dbert.data.mixture import Mixture
from dbert.data.split import Totals
from dbert.flags import Values, filled
from dbert.model.config import Backbone
from dbert.model.grafts import GRAFT_CONTEXT_LAYERS, backbone_lr, graft_rate
from dbert.model.settings import NGRAM_ROWS, ModelSettings, Shape, layer_weights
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
_MUON_WIDTH_POWER = 3 / 4  # from random weights; otherwise the rate is inversely proportional to the width
_BATCH_POWER, _MOST_GROWTH = 1 / 3, 4.0  # larger batches than the measured ones get little more
_AT_SAMPLES, _MOST_HASTE = 66_000, 1.5  # a run of fewer samples does best at a higher rate
_POST_LN_SHARE = 0.5  # at high rates, post-LN layers may learn to ignore the context

_RATES = {"matrix_rate": 1.5, "embedding_rate": 10.0}
_PRETRAINED_RATES = {"matrix_rate": 3.0, "embedding_rate": 5.0}

_FEW_PASSES, _MOST_MEASURED_PASSES = 2.5, 8
_DROPOUTS, _RISKS_BETWEEN_DROPOUTS = (0.0, 0.1, 0.2), (2.5, 14)
_LIGHT_DECAY, _LEAST_DECAY, _MOST_DECAY = 0.01, 0.05, 2.0
_DECAY_TIME = 6.4  # in a run of n passes, the matrices decay by a factor of e in this / n of them
_FEWEST_STEPS_A_PASS = 200  # a faster decay than that of so short a pass was not tried

_NGRAM_RATE, _LEAST_NGRAM_RATE, _TRAINED_NGRAM_RATE = 5.0, 1.0, 0.5
_NGRAM_PASSES, _FEWEST_NGRAM_STEPS = 0.25, 8  # in which the table decays by a factor of e
_TOKENS_A_ROW, _MOST_ROWS = 6, 2**18
_ROWS_A_STEP = 6  # times the batch and the width, at which updating the table takes about a tenth of a step on a CPU


@dataclass(frozen=True)
class _Exposure:
    """Describes how much data a run sees. The passes are over its most repeated corpus, which overfits first."""

    passes: float
    steps_a_pass: float
    tokens: float  # in the replies of all its corpora
    samples: float  # in the whole run

    @classmethod
    def of(cls, schedule: ScheduleSettings, data: Mixture) -> Self:
        steps_an_epoch = data.totals.packs / data.totals.packs_for(schedule.batch)
        epochs = (schedule.steps - data.start.step) / steps_an_epoch if schedule.steps else schedule.epochs or 1
        passes, steps = data.most_notable(data.passes(epochs)), steps_an_epoch / data.most_notable(data.repeats)
        return cls(passes, steps, data.reply_tokens, epochs * data.totals.samples)


def tuned(
    settings: Settings, data: Mixture, is_pretrained: bool = False, grafts: Literal["new", "trained"] | None = None
) -> Settings:
    """Fills each setting that is still open.

    Weights count as pretrained after --init, and in a branch onto another mix, whose data would not teach them again
    what decay takes away. `grafts` says whether a new run has those, and whether --init has trained them.
    """
    model, exposure = settings.model, _Exposure.of(settings.schedule, data)
    is_pretrained = is_pretrained or bool(settings.init) or data.start.step > 0
    batch = _effective_batch(settings.schedule, data.totals)
    lr = settings.schedule.lr or _peak_lr(settings, batch, exposure.samples, is_pretrained)

    optimizer = filled(settings.optimizer, **(_PRETRAINED_RATES if is_pretrained else _RATES))
    is_light = optimizer.name == "adamw" or is_pretrained  # more would wear pretrained weights away
    optimizer = filled(
        optimizer,
        weight_decay=_LIGHT_DECAY if is_light else _weight_decay(lr * (optimizer.matrix_rate or 1), exposure),
        graft_rate=graft_rate(lr, model.shape.width) if grafts else 1.0,
    )
    model = filled(
        model,
        dropout=_dropout(model, exposure, is_pretrained),
        ngram_rows=_ngram_rows(exposure.tokens, batch, model.shape.width),
    )
    return replace(
        settings,
        schedule=replace(settings.schedule, lr=lr),
        model=model.resolved(),
        optimizer=_with_ngrams(optimizer, lr, exposure, is_trained=is_pretrained and grafts != "new"),
    )


def graft_defaults(backbone: Backbone, shape: Shape, batch: int) -> Values:
    """Returns the settings that replace the recipe's in a run on a backbone, which a high rate would wear away."""
    growth = min(max(batch / _AT_BATCH, 1) ** _BATCH_POWER, _MOST_GROWTH)
    return {
        "lr_by_size": {shape.nearest_size: _rounded(backbone_lr(shape.width) * growth)},
        "model.context_layers": GRAFT_CONTEXT_LAYERS,
        "model.ngram_rows": NGRAM_ROWS if backbone == "bert" else 0,  # untried on GPT-2
        "optimizer.name": "adamw",
    }


def _dropout(model: ModelSettings, exposure: _Exposure, is_pretrained: bool) -> float:
    """Raises dropout with the risk of overfitting, which grows with the repeats and with the weights for each token."""
    if is_pretrained:  # whose size says nothing about the data that they need
        return _DROPOUTS[exposure.passes > _FEW_PASSES]
    layers, width, _ = model.shape
    weights = layer_weights(layers, model.context_layers or layers, width)
    risk = (exposure.passes - 1) * math.sqrt(weights / exposure.tokens)
    return _DROPOUTS[bisect(_RISKS_BETWEEN_DROPOUTS, risk)]


def _weight_decay(lr: float, exposure: _Exposure) -> float:
    """Sets the time in which the matrices forget. That, and not the decay itself, carries over between sizes."""
    passes = _DECAY_TIME / min(exposure.passes, _MOST_MEASURED_PASSES)
    steps = passes * max(exposure.steps_a_pass, _FEWEST_STEPS_A_PASS)
    return _rounded(min(max(1 / (lr * steps), _LEAST_DECAY), _MOST_DECAY))


def _ngram_rows(tokens: float, batch: float, width: int) -> int:
    """Gives a larger corpus more rows, as far as a step can afford, since each step updates all of them."""
    rows = min(tokens / _TOKENS_A_ROW, _ROWS_A_STEP * batch * width, _MOST_ROWS)
    return 2 ** round(math.log2(max(rows, NGRAM_ROWS)))


def _with_ngrams(optimizer: OptimizerSettings, lr: float, exposure: _Exposure, is_trained: bool) -> OptimizerSettings:
    """Fills in the n-gram table's rate and decay.

    A table that remembers a rare n-gram until the next pass memorises the replies. So it learns more slowly the more
    passes there are, and decays whatever the run's length, which may yet be raised. A pretrained table must not decay.
    """
    if is_trained:
        return filled(optimizer, ngram_rate=_TRAINED_NGRAM_RATE, ngram_decay=0.0)
    rate = _rounded(max(_NGRAM_RATE / max(exposure.passes, 1), _LEAST_NGRAM_RATE))
    steps = max(_NGRAM_PASSES * exposure.steps_a_pass, _FEWEST_NGRAM_STEPS)
    return filled(optimizer, ngram_rate=rate, ngram_decay=_rounded(1 / (steps * lr * (optimizer.ngram_rate or rate))))


def _effective_batch(schedule: ScheduleSettings, totals: Totals) -> float:
    """Limits --batch to what a step can hold: from the half pack that is rounded to one, to the run's samples."""
    whole_run = math.inf if schedule.steps else (schedule.epochs or 1) * totals.samples
    return max(min(schedule.batch, whole_run), totals.samples_a_pack / 2)


def _peak_lr(settings: Settings, batch: float, samples: float, is_pretrained: bool) -> float:
    """Scales the rate by width, batch and length. Only Muon with QK-norm is safe above the width's own rate."""
    model = settings.model
    is_stable = settings.optimizer.name == "muon" and model.qk_norm
    by_width, growth = min(_AT_WIDTH / model.shape.width, 1), (batch / _AT_BATCH) ** _BATCH_POWER
    if is_stable and not is_pretrained:
        by_width **= _MUON_WIDTH_POWER
        growth *= min(math.sqrt(max(_AT_SAMPLES / samples, 1)), _MOST_HASTE)
    lr = _LR * by_width * min(growth, _MOST_GROWTH if is_stable else 1)
    return _rounded(lr * (_POST_LN_SHARE if model.form == "paper" else 1))


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
