"""Defines the flags of the model and its objectives."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Self

from dbert.errors import UserError, require_positive
from dbert.flags import filled

Size = Literal["tiny", "small", "base", "large"]
Form = Literal["improved", "paper"]
Block = Literal["modern", "bert"]
Activation = Literal["relu2", "gelu", "gelu_tanh"]

OBJECTIVE_NAMES = ("nug", "mur", "duor", "contrast")  # each is a weight in `ObjectiveSettings`
OBJECTIVE_FLAGS = tuple(f"objectives.{name}" for name in OBJECTIVE_NAMES)
DBERT_ORIGIN = "a dbert model"  # how runs and model cards record such an --init
TOKEN_TURNS = 4  # of the improved form
CONTRAST_WEIGHT = 0.3  # of the improved form
NGRAM_ROWS = 32768  # of the modern block, unless the trainer chooses more for its corpus
_HEAD_SIZE = 64


class Shape(NamedTuple):
    layers: int
    width: int
    heads: int

    @property
    def nearest_size(self) -> Size:
        return min(SIZES, key=lambda size: abs(SIZES[size].width - self.width))


SIZES: dict[Size, Shape] = {
    "tiny": Shape(2, 128, 2),
    "small": Shape(6, 256, 2),
    "base": Shape(12, 768, 12),
    "large": Shape(24, 1024, 16),
}
BLOCKS: dict[Block, dict[str, Any]] = {
    "modern": {"activation": "relu2", "qk_norm": True, "rotary": True, "biases": False},
    "bert": {"activation": "gelu", "qk_norm": False, "rotary": False, "ngram_rows": 0, "biases": True},
}


def layer_weights(layers: int, context_layers: int, width: int) -> int:
    """Counts the weights of all the layers' matrices: 12 H^2 in each layer of an encoder, and 16 in the decoder's."""
    return (12 * (layers + context_layers) + 16 * layers) * width**2


@dataclass(frozen=True)
class ModelSettings:
    """The model.

    Args:
        size: tiny (2 layers, width 128), small (6, 256), base (12, 768) or large (24, 1024).
        form: The paper's model (post-LayerNorm, a turn's vector from [CLS], positions from the first turn), or the
            improved one (pre-LayerNorm, the mean of a turn's tokens, positions back from the latest turn).
        layers: The depth of the utterance encoder and of the decoder. By default the size's.
        width: The hidden size. By default the size's.
        heads: Attention heads. By default the size's, or for another width, as many as have 64 or more of it each.
        context_layers: The context encoder's depth. By default half of --model.layers, or all with the bert block.
        token_turns: The decoder also attends to each token of so many of the latest turns. By default 4, and 0 in the
            paper's form.
        copying: The decoder can copy those tokens. By default it can, if there are any.
        shared_embeddings: Tie the encoder's and the decoder's embeddings. On by default, except in the paper's form.
        speakers: The model sees who says each turn, and who replies. On by default, except in the paper's form.
        block: The defaults of the next five flags. By default modern, and bert in the paper's form.
        activation: Squared ReLU, BERT's GELU, or GPT-2's.
        qk_norm: Normalise each head's queries and keys.
        rotary: Rotary positions in self-attention, beside the learned ones.
        ngram_rows: The size of the decoder's hashed table of bigrams and trigrams; 0 for none. By default it grows
            with the corpus.
        biases: In the layers' linear maps. Their gradients cost a pass over the activations.
        dropout: On embeddings and each residual branch. By default it grows with the epochs.
        attention_dropout: On attention weights. By default 0, or --model.dropout in the paper's form.
    """

    size: Size = "small"
    form: Form = "improved"
    layers: int | None = None
    width: int | None = None
    heads: int | None = None
    context_layers: int | None = None
    token_turns: int | None = None
    copying: bool | None = None
    shared_embeddings: bool | None = None
    speakers: bool | None = None
    block: Block | None = None
    activation: Activation | None = None
    qk_norm: bool | None = None
    rotary: bool | None = None
    ngram_rows: int | None = None
    biases: bool | None = None
    dropout: float | None = None
    attention_dropout: float | None = None

    def __post_init__(self) -> None:
        require_positive(**{f"model.{name}": getattr(self, name) for name in (*Shape._fields, "context_layers")})
        for name in ("token_turns", "ngram_rows"):
            if (count := getattr(self, name) or 0) < 0:
                raise UserError(f"--model.{name} {count} is below 0")
        if self.copying and self.token_turns == 0:
            raise UserError("--model.copying needs tokens to copy; raise --model.token_turns")
        for name in ("dropout", "attention_dropout"):
            if not 0 <= (rate := getattr(self, name) or 0) < 1:
                raise UserError(f"--model.{name} {rate} is not a share from 0 to below 1")

    def check_heads(self) -> None:
        """Refuses heads that do not fit the width. Call it once the shape is final, since --init may change that."""
        _, width, heads = self.shape
        if width % heads:
            raise UserError(f"--model.width {width} cannot be split among --model.heads {heads}")
        if self.rotary and width // heads % 2:
            raise UserError(f"--model.rotary needs heads of an even size, and a width of {width} over {heads} is odd")

    @property
    def shape(self) -> Shape:
        named = SIZES[self.size]
        width = self.width or named.width
        fitting = (heads for heads in range(width // _HEAD_SIZE, 0, -1) if width % (2 * heads) == 0)
        heads = self.heads or (named.heads if width == named.width else next(fitting, 1))
        return Shape(self.layers or named.layers, width, heads)

    def resolved(self) -> Self:
        """Returns a copy in which the size, the form and the block have filled each setting that was left open."""
        is_improved = self.form == "improved"
        block = self.block or ("modern" if is_improved else "bert")
        token_turns = (TOKEN_TURNS if is_improved else 0) if self.token_turns is None else self.token_turns
        choices: dict[str, Any] = {
            **self.shape._asdict(),
            **BLOCKS[block],
            "block": block,
            "context_layers": math.ceil(self.shape.layers / 2) if block == "modern" else None,
            "token_turns": token_turns,
            "copying": token_turns > 0,
            "shared_embeddings": is_improved,
            "speakers": is_improved,
            "attention_dropout": 0.0 if is_improved else self.dropout,
        }
        return filled(self, **choices)


@dataclass(frozen=True)
class ObjectiveSettings:
    """The weights of Eq. 12. A weight of 0 switches an objective off.

    Args:
        nug: Next utterance generation.
        mur: Masked utterance regression.
        duor: Distributed utterance order ranking.
        contrast: Picking each context's reply out of others by their vectors, which `embed` and `suggest` then use.
            By default 0.3, and 0 in the paper's form.
        form: The paper's objectives, or the improved ones (MUR's target standardised within its pack, DORN's scores
            divided by the root of the width). By default the same as --model.form.
        mur_task: MUR, or Table 4's alternative, which picks the hidden turn out of those in its pack.
        duor_task: DUOR, or Table 4's alternative, which has a class for each permutation.
    """

    nug: float = 1.0
    mur: float = 1.0
    duor: float = 1.0
    contrast: float | None = None
    form: Form | None = None
    mur_task: Literal["regression", "retrieval"] = "regression"
    duor_task: Literal["ranking", "classification"] = "ranking"

    def __post_init__(self) -> None:
        if not (self.weights or self.contrast is None) or not all(
            0 < weight < math.inf for weight in self.weights.values()
        ):
            raise UserError(f"--objectives.{', .'.join(OBJECTIVE_NAMES)} must be 0 or more, and one of them above 0")

    def resolved(self, model_form: Form) -> Self:
        """Returns a copy in which the model's form has filled each setting that was left open."""
        form = self.form or model_form
        return filled(self, form=form, contrast=0.0 if "paper" in (form, model_form) else CONTRAST_WEIGHT)

    @property
    def weights(self) -> dict[str, float]:
        """Returns the weight of each objective that is on."""
        return {name: weight for name in OBJECTIVE_NAMES if (weight := getattr(self, name))}

    @property
    def heads(self) -> dict[str, str | None]:
        """Returns the config's `NAME_head` fields, which say what each objective beside NUG adds to the model.

        The value is None for an objective that is off, the name of an alternative task, or else the form.
        """
        heads: dict[str, str | None] = {}
        for name in OBJECTIVE_NAMES[1:]:
            task = getattr(self, f"{name}_task", None)
            variant = self.form if task == getattr(ObjectiveSettings, f"{name}_task", None) else task
            heads[f"{name}_head"] = variant if name in self.weights else None
        return heads
