"""Runs the stock `Trainer`, and leaves the model at its best step."""

import logging
import math
import sys
from collections.abc import Callable, Sequence
from contextlib import redirect_stdout
from functools import partial
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainerState, TrainingArguments

from dbert.errors import UserError
from dbert.labelling.settings import FitSettings
from dbert.model.grafts import backbone_lr, graft_rate, is_graft
from dbert.tokenizer.pretrained import quiet_transformers

logger = logging.getLogger(__name__)

T = TypeVar("T")

_USUAL_EPOCHS, _MOST_EPOCHS, _FEWEST_STEPS = 3, 20, 2000
_VALIDATIONS = 10
_GROUPS_A_BATCH = 4
_VALIDATION_BATCH = 128
_WEIGHT_DECAY = 0.01


class Metric(NamedTuple):
    name: str
    compute: Callable[[np.ndarray, np.ndarray], float]  # takes logits and labels; higher is better

    def for_trainer(self, outputs: Any) -> dict[str, float]:
        is_finite = np.isfinite(outputs.predictions).all()
        return {"score": self.compute(outputs.predictions, outputs.label_ids) if is_finite else -np.inf}


class FitResult(NamedTuple):
    best_step: int
    steps: int
    lr: float


def fit(
    model: Any,
    collate: Callable[[list[T]], Any],
    train: Sequence[list[T]],
    validation: Sequence[T],
    schedule: FitSettings,
    metric: Metric,
    class_weights: np.ndarray | None = None,
) -> FitResult:
    """Trains the model in place, and leaves it at the step with the best `metric` on `validation`.

    `train` has a list of examples for each dialogue.
    """
    groups, batch = example_groups(train, schedule.batch)
    steps_per_epoch = math.ceil(len(groups) / batch)
    epochs = schedule.epochs or min(_MOST_EPOCHS, max(_USUAL_EPOCHS, _FEWEST_STEPS / steps_per_epoch))
    steps = math.ceil(steps_per_epoch * epochs)
    lr = schedule.lr or backbone_lr(model.config.hidden_size)
    logger.info(f"Steps: {steps:,}, which is {steps / steps_per_epoch:.3g} epochs, at a peak --lr of {lr:.2g}")

    best = _BestStep(metric.name)
    # Libraries that the Trainer imports log to stdout, which is for the result.
    with TemporaryDirectory() as scratch, quiet_transformers(), redirect_stdout(sys.stderr):
        arguments = TrainingArguments(
            scratch,
            max_steps=steps,
            per_device_train_batch_size=batch,
            per_device_eval_batch_size=_VALIDATION_BATCH,
            warmup_steps=0.06,
            seed=schedule.seed,
            eval_strategy="steps",
            eval_steps=math.ceil(steps / _VALIDATIONS),
            save_strategy="no",
            logging_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=False,
            report_to="none",
        )
        arguments._n_gpu = min(arguments.n_gpu, 1)  # or DataParallel would multiply the batch
        trainer = Trainer(
            model,
            arguments,
            data_collator=lambda chosen: collate([example for group in chosen for example in group]),
            train_dataset=groups,
            eval_dataset=[[example] for example in validation],  # a last batch is cut to as many rows as items
            compute_metrics=metric.for_trainer,
            compute_loss_func=None if class_weights is None else partial(_weighted_loss, class_weights),
            optimizers=(optimizer_for(model.to(arguments.device), lr), None),
            callbacks=[best],
        )
        trainer.remove_callback(PrinterCallback)
        trainer.train()
    if not best.weights:
        raise UserError(f"training diverged at --lr {lr:g}; lower it")
    model.load_state_dict(best.weights)
    model.eval()
    return FitResult(best.step, steps, lr)


def example_groups(dialogues: Sequence[list[T]], batch: int) -> tuple[list[list[T]], int]:
    """Returns runs of neighbouring examples, whose turns are encoded once, and how many of them make a batch."""
    size = math.ceil(batch / _GROUPS_A_BATCH)
    groups = [own[start : start + size] for own in dialogues for start in range(0, len(own), size)]
    return groups, max(1, round(batch * len(groups) / sum(map(len, groups))))


def optimizer_for(model: Any, lr: float) -> torch.optim.Optimizer:
    """Returns AdamW, with weight decay on the matrices, and a higher rate for what is grafted onto a backbone."""
    graft_lr = lr * (graft_rate(lr, model.config.hidden_size) if getattr(model.config, "backbone", None) else 1)
    groups: dict[tuple[float, float], list[torch.Tensor]] = {}
    for name, parameter in model.named_parameters():
        rates = graft_lr if is_graft(name) else lr, _WEIGHT_DECAY * (parameter.ndim > 1)
        groups.setdefault(rates, []).append(parameter)
    fields = [{"params": own, "lr": rate, "weight_decay": decay} for (rate, decay), own in groups.items()]
    return torch.optim.AdamW(fields, fused=True)


def _weighted_loss(class_weights: np.ndarray, outputs: Any, labels: torch.Tensor, **_: Any) -> torch.Tensor:
    """Returns the mean weighted loss. torch would divide by the batch's own weights, and so undo much of them."""
    logits = outputs["logits"]
    return F.cross_entropy(logits, labels, logits.new_tensor(class_weights), reduction="sum") / len(labels)


class _BestStep(TrainerCallback):
    """Logs each validation, and keeps the best weights in memory, where no full disk can lose them."""

    def __init__(self, metric: str) -> None:
        self._metric, self._score = metric, (-np.inf, 0.0)
        self.step, self.weights = 0, dict[str, Any]()

    def on_evaluate(self, args: Any, state: TrainerState, control: Any, **others: Any) -> None:
        loss, score = others["metrics"]["eval_loss"], others["metrics"]["eval_score"]
        step = state.global_step
        logger.info(f"step {step}/{state.max_steps}: validation loss {loss:.4f}, {self._metric} {score:.1%}")
        if (score, -loss) > self._score:  # a small split often gives equal scores
            self._score, self.step = (score, -loss), step
            self.weights = {name: each.to("cpu", copy=True) for name, each in others["model"].state_dict().items()}
        if score == -np.inf:
            logger.warning("the model's output is no longer finite, so training stops")
            control.should_training_stop = True
