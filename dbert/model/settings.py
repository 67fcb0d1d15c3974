"""What users choose of the model and its objectives."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

from dbert.errors import UserError, require_positive

Size = Literal["tiny", "small", "base"]
Form = Literal["improved", "paper"]

TOKEN_TURNS = 4  # of the improved form


@dataclass(frozen=True)
class ModelSettings:
    """The model.

    Args:
        size: tiny (2 layers, width 128), small (6, 256) or base (12, 768).
        form: The paper's layers (post-LayerNorm, a turn's vector from [CLS], positions from the first turn), or the
            improved ones (pre-LayerNorm, the mean of a turn's tokens, positions back from the latest turn).
        context_layers: The context encoder's depth. By default that of the other two networks.
        token_turns: The decoder also attends to each token of so many of the latest turns. By default 4, and 0 in the
            paper's form.
        copying: The decoder can copy those tokens. By default it can, if there are any.
        shared_embeddings: Tie the encoder's and the decoder's embeddings. On by default, except in the paper's form.
        dropout: On embeddings and each residual branch.
        attention_dropout: On attention weights. By default 0, or --model.dropout in the paper's form.
    """

    size: Size = "small"
    form: Form = "improved"
    context_layers: int | None = None
    token_turns: int | None = None
    copying: bool | None = None
    shared_embeddings: bool | None = None
    dropout: float = 0.1
    attention_dropout: float | None = None

    def __post_init__(self) -> None:
        require_positive(**{"model.context_layers": self.context_layers})
        if (self.token_turns or 0) < 0:
            raise UserError(f"--model.token_turns {self.token_turns} is below 0")
        if self.copying and self.token_turns == 0:
            raise UserError("--model.copying needs tokens to copy; raise --model.token_turns")
        for name in ("dropout", "attention_dropout"):
            if not 0 <= (rate := getattr(self, name) or 0) < 1:
                raise UserError(f"--model.{name} {rate} is not a share from 0 to below 1")

    def resolved(self) -> Self:
        """With the form's choice for each setting that was left open."""
        is_improved = self.form == "improved"
        token_turns = (TOKEN_TURNS if is_improved else 0) if self.token_turns is None else self.token_turns
        choices: dict[str, Any] = {
            "token_turns": token_turns,
            "copying": token_turns > 0,
            "shared_embeddings": is_improved,
            "attention_dropout": 0.0 if is_improved else self.dropout,
        }
        return replace(self, **{name: choice for name, choice in choices.items() if getattr(self, name) is None})


@dataclass(frozen=True)
class ObjectiveSettings:
    """The weights of Eq. 12. A weight of 0 switches an objective off.

    Args:
        nug: Next utterance generation.
        mur: Masked utterance regression.
        duor: Distributed utterance order ranking.
        form: The paper's objectives, or the improved ones (MUR's target standardised within its pack, DORN's scores
            divided by the root of the width). By default the same as --model.form.
        mur_task: MUR, or Table 4's alternative, which picks the hidden turn out of those in its pack.
        duor_task: DUOR, or Table 4's alternative, which has a class for each permutation.
    """

    nug: float = 1.0
    mur: float = 1.0
    duor: float = 1.0
    form: Form | None = None
    mur_task: Literal["regression", "retrieval"] = "regression"
    duor_task: Literal["ranking", "classification"] = "ranking"

    def __post_init__(self) -> None:
        if not self.weights or not all(0 < weight < math.inf for weight in self.weights.values()):
            raise UserError("--objectives.nug, .mur and .duor must be 0 or more, and one of them above 0")

    @property
    def weights(self) -> dict[str, float]:
        """Of the objectives that are on."""
        return {name: weight for name in ("nug", "mur", "duor") if (weight := getattr(self, name))}

    @property
    def heads(self) -> dict[str, str | None]:
        """The fields of the model's config that give it a head for each objective that is on."""
        mur = self.form if self.mur_task == "regression" else self.mur_task
        duor = self.form if self.duor_task == "ranking" else self.duor_task
        return {"mur_head": mur if self.mur else None, "duor_head": duor if self.duor else None}
