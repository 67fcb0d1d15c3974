"""Defines the settings of `dbert finetune-labels`."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from dbert.errors import UserError, require_positive
from dbert.flags import Section

Level = Literal["turn", "dialogue"]
MetricName = Literal["weighted_f1", "macro_f1", "accuracy"]

_LIMITS = {"max_turn_tokens": range(3, 513), "context_turns": range(1, 256)}


@dataclass(frozen=True)
class FitSettings:
    """Training.

    Args:
        epochs: By default 3, or up to 20 where that would be under 2,000 steps.
        batch: Labels a step, roughly.
        lr: AdamW's peak learning rate. By default 3e-4 at a width of 128, and less for wider models. Beside
            the layers of an encoder from the hub, the new parts get up to ten times as much.
        seed: For the held-out dialogues, the order, dropout and the new weights.
    """

    epochs: float | None = None
    batch: int = 32
    lr: float | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        require_positive(epochs=self.epochs, batch=self.batch, lr=self.lr)
        if not 0 <= self.seed < 2**32:
            raise UserError(f"--seed {self.seed} is not from 0 to {2**32 - 1}")


@dataclass(frozen=True)
class LabelSettings:
    """What is learnt.

    Args:
        level: Whether a label is of a turn or of its whole dialogue. By default of the dialogue, if none has two.
        missing_labels: Values that stand for no label, such as NA. By default only an empty or absent one does.
        roles: Speakers' names for the model to learn, beside role words such as customer and agent.
        balance: Weight each class by its rarity to this power, from 0 to 1, which makes all classes count alike.
        metric: What chooses the best step.
        holdout: Dialogues to validate on, if there is no validation split. By default a tenth, up to 1,000.
        max_turn_tokens: By default the model's limit, raised to fit 99% of the turns, up to 128.
        context_turns: By default the model's limit, which labels of dialogues raise to fit 99% of them, up to 64.
    """

    schedule: Annotated[FitSettings, Section()] = FitSettings()
    level: Level | None = None
    missing_labels: list[str] = field(default_factory=list)
    roles: list[str] = field(default_factory=list)
    balance: float = 0.0
    metric: MetricName = "weighted_f1"
    holdout: int | None = None
    max_turn_tokens: int | None = None
    context_turns: int | None = None

    def __post_init__(self) -> None:
        require_positive(holdout=self.holdout)
        if not 0 <= self.balance <= 1:
            raise UserError(f"--balance {self.balance:g} is not from 0 to 1")
        for name, allowed in _LIMITS.items():
            if (limit := getattr(self, name)) is not None and limit not in allowed:
                raise UserError(f"--{name} {limit} is not from {allowed[0]} to {allowed[-1]}")
