"""DialogBERT for transformers, copied out of dbert 0.1.0. Each part is headed by its path there."""

import json
import logging
import math
import numpy as np
import os
import re
import tokenizers
import torch
import torch.nn.functional as F
import unicodedata
from collections.abc import Callable
from collections.abc import Iterable
from collections.abc import Iterator
from collections.abc import Mapping
from collections.abc import Sequence
from collections.abc import Sized
from dataclasses import asdict
from dataclasses import dataclass
from dataclasses import fields
from dataclasses import replace
from enum import IntFlag
from functools import cached_property
from functools import lru_cache
from functools import reduce
from itertools import chain
from itertools import groupby
from operator import mul
from operator import xor
from pathlib import Path
from torch import Tensor
from torch import nn
from torch.utils.checkpoint import checkpoint
from transformers import BatchFeature
from transformers import DynamicLayer
from transformers import EncoderDecoderCache
from transformers import GenerationConfig
from transformers import GenerationMixin
from transformers import PreTrainedConfig
from transformers import PreTrainedModel
from transformers import ProcessorMixin
from transformers import initialization as init
from transformers.modeling_outputs import Seq2SeqLMOutput
from transformers.modeling_outputs import SequenceClassifierOutput
from transformers.utils import ModelOutput
from typing import Any
from typing import ClassVar
from typing import Literal
from typing import NamedTuple
from typing import NoReturn
from typing import Self
from typing import TypeVar
from typing import cast


# dbert/corpus/findings.py

class BadRecord(Exception):
    """What is wrong with a record, for the reader that knows its line."""


def glimpse(value: Any) -> str:
    """Short, on one line, and with control characters escaped."""
    if isinstance(value, list):
        return "[" + ", ".join([*map(glimpse, value[:3]), *[f"... {len(value):,} in all"] * (len(value) > 3)]) + "]"
    text = value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
    text = text if len(text) <= 60 else text[:57] + "..."
    return json.dumps(text, ensure_ascii=False) if isinstance(value, str) else text


# dbert/corpus/schema/names.py

class Names:
    """Patterns in falling order of trust: a later one counts only if no key has an earlier one."""

    def __init__(self, *tiers: str) -> None:
        self._tiers = [re.compile("|".join(tier.split())) for tier in tiers]
        self._tier_of = lru_cache(4096)(self._find_tier)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._tier_of(key) is not None

    def occur_in(self, text: str) -> bool:
        """Anywhere, as a quick test of many words at once."""
        return bool(self._tiers[0].search(text.casefold()))

    def among(self, keys: Iterable[str]) -> list[str]:
        tiers = {key: tier for key in keys if (tier := self._tier_of(key)) is not None}
        return [key for key, tier in tiers.items() if tier == min(tiers.values())]

    def _find_tier(self, key: str) -> int | None:
        spellings = {plain(key), plain(key.rpartition(".")[2])}  # Answer.sentence1, as flattened records have it
        return next((tier for tier, pattern in enumerate(self._tiers) if any(map(pattern.fullmatch, spellings))), None)


def plain(key: str) -> str:
    """Dialogue_ID, dialogueId, 'Dialogue ID ' -> dialogueid"""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", key).casefold())
TEXT = Names(
    "(utterance|turn|message)?text utterance content message 内容 文本 消息 发言 话语 台词",
    "value msg body sentence utt parts speech",
    "line dialog(ue)? comment selftext",
)

NO_TEXT = Names(r"\w*(thinking|reasoning|tool|function|image|audio|video|file|document)\w*")  # parts of a message
_SYSTEM = "system sys 系统"
_NO_SPEAKER = "developer (tool|function)s?(calls?|response|result|output)? observation ipython 工具"
SYSTEM_ROLE = Names(_SYSTEM)
NO_SPEAKER_ROLE = Names(_NO_SPEAKER)
ASSISTANT_ROLE = Names("assistant gpt chatgpt bot model ai 助手")


# dbert/errors.py

class UserError(Exception):
    """Something that the user can put right. The message names the file, the place and the way out."""

    exit_status = 2


def require_positive(**flags: float | None) -> None:
    for name, value in flags.items():
        if value is not None and not 0 < value < math.inf:
            raise UserError(f"--{name} must be above 0, and is {value:g}")


# dbert/flags.py

T = TypeVar("T")


def filled(settings: T, **defaults: Any) -> T:
    """With these in the fields that were left open."""
    given: Any = settings
    return replace(given, **{name: value for name, value in defaults.items() if getattr(given, name) is None})


# dbert/packing/indices.py

def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 2, 5]"""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def positions_in(lengths: np.ndarray) -> np.ndarray:
    """[2, 3] -> [0, 1, 0, 1, 2]"""
    offsets = offsets_of(lengths)
    return np.arange(offsets[-1]) - np.repeat(offsets[:-1], lengths)


def mask_of(lengths: np.ndarray) -> np.ndarray:
    """[2, 1] -> [[True, True], [True, False]]"""
    return np.arange(lengths.max()) < lengths[:, None]


def ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """[5, 9], [2, 3] -> [5, 6, 9, 10, 11]"""
    return np.repeat(starts, lengths) + positions_in(lengths)


def lengths_of(sequences: Sequence[Sized]) -> np.ndarray:
    return np.fromiter(map(len, sequences), np.int64, len(sequences))


def starts_in_blocks(lengths: np.ndarray, blocks: np.ndarray, width: int) -> np.ndarray:
    """[2, 3, 1], [1, 0, 1], 4 -> [4, 0, 6]"""
    order = np.argsort(blocks, kind="stable")
    rows_before_block = offsets_of(np.bincount(blocks, lengths).astype(np.int64))[blocks[order]]
    starts = np.empty_like(lengths)
    starts[order] = blocks[order] * width + offsets_of(lengths[order])[:-1] - rows_before_block
    return starts


# dbert/packing/pack.py

SHORTEST_TURN = 3  # [CLS], a token, [SEP]


class Flag(IntFlag):
    REPLY = 1  # trained as a reply; without it, the turn is context only
    FIRST = 2  # no context reaches back past this turn
    REPEATED = 4  # a copy of a turn in the pack before, as context for the rest of its dialogue
    CUT = 8  # shortened to the limit, so its [SEP] does not mark the end of what was said


@dataclass(frozen=True)
class Pack:
    """Also any longer run of turns, before it is cut into packs or after they are joined."""

    tokens: np.ndarray  # [tokens]: the turns, end to end, each as [CLS] ... [SEP]
    turn_lengths: np.ndarray  # [turns]
    turn_flags: np.ndarray  # [turns]: a set of `Flag` each

    @classmethod
    def joined(cls, packs: Sequence["Pack"]) -> Self:
        return cls(*(np.concatenate([getattr(pack, field.name) for pack in packs]) for field in fields(cls)))

    def has(self, flag: Flag) -> np.ndarray:
        """[turns] bool"""
        return (self.turn_flags & int(flag)) != 0

    def turns(self) -> list[np.ndarray]:
        return np.split(self.tokens, np.cumsum(self.turn_lengths)[:-1])


# dbert/model/cache.py

def tokens_so_far(cache: EncoderDecoderCache, newest: Tensor, layers: int) -> Tensor:
    """[sequences, length]. They are kept as the keys of one more layer, so that they follow their beams."""
    kept: list[Any] = cache.self_attention_cache.layers
    kept.extend(DynamicLayer() for _ in range(len(kept), layers + 1))
    as_keys = newest[:, None, :, None]
    return kept[layers].update(as_keys, as_keys)[0][:, 0, :, 0]


@dataclass(frozen=True)
class KVCache:
    """One layer's part. Tensors are [sequences, length, hidden], which the cache holds as a single head."""

    cache: EncoderDecoderCache
    layer: int

    def reply_so_far(self, keys: Tensor, values: Tensor) -> tuple[Tensor, Tensor]:
        """Appends those of the newest tokens."""
        keys, values = self.cache.self_attention_cache.update(keys[:, None], values[:, None], self.layer)
        return keys[:, 0], values[:, 0]

    def context(self, compute: Callable[[], tuple[Tensor, ...]]) -> tuple[Tensor, Tensor]:
        kept = self.cache.cross_attention_cache
        if not kept.get_seq_length(self.layer):
            keys, values = compute()
            kept.update(keys[:, None], values[:, None], self.layer)
        layer: Any = kept.layers[self.layer]
        return layer.keys[:, 0], layer.values[:, 0]


# dbert/model/ngrams.py

_MULTIPLIERS = ((36313, 27191), (46337, 57191, 91121))  # for the latest token first. Stored models depend on them.


class NgramEmbedding(nn.Embedding):
    """N-grams that collide share a row."""

    def forward(self, tokens: Tensor, positions: Tensor) -> Tensor:  # type: ignore[override]
        """Along the last dimension, whose end `positions` describe. Before a reply's start, tokens count as 0."""
        length, padded = positions.shape[-1], F.pad(tokens, (2, 0))
        earlier = [padded.narrow(-1, -length - back, length) * (positions >= back) for back in range(3)]
        hashes = [reduce(xor, map(mul, earlier, multipliers)) for multipliers in _MULTIPLIERS]
        return super().forward(torch.stack(hashes) % self.num_embeddings).sum(0)


# dbert/model/dropout.py

_LEVELS = 1 << 16  # so a rate is met to within 0.00001


def has_own_masks(rows: Tensor) -> bool:
    """On a GPU, or compiled, torch's dropout is one fused kernel."""
    return rows.is_cpu and not torch.compiler.is_compiling()


def dropout(rows: Tensor, rate: float, add_to: Tensor | None = None) -> Tensor:
    if rate and has_own_masks(rows):
        mask = _scaled_mask(rows.numel(), rate).view(rows.shape).to(rows.dtype)
        return rows * mask if add_to is None else torch.addcmul(add_to, rows, mask)
    dropped = F.dropout(rows, rate)
    return dropped if add_to is None else add_to + dropped


def _scaled_mask(size: int, rate: float) -> Tensor:
    # Seeded from torch's generator, which `manual_seed` sets and activation checkpointing rewinds.
    bits = np.random.SFC64(int(torch.randint(1 << 62, ()))).random_raw(-(-size // 4))
    is_kept = bits.view(np.uint16)[:size] >= round(rate * _LEVELS)
    return torch.from_numpy(is_kept.view(np.uint8)).float().mul_(1 / (1 - rate))


# dbert/model/rotary.py

_BASE = 100  # the usual 10,000 suits thousands of positions, and a turn has dozens


@dataclass(frozen=True)
class Rotation:
    """Element i of a head turns with element i of its other half. Both tensors are [blocks, width, 1, head size]."""

    cosines: Tensor
    sines: Tensor

    @classmethod
    def at(cls, positions: Tensor, head_size: int, dtype: torch.dtype) -> Self:
        half = head_size // 2
        angles = positions[..., None, None] * _BASE ** -(torch.arange(half, device=positions.device) / half)
        cosines, sines = angles.cos().to(dtype), angles.sin().to(dtype)
        return cls(torch.cat([cosines, cosines], -1), torch.cat([-sines, sines], -1))

    def of(self, heads: Tensor) -> Tensor:
        """[blocks, width, heads, head size]"""
        return torch.addcmul(heads * self.cosines, heads.roll(heads.shape[-1] // 2, -1), self.sines)


# dbert/packing/shapes.py

Capacities = Mapping[str, int]  # by the name of the dimension

_LEAST_WIDTH = 32
_WIDTH_ALIGNMENT = 8  # GPU attention copies a mask whose rows are not aligned
_SIGNIFICANT_BITS = 6  # of a number of blocks, which rounding then raises by 3% at most


class DoesNotFit(Exception):
    """A batch exceeds a capacity."""


class Shapes:
    """For one batch. A dimension with no capacity is as large as it needs to be."""

    def __init__(self, capacities: Capacities | None = None) -> None:
        self._capacities, self.are_fixed = capacities or {}, capacities is not None
        self.needed: dict[str, int] = {}

    def size(self, name: str, needed: int | np.integer) -> int:
        self.needed[name] = int(needed)
        if (size := self._capacities.get(name, int(needed))) < needed:
            raise DoesNotFit(f"{name}: {needed} of {size}")
        return size

    def blocks(self, stack: str, needed: int) -> int:
        """With no capacity, one of a few sizes, since matrix and attention libraries set each new shape up afresh."""
        size = self.size(name := f"{stack}.blocks", needed)
        return size if name in self._capacities else aligned(size, 1 << max(0, size.bit_length() - _SIGNIFICANT_BITS))


def aligned(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


def block_width(longest: int) -> int:
    return max(_LEAST_WIDTH, aligned(longest, _WIDTH_ALIGNMENT))


# dbert/portable/bundled.py

def portable_code() -> str:
    return Path(__file__).read_text("utf-8")


# dbert/tokenizer/normalising.py

FIRST_IDEOGRAPH, LAST_IDEOGRAPH = 0x4E00, 0x9FFF
IDEOGRAPHS = f"{chr(FIRST_IDEOGRAPH)}-{chr(LAST_IDEOGRAPH)}"
SPACED_OUT = "[^ ](?: [^ ])+ ?"  # 花 了 3 1 万, as LCCC has it

_IDEOGRAPH = re.compile(f"[{IDEOGRAPHS}]")
# Each space of a turn that is spaced out from start to end. Left in, they would make two tokens of "31".
_CLOSE_UP = {"type": "Replace", "pattern": {"Regex": rf"\G(?:\A(?={SPACED_OUT}\z)|(?!\A))[^ ]\K "}, "content": ""}
_STAND_INS = {'"': "“”„‟", "'": "‘’‚‛`´", "...": "…", "-": "—–―‐‑‒"}
_PLAIN_CHARACTERS = re.compile(f"\\[[{''.join(_STAND_INS.values())}]+]")
_BERT_SPLIT = {"type": "BertPreTokenizer"}
_SYMBOL = r"[\p{S}\p{Cn}\x{FE0F}\x{20E3}]"  # also emoji newer than the library, and the marks that make emoji


def is_chinese(texts: Iterable[str]) -> bool:
    has_ideograph = [bool(_IDEOGRAPH.search(text)) for text in texts]
    return sum(has_ideograph) >= len(has_ideograph) / 10


def fitted(backend: tokenizers.Tokenizer) -> tokenizers.Tokenizer:
    definition = json.loads(backend.to_str())
    *rules, bert = _normalizers_in(definition)
    if bert.get("type") != "BertNormalizer":
        return backend

    def knows(text: str) -> bool:
        return "[UNK]" not in backend.encode(text, add_special_tokens=False).tokens

    if knows("a b c") and not any(map(knows, "ABC")):  # bert-base-chinese was trained on lower case
        bert["lowercase"] = True
    for stand_in, characters in _STAND_INS.items():
        if knows(stand_in) and (lost := "".join(character for character in characters if not knows(character))):
            rules.append({"type": "Replace", "pattern": {"Regex": f"[{lost}]"}, "content": stand_in})
    if _CLOSE_UP not in rules and is_chinese(definition["model"]["vocab"]):
        rules.insert(0, _CLOSE_UP)
    definition["normalizer"] = {"type": "Sequence", "normalizers": [*rules, bert]} if rules else bert
    if definition["pre_tokenizer"] == _BERT_SPLIT:
        steps = [_BERT_SPLIT, _symbol_rule(definition["model"]["vocab"])]
        definition["pre_tokenizer"] = {"type": "Sequence", "pretokenizers": steps}
    return tokenizers.Tokenizer.from_str(json.dumps(definition))


def without_symbol_rule(definition: dict[str, Any]) -> dict[str, Any]:
    match definition["pre_tokenizer"]:
        case {"pretokenizers": [first, {"pattern": {"Regex": str(pattern)}}]} if pattern.startswith(f"[{_SYMBOL}"):
            return definition | {"pre_tokenizer": first}
    return definition


def closes_up(definition: dict[str, Any]) -> bool:
    return _CLOSE_UP in _normalizers_in(definition)


def works_word_by_word(definition: dict[str, Any]) -> bool:
    """Whether the tokens of a text that is closed up are those of its words and ideographs, each taken alone."""
    *rules, bert = _normalizers_in(definition)
    return (
        bert.get("handle_chinese_chars") is True
        and without_symbol_rule(definition)["pre_tokenizer"] == _BERT_SPLIT
        and definition["model"]["type"] == "WordPiece"
        and _CLOSE_UP not in rules[1:]
        and all(
            rule == _CLOSE_UP or _PLAIN_CHARACTERS.fullmatch(rule.get("pattern", {}).get("Regex", "")) for rule in rules
        )
    )


def _symbol_rule(vocabulary: Iterable[str]) -> dict[str, Any]:
    """Parts a word from the symbols that no piece has, with which WordPiece would make one `[UNK]` of it all."""
    inside_words = {character for token in vocabulary for character in token[1:]}
    known = sorted(each for each in inside_words if unicodedata.category(each)[0] in "SM")
    pattern = f"[{_SYMBOL}&&[^ {''.join(map(re.escape, known))}]]+"
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated", "invert": False}


def _normalizers_in(definition: dict[str, Any]) -> list[dict[str, Any]]:
    normalizer = definition["normalizer"] or {}
    return normalizer.get("normalizers") or [normalizer]


# dbert/corpus/apply/content.py

def text_of(content: Any) -> str:
    """A string, or the parts of a message that are text."""
    if isinstance(content, str) or content is None:
        return content or ""
    if isinstance(content, list):
        is_marked_up = len({type(part) for part in content}) > 1  # ["See ", {"type": "bold", "text": "this"}]
        return ("" if is_marked_up else " ").join(text for part in content if (text := text_of(part)))
    if not isinstance(content, dict):
        raise BadRecord(f"a turn is {glimpse(content)}, which is not text")
    if content.get("type") in NO_TEXT:
        return ""
    keys = TEXT.among(key for key, value in content.items() if value is not None)
    return text_of(content[keys[0]]) if keys else ""


# dbert/corpus/roles.py

def are_speakers(roles: list[str], system_usually_speaks: bool = False) -> list[bool]:
    """False for each system prompt and tool turn of a dialogue."""
    system_speaks = system_answers(roles) or (system_usually_speaks and _has_room_for_system(roles))
    return [role not in NO_SPEAKER_ROLE and (system_speaks or role not in SYSTEM_ROLE) for role in roles]


def system_answers(roles: list[str]) -> bool:
    """As in MultiWOZ 2.2, where SYSTEM alternates with USER."""
    runs = [is_system for is_system, _ in groupby(role in SYSTEM_ROLE for role in roles)]
    return True in runs[1:] and _has_room_for_system(roles)


def _has_room_for_system(roles: list[str]) -> bool:
    others = {role.lower() for role in roles if role not in SYSTEM_ROLE}
    people = [role for role in others if role not in NO_SPEAKER_ROLE]
    return len(people) <= 1 and not any(role in ASSISTANT_ROLE for role in people)


# dbert/storage/migrations.py

Fields = dict[str, Any]

DATA_SET, ATTEMPT, CHECKPOINT, MODEL = "dbert data set", "dbert attempt", "dbert checkpoint", "dbert model"
UNKNOWN = "unknown"  # what an earlier version did not record
_BERTS_LAYERS = {"activation": "gelu", "qk_norm": False, "rotary": False, "ngram_rows": 0}


def current_version(kind: str) -> int:
    return len(_STEPS.get(kind, [])) + 1


def migrated(kind: str, version: int, fields: Fields, name: object) -> Fields:
    if version > current_version(kind):
        raise UserError(
            f"{name} has format version {version}, and this dbert reads up to {current_version(kind)}: upgrade dbert"
        )
    for step in _STEPS.get(kind, [])[version - 1 :]:
        fields = step(fields)
    return fields


def _data_set_1(manifest: Fields) -> Fields:
    """Every pack had room for two of the longest samples that the limits allow."""
    limits = manifest["limits"]
    room = max(512, 2 * (limits["context_turns"] + 1) * limits["max_turn_tokens"])
    return manifest | {"shards": [{**shard, "pack_tokens": room} for shard in manifest["shards"]]}


def _attempt_1(claim: Fields) -> Fields:
    return claim | {"settings": None, "process": None}


def _checkpoint_1(manifest: Fields) -> Fields:
    settings = {
        "model.context_layers": None,
        "model.token_turns": 0,
        "model.copying": False,
        "model.shared_embeddings": False,
        "model.attention_dropout": manifest["settings"]["model.dropout"],
        "objectives.mur_task": "regression",
        "objectives.duor_task": "ranking",
        "init": UNKNOWN if manifest.get("origin") else None,
    }
    return manifest | {
        "settings": settings | manifest["settings"],
        "command": {"recipe": UNKNOWN, "init": settings["init"], "epochs": None, "steps": None, "routine": {}},
        "validation": UNKNOWN,
    }


def _checkpoint_2(manifest: Fields) -> Fields:
    """AdamW trained BERT's layers, with no constant phase, and an epoch shuffled only the shards."""
    model, counts = manifest["model"], dict(manifest["optimizer"])
    settings = {
        "decay": 1.0,
        "shuffle_steps": 1,
        "optimizer.name": "adamw",
        "optimizer.ngram_rate": 0.0,
        "optimizer.ngram_decay": 0.0,
        "model.layers": model["num_hidden_layers"],
        "model.width": model["hidden_size"],
        "model.heads": model["num_attention_heads"],
        "model.block": "bert",
        **{f"model.{name}": value for name, value in _BERTS_LAYERS.items()},
    }
    counts["applied_steps"] = counts.pop("adam_steps")
    return manifest | {"settings": manifest["settings"] | settings, "optimizer": counts}


def _checkpoint_3(manifest: Fields) -> Fields:
    """A run had one corpus."""
    progress, fingerprint = manifest["progress"], manifest["settings"]["data"]
    drawn = {"packs": progress["packs"], "samples": progress["samples"]}
    return manifest | {
        "progress": progress | {"corpora": {fingerprint: drawn}},
        "corpora": [{"name": UNKNOWN, "url": None, "fingerprint": fingerprint, "share": 1.0}],
    }


def _model_1(config: Fields) -> Fields:
    """The decoder saw turn vectors alone, and had embeddings of its own. There was one rate of dropout."""
    absent = {"context_layers": None, "token_turns": 0, "copying": False, "tie_word_embeddings": False}
    return absent | config | {"attention_dropout": config["dropout"]}


def _model_2(config: Fields) -> Fields:
    return config | _BERTS_LAYERS


_STEPS: dict[str, list[Callable[[Fields], Fields]]] = {
    DATA_SET: [_data_set_1],
    ATTEMPT: [_attempt_1],
    CHECKPOINT: [_checkpoint_1, _checkpoint_2, _checkpoint_3],
    MODEL: [_model_1, _model_2],
}


# dbert/model/settings.py

Size = Literal["tiny", "small", "base", "large"]
Form = Literal["improved", "paper"]
Block = Literal["modern", "bert"]
Activation = Literal["relu2", "gelu"]

TOKEN_TURNS = 4  # of the improved form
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
    "modern": {"activation": "relu2", "qk_norm": True, "rotary": True, "ngram_rows": 32768},
    "bert": {"activation": "gelu", "qk_norm": False, "rotary": False, "ngram_rows": 0},
}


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
        block: The defaults of the next four flags. By default modern, and bert in the paper's form.
        activation: Squared ReLU, or BERT's GELU.
        qk_norm: Normalise each head's queries and keys.
        rotary: Rotary positions in self-attention, beside the learned ones.
        ngram_rows: The size of the decoder's hashed table of bigrams and trigrams; 0 for none.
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
    block: Block | None = None
    activation: Activation | None = None
    qk_norm: bool | None = None
    rotary: bool | None = None
    ngram_rows: int | None = None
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
        """Only once the shape is final, since --init may yet bring its own width."""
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
        """With the choice of the size, the form or the block for each setting that was left open."""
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
            "attention_dropout": 0.0 if is_improved else self.dropout,
        }
        return filled(self, **choices)


# dbert/packing/blocks.py

def choose_blocks(lengths: np.ndarray, width: int) -> np.ndarray:
    """Each sequence's block, by first-fit decreasing.

    It fills one block, and repeats that mix of lengths while they last, so its Python loops do not grow with the batch.
    """
    by_length, counts = np.argsort(lengths, kind="stable"), np.bincount(lengths)
    ends = offsets_of(counts)[1:].tolist()
    left = {length: count for length, count in reversed(list(enumerate(counts.tolist()))) if count}
    blocks, filled = np.empty_like(lengths), 0
    while left:
        mix = _longest_that_fit(left, width)
        repeats = min(left[length] // uses for length, uses in mix.items())
        for length, uses in mix.items():
            first = ends[length] - left[length]
            blocks[by_length[first : first + repeats * uses]] = filled + np.arange(repeats * uses) // uses
            left[length] -= repeats * uses
            if not left[length]:
                del left[length]
        filled += repeats
    return blocks


def _longest_that_fit(counts: dict[int, int], room: int) -> dict[int, int]:
    mix = {}
    for length, count in counts.items():
        if length <= room:
            mix[length] = min(count, room // length)
            room -= mix[length] * length
    return mix


# dbert/portable/saving.py

CODE_NAME = "modeling_dialogbert.py"


class SavedWithCode:
    auto_classes: ClassVar[dict[str, str]]  # what each `Auto` class of transformers loads

    def save_pretrained(self, save_directory: str | os.PathLike[str], *arguments: Any, **options: Any) -> Any:
        file = Path(save_directory, CODE_NAME)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(portable_code(), "utf-8")
        self.auto_map = {auto: f"{file.stem}.{own}" for auto, own in self.auto_classes.items()}
        return super().save_pretrained(save_directory, *arguments, **options)  # type: ignore[misc]


# dbert/tokenizer/lossless.py

BYTE_TOKENS = {f"<0x{byte:02X}>": byte for byte in (*range(0x80, 0xC0), *range(0xC2, 0xF5))}  # the rest of UTF-8

# Letters never merge with brackets, so no text becomes `[SEP]` or `<0x80>`. Stored tokenizers are known by this.
_WORD = rf" ?[{IDEOGRAPHS}]|[ '’]?[\p{{L}}\p{{M}}&&[^{IDEOGRAPHS}]]+| ?\p{{N}}+| ?[^ \p{{L}}\p{{M}}\p{{N}}]+| "


def is_lossless(definition: dict[str, Any]) -> bool:
    return (definition["pre_tokenizer"] or {}).get("pattern") == {"Regex": _WORD}


def bytes_of(token: str) -> bytes:
    return bytes([BYTE_TOKENS[token]]) if token in BYTE_TOKENS else token.encode()


# dbert/tokenizer/word_cache.py

_WORDS_REMEMBERED = 2**16
_MOST_IDEOGRAPH_TOKENS = 4  # a space and three bytes
_UNSEEN = -1


class WordCache(dict[str, list[int]]):
    def __init__(self, encode: Callable[[str], list[int]]) -> None:
        self._encode = encode
        # A row for each ideograph: at twice its code point, and one further if it follows a space.
        self._ideograph_counts = np.full(2 * (LAST_IDEOGRAPH + 1), _UNSEEN)
        self._ideograph_ids = np.zeros((len(self._ideograph_counts), _MOST_IDEOGRAPH_TOKENS), np.int32)

    def __missing__(self, word: str) -> list[int]:
        if len(self) >= _WORDS_REMEMBERED:
            self.clear()
        return self.setdefault(word, self._encode(word))

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids end to end, and how many each text has."""
        text, text_offsets = "".join(texts), offsets_of(lengths_of(texts))
        codes = np.frombuffer(text.encode("utf-32-le"), "<u4")
        is_space, is_ideograph = codes == ord(" "), (codes >= FIRST_IDEOGRAPH) & (codes <= LAST_IDEOGRAPH)
        is_boundary = np.zeros(len(codes) + 1, bool)
        is_boundary[1:-1] = is_space[1:] | is_ideograph[:-1] | (is_ideograph[1:] & ~is_space[:-1])
        is_boundary[text_offsets] = True
        boundaries = np.flatnonzero(is_boundary)
        starts, stops = boundaries[:-1], boundaries[1:]

        is_word = ~is_ideograph[stops - 1]
        spans = zip(starts[is_word].tolist(), stops[is_word].tolist(), strict=True)
        words = [self[text[start:stop]] for start, stop in spans]
        rows = self._filled((2 * codes[stops - 1] + is_space[starts])[~is_word])

        counts = np.empty(len(starts), np.int64)
        counts[is_word], counts[~is_word] = lengths_of(words), self._ideograph_counts[rows]
        is_of_word = np.repeat(is_word, counts)
        ids = np.empty(len(is_of_word), np.int64)
        ids[is_of_word] = list(chain.from_iterable(words))
        ids[~is_of_word] = self._ideograph_ids.take(ranges(rows * _MOST_IDEOGRAPH_TOKENS, counts[~is_word]))
        return ids, np.diff(offsets_of(counts)[boundaries.searchsorted(text_offsets)])

    def _filled(self, rows: np.ndarray) -> np.ndarray:
        for row in np.unique(rows[self._ideograph_counts[rows] == _UNSEEN]).tolist():
            ids = self._encode(" " * (row % 2) + chr(row // 2))
            self._ideograph_ids[row, : len(ids)], self._ideograph_counts[row] = ids, len(ids)
        return rows


# dbert/inference/contexts.py

Turn = str | Mapping[str, Any]
Turns = Sequence[Turn]

_MESSAGE = '{"role": "user", "content": "hello"}'


def is_one_context(contexts: Any) -> bool:
    """And not a list of them."""
    if isinstance(contexts, str):
        return True
    require_list(contexts)
    return len(contexts) > 0 and isinstance(contexts[0], str | Mapping)


def speech_in(context: Any) -> list[str]:
    """The turns that `prepare` would keep: none that is empty, and no system prompt or tool turn."""
    require_list(context)
    texts = list(map(text_in, context))
    if all(isinstance(turn, str) for turn in context):
        return list(filter(None, texts))
    roles = [str(turn.get("role", "")) if isinstance(turn, Mapping) else "" for turn in context]
    return [text for text, speaks in zip(texts, are_speakers(roles), strict=True) if text and speaks]


def text_in(turn: Any) -> str:
    if isinstance(turn, str):
        return turn.strip()
    if not isinstance(turn, Mapping) or not turn.keys() & {"content", "tool_calls"}:
        raise TypeError(f"a turn is a string, or a message such as {_MESSAGE}, and not {turn!r:.80}")
    try:
        return text_of(turn.get("content")).strip()
    except BadRecord:
        raise TypeError(f"a message's content is a string or a list of parts, and not so in {turn!r:.80}") from None


def reply_in(turn: Any) -> str:
    if not (text := text_in(turn)):
        raise ValueError("a reply is empty")
    return text


def require_list(turns: Any) -> None:
    """An array or a table's column will do. A dict would give its keys, and a set has no order."""
    if isinstance(turns, str | bytes | Mapping) or not (hasattr(turns, "__len__") and hasattr(turns, "__getitem__")):
        raise TypeError(f"a context is a list of strings, or of messages such as {_MESSAGE}, and not {turns!r:.80}")


# dbert/packing/batch.py

NO_TOKEN = -1


@dataclass(frozen=True)
class Tensors:
    """A tree of tensors that moves as one."""

    def to(self, device: torch.device) -> Self:
        return self.map(lambda tensor: tensor.to(device))

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """In the order of `leaves`."""
        changed = {
            name: change(value) if isinstance(value, Tensor) else value.map(change)
            for name, value in self._children().items()
        }
        return replace(self, **changed)

    def leaves(self) -> list[Tensor]:
        children = self._children().values()
        return [leaf for child in children for leaf in ([child] if isinstance(child, Tensor) else child.leaves())]

    def _children(self) -> "dict[str, Tensor | Tensors]":
        values = {field.name: getattr(self, field.name) for field in fields(self)}
        return {name: value for name, value in values.items() if isinstance(value, Tensor | Tensors)}


@dataclass(frozen=True)
class RowMap(Tensors):
    """A gather of rows, with its transpose, which lets the backward pass add up in a fixed order without atomics."""

    sources: Tensor  # [outputs] int64: the source row of each output row, or -1 for a row of zeros
    readers: Tensor  # [outputs that have a source, or more] int64: output rows, sorted by their source row
    reader_offsets: Tensor  # [source rows + 1] int64: row r is read by readers[reader_offsets[r]:reader_offsets[r + 1]]

    @classmethod
    def of(cls, sources: np.ndarray, source_rows: int, outputs: int | None = None) -> Self:
        filled = np.flatnonzero(sources >= 0)
        return cls(as_index(sources, outputs, -1), *_grouped(filled, sources[filled], source_rows, outputs))


@dataclass(frozen=True)
class RowSums(Tensors):
    """Each output row is a sum of source rows, or zero. With its transpose, as in a `RowMap`."""

    terms: Tensor  # [terms] int64: source rows, sorted by the output row that they add to
    term_offsets: Tensor  # [outputs + 1] int64
    readers: Tensor  # [terms] int64: output rows, sorted by the source row that they read
    reader_offsets: Tensor  # [source rows + 1] int64

    @classmethod
    def of(cls, outputs: np.ndarray, sources: np.ndarray, shape: tuple[int, int], terms: int | None = None) -> Self:
        """Row `sources[i]` adds to row `outputs[i]`. `shape` is (outputs, source rows)."""
        return cls(*_grouped(sources, outputs, shape[0], terms), *_grouped(outputs, sources, shape[1], terms))


@dataclass(frozen=True)
class Blocks(Tensors):
    """Sequences in blocks of equal width, with padding at the end of each, and the way there and back."""

    from_rows: RowMap  # [rows] -> [blocks * width]
    to_rows: RowMap  # [blocks * width] -> [rows]
    owners: Tensor  # [blocks, width] int64: the sequence that a row belongs to, or -1 on padding

    @classmethod
    def of(cls, lengths: np.ndarray, chosen: np.ndarray, shape: tuple[int, int], rows: int) -> Self:
        """`chosen` is each sequence's block."""
        slots = ranges(starts_in_blocks(lengths, chosen, shape[1]), lengths)
        sources, owners = np.full((2, shape[0] * shape[1]), -1)
        sources[slots], owners[slots] = np.arange(len(slots)), np.repeat(np.arange(len(lengths)), lengths)
        # Each map is the other's transpose, which spares the sorting that `RowMap.of` does.
        is_filled, one_reader_each = sources >= 0, np.minimum(np.arange(rows + 1), len(slots))
        from_rows = RowMap(as_index(sources), as_index(slots, rows), as_index(one_reader_each))
        to_rows = RowMap(as_index(slots, rows, -1), as_index(sources[is_filled], rows), as_index(offsets_of(is_filled)))
        return cls(from_rows, to_rows, as_index(owners).view(shape))

    @classmethod
    def one_each(cls, lengths: np.ndarray) -> Self:
        return cls.of(lengths, np.arange(len(lengths)), (len(lengths), int(lengths.max())), int(lengths.sum()))


@dataclass(frozen=True)
class Ragged(Tensors):
    """Sequences of unequal length whose rows lie end to end."""

    shared: Blocks  # nearly full, for the layers
    positions: Tensor  # [rows]: counted from the start of the row's sequence
    positions_from_end: Tensor  # [rows]
    one_each: Blocks | None = None  # for turns alone, whose vectors are sums over each

    @classmethod
    def of(
        cls, lengths: np.ndarray, shapes: Shapes | None = None, stack: str = "", chosen: np.ndarray | None = None
    ) -> Self:
        """`stack` names its dimensions. `chosen` is each sequence's block, if they are chosen already."""
        shapes = shapes or Shapes()
        rows = shapes.size(f"{stack}.rows", lengths.sum())
        width = block_width(shapes.size(f"{stack}.longest", lengths.max()))
        chosen = choose_blocks(lengths, width) if chosen is None else chosen
        shape = shapes.blocks(stack, int(chosen.max()) + 1), width
        return cls.in_blocks(lengths, Blocks.of(lengths, chosen, shape, rows))

    @classmethod
    def of_turns(cls, lengths: np.ndarray, shapes: Shapes | None = None) -> Self:
        shapes = shapes or Shapes()
        ragged = cls.of(lengths, shapes, "turns")
        shape = shapes.size("turns.count", len(lengths)), shapes.size("turns.longest", lengths.max())
        return replace(ragged, one_each=Blocks.of(lengths, np.arange(len(lengths)), shape, ragged.rows))

    @classmethod
    def in_blocks(cls, lengths: np.ndarray, blocks: Blocks) -> Self:
        rows, positions = len(blocks.to_rows.sources), positions_in(lengths)
        return cls(blocks, as_index(positions, rows), as_index(np.repeat(lengths, lengths) - 1 - positions, rows))

    @property
    def rows(self) -> int:
        return len(self.positions)

    @property
    def count(self) -> int:
        assert self.one_each
        return len(self.one_each.owners)


@dataclass(frozen=True)
class Memories(Tensors):
    """What each reply attends to: a row for each turn of its clean context, then one for each token of the latest.

    A token's row is its own state plus its turn's. Each memory is in the block of the same number as its reply.
    """

    turns: RowMap  # context rows -> those of the clean view
    sums: RowSums  # those, and after them the turn tokens if any are read -> [blocks * width]
    tokens: Tensor  # [blocks, width]: NO_TOKEN on a turn's row, and on padding
    owners: Tensor  # [blocks, width]: the reply, or -1 on padding


@dataclass(frozen=True)
class MaskedView(Tensors):
    """What MUR predicts: one hidden turn in each context of two turns or more."""

    rows: Tensor  # [masked contexts]: the context row that stands in for the hidden turn
    turns: Tensor  # [masked contexts]: the hidden turn, or -1 on padding
    turn_packs: Tensor  # [turns]: the pack that it comes from; -1 for the mask turn, and on padding
    pack_sums: RowSums  # turn vectors -> packs


@dataclass(frozen=True)
class ShuffledView(Tensors):
    """What DUOR predicts: the true order of each context of two turns or more.

    Padding makes contexts of its own, of zero states and zero scores. Both then rank the rows alike, at no loss.
    """

    rows: RowMap  # context rows -> those of this view
    offsets: Tensor  # [shuffled contexts + 1]: where each context starts among these rows
    gold_scores: Tensor  # [rows] float32: y of Eq. 10, the turn's true place divided by the context's length


def as_index(values: np.ndarray, size: int | None = None, padding: int = 0) -> Tensor:
    if size is None:
        return torch.from_numpy(np.ascontiguousarray(values, dtype=np.int64))
    index = np.full(size, padding, np.int64)
    index[: len(values)] = values
    return torch.from_numpy(index)


def _grouped(values: np.ndarray, groups: np.ndarray, count: int, size: int | None) -> tuple[Tensor, Tensor]:
    """The values, sorted by their group and then by themselves, and the offsets of the groups."""
    in_order = np.sort(groups.astype(np.int64) << 32 | values) & 0xFFFFFFFF  # several times faster than an argsort
    return as_index(in_order, size), as_index(offsets_of(np.bincount(groups, minlength=count)))


# dbert/model/config.py

_FORMS: dict[Form, dict[str, Any]] = {
    "improved": {"norm_first": True, "turn_pooling": "mean", "context_positions": "from_latest"},
    "paper": {"norm_first": False, "turn_pooling": "cls", "context_positions": "from_first"},
}
_PRESETS = ("size", "form", "block")  # settings that stand for several fields
_FIELD_OF = {
    "layers": "num_hidden_layers",
    "width": "hidden_size",
    "heads": "num_attention_heads",
    "shared_embeddings": "tie_word_embeddings",
}
_MOST_CLASSIFIED_TURNS = 8  # 46,233 classes


class DialogBertConfig(SavedWithCode, PreTrainedConfig):
    model_type = "dialogbert"
    auto_classes: ClassVar = {
        "AutoConfig": "DialogBertConfig",
        "AutoModel": "DialogBertModel",
        "AutoModelForSeq2SeqLM": "DialogBert",
        "AutoModelForSequenceClassification": "DialogBertForSequenceClassification",
    }
    keys_to_ignore_at_inference = ["encoder_last_hidden_state", "turn_vectors", "turn_mask"]  # noqa: RUF012

    format_version: int = current_version(MODEL)
    vocab_size: int = 30522
    max_turn_tokens: int = 30
    context_turns: int = 7
    num_hidden_layers: int = 6  # in each of the two encoders and the decoder
    context_layers: int | None = None  # in the context encoder, if it has another number
    hidden_size: int = 256
    num_attention_heads: int = 2
    intermediate_size: int = 1024
    norm_first: bool = True
    turn_pooling: str = "mean"
    context_positions: str = "from_latest"
    token_turns: int = TOKEN_TURNS
    copying: bool = True
    tie_word_embeddings: bool = True  # the decoder's to the utterance encoder's; transformers knows it by this name
    activation: str = "gelu"
    qk_norm: bool = False
    rotary: bool = False
    ngram_rows: int = 0
    mur_head: Form | Literal["retrieval"] | None = None  # the form of the objective that trained it, if one did
    duor_head: Form | Literal["classification"] | None = None
    dropout: float = 0.1
    attention_dropout: float = 0.0
    layer_norm_eps: float = 1e-12
    initializer_range: float = 0.02
    pad_token_id: int = 0
    decoder_start_token_id: int = 101
    eos_token_id: int = 102
    is_encoder_decoder: bool = True

    @classmethod
    def of(cls, settings: ModelSettings, **set_by_run: Any) -> Self:
        settings = settings.resolved()
        settings.check_heads()
        chosen = {name: value for name, value in asdict(settings).items() if value is not None}
        fields = {_FIELD_OF.get(name, name): value for name, value in chosen.items() if name not in _PRESETS}
        fields["intermediate_size"] = 4 * settings.shape.width
        return cls(**fields | _FORMS[settings.form] | set_by_run)

    @classmethod
    def from_dict(cls, config_dict: dict[str, Any], **options: Any) -> Any:
        """Every stored config comes this way."""
        fields = migrated(MODEL, config_dict.get("format_version", cls.format_version), config_dict, "this model")
        return super().from_dict(fields | {"format_version": cls.format_version}, **options)

    def __post_init__(self, **options: Any) -> None:
        if self.attention_dropout is None:  # as a stored config may have it
            self.attention_dropout = self.dropout
        if self.duor_head == "classification" and self.context_turns > _MOST_CLASSIFIED_TURNS:
            raise UserError(
                f"--objectives.duor_task classification has a class for each order of up to {_MOST_CLASSIFIED_TURNS} "
                f"turns, and the data has --context_turns {self.context_turns}; prepare it with fewer, or use ranking"
            )
        super().__post_init__(**options)

    @property
    def longest_reply(self) -> int:
        """In tokens, without `[CLS]` and `[SEP]`."""
        return self.max_turn_tokens - 2

    @property
    def form(self) -> Form:
        return "improved" if self.norm_first else "paper"

    @property
    def chosen_settings(self) -> dict[str, Any]:
        """The `ModelSettings` that the weights depend on, but for the shape."""
        layers = {name: getattr(self, name) for name in BLOCKS["bert"]}
        return {
            **layers,
            "block": "modern" if layers != BLOCKS["bert"] and self.context_layers else "bert",
            "form": self.form,
            "context_layers": self.context_layers,
            "token_turns": self.token_turns,
            "copying": self.copying,
            "shared_embeddings": self.tie_word_embeddings,
        }

    @property
    def shape(self) -> Shape:
        return Shape(self.num_hidden_layers, self.hidden_size, self.num_attention_heads)

    @property
    def head_size(self) -> int:
        return self.hidden_size // self.num_attention_heads

    @property
    def shape_in_words(self) -> str:
        if self.shape == SIZES[self.shape.nearest_size]:
            return self.shape.nearest_size
        return f"{self.num_hidden_layers} layers of width {self.hidden_size}"


# dbert/tokenizer/tokenizer.py

SPECIAL_TOKENS = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}

_SPACED_OUT = re.compile(SPACED_OUT)


class Tokenizer:
    """A BERT's tokenizer, or a lossless one with BERT's special tokens. Its whole state is one JSON document."""

    def __init__(self, definition: bytes) -> None:
        self.definition = definition
        self._backend = tokenizers.Tokenizer.from_buffer(definition)
        self._backend.no_padding()
        self._backend.no_truncation()
        self._backend.encode_special_tokens = True  # a "[SEP]" typed by a user stays text
        self.vocabulary: dict[str, int] = self._backend.get_vocab()
        self.vocab_size = max(self.vocabulary.values()) + 1
        special_ids = (self.vocabulary[token] for token in SPECIAL_TOKENS.values())
        self.pad_id, self.unk_id, self.cls_id, self.sep_id, self.mask_id = special_ids
        parts = json.loads(self._backend.to_str())
        self.is_lossless = is_lossless(parts)
        self._prefix = ""
        if self.is_lossless and parts["normalizer"]:  # it is for each text, and the library will be given words
            self._prefix, self._backend.normalizer = parts["normalizer"]["prepend"], None
        only_special = all(token["special"] for token in parts["added_tokens"])
        by_word = only_special and (self.is_lossless or works_word_by_word(parts))
        self._words = WordCache(self._encode_whole) if by_word else None
        self._closes_up = closes_up(parts)

    @classmethod
    def of_whole_words(cls, texts: Iterable[str]) -> Self:
        """A vocabulary of every word in a small corpus."""
        splitter = tokenizers.pre_tokenizers.BertPreTokenizer()
        words = sorted({word for text in set(texts) for word, _ in splitter.pre_tokenize_str(text.lower())})
        vocabulary = {token: index for index, token in enumerate([*SPECIAL_TOKENS.values(), *words])}
        return cls(tokenizers.BertWordPieceTokenizer(vocabulary).to_str().encode())

    def with_added_rules(self) -> Self:
        return type(self)(fitted(tokenizers.Tokenizer.from_buffer(self.definition)).to_str().encode())

    def without_symbol_rule(self) -> Self:
        """As dbert 0.1.0 stored it."""
        parts = without_symbol_rule(json.loads(self.definition))
        return type(self)(tokenizers.Tokenizer.from_str(json.dumps(parts)).to_str().encode())

    def encode(self, texts: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
        """The ids end to end, without `[CLS]` and `[SEP]`, and how many each text has."""
        if self._prefix:
            texts = [text and self._prefix + text for text in texts]
        if self._words is None:
            encoded = list(map(self._encode_whole, texts))
            return np.fromiter(chain.from_iterable(encoded), np.int64), lengths_of(encoded)
        if self._closes_up:
            texts = [text.replace(" ", "") if _SPACED_OUT.fullmatch(text) else text for text in texts]
        return self._words.encode(texts)

    def _encode_whole(self, text: str) -> list[int]:
        return self._backend.encode(text, add_special_tokens=False).ids

    def decode(self, ids: Iterable[int]) -> str:
        frame = (self.pad_id, self.cls_id, self.sep_id)
        ids = [token for token in ids if token not in frame]
        if not self.is_lossless:
            return self._backend.decode(ids, skip_special_tokens=False)
        # Where a turn was cut inside a character, the library would garble all that was spelt in bytes before it.
        spelt = b"".join(map(bytes_of, filter(None, map(self._backend.id_to_token, ids))))
        return spelt.decode(errors="ignore").removeprefix(self._prefix)

    def encodes_like(self, other: "Tokenizer") -> bool:
        """The symbol rule does not count: it only gives ids to words that would be `[UNK]`."""
        mine, theirs = (json.loads(each.without_symbol_rule().definition) for each in (self, other))
        return all(mine[part] == theirs[part] for part in ("normalizer", "pre_tokenizer", "model"))

    def for_transformers(self, max_turn_tokens: int | None = None) -> Any:
        from transformers import PreTrainedTokenizerFast

        backend = tokenizers.Tokenizer.from_buffer(self.definition)
        return PreTrainedTokenizerFast(
            tokenizer_object=backend, split_special_tokens=True, model_max_length=max_turn_tokens, **SPECIAL_TOKENS
        )


# dbert/model/vocabulary_loss.py

# A CPU's chunk is the least on which its products are at full speed; a GPU's is large enough to hide the launches.
_LOGITS_A_CHUNK = {"cpu": 16_000_000, "cuda": 250_000_000}
_CPU_COLUMNS_A_PRODUCT = 1024  # MKL's float32 product is a third slower on all of them at once
_CPU_COLUMNS_IN_CACHE = 256
_ALIGNMENT = 64  # of the vocabulary: tensor cores are slow on rows of logits that are not aligned


def summed_cross_entropy(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, copy_odds: Tensor) -> Tensor:
    """The float32 sum of -log(p + exp(copy_odds)); p is a target's softmax in `F.linear(states, weight, bias)`.

    A target of NO_TOKEN adds nothing.
    """
    return _SummedCrossEntropy.apply(*_aligned(*_as_autocast_would(states, weight, bias)), targets, copy_odds)


@torch.no_grad()
def cross_entropies(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, copy_odds: Tensor) -> Tensor:
    """The terms of that sum. With no gradient to keep, they take the vocabulary a few columns at a time."""
    states, weight, bias = _aligned(*_as_autocast_would(states, weight, bias))
    columns = _CPU_COLUMNS_IN_CACHE if weight.is_cpu else aligned(_LOGITS_A_CHUNK["cuda"] // len(states), _ALIGNMENT)
    wanted, log_sums = torch.zeros_like(copy_odds), []
    for start in range(0, len(weight), columns):
        logits = F.linear(states, weight[start : start + columns], bias[start : start + columns]).float()
        places = (targets - start).clamp(0, logits.shape[1] - 1)
        wanted = torch.where(targets >= start, logits.gather(1, places[:, None])[:, 0], wanted)
        peaks = logits.amax(1)
        log_sums.append(logits.sub_(peaks[:, None]).exp_().sum(1).log() + peaks)
    return -torch.logaddexp(wanted - torch.stack(log_sums).logsumexp(0), copy_odds)


def _as_autocast_would(*tensors: Tensor) -> list[Tensor]:
    """It leaves alone a product that is written to a buffer."""
    device = "cpu" if tensors[0].is_cpu else "cuda"
    return [
        tensor.to(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else tensor
        for tensor in tensors
    ]


def _aligned(states: Tensor, weight: Tensor, bias: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """In half precision, with more tokens, whose probability is 0."""
    if weight.dtype == torch.float32 or not (more := -len(weight) % _ALIGNMENT):
        return states, weight, bias
    return states, F.pad(weight, (0, 0, 0, more)), F.pad(bias, (0, more), value=-torch.inf)


def _chunks(states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor) -> Iterator[tuple[slice, Tensor, Tensor]]:
    """Some rows, their losses, and the gradient of their logits, which the next chunk overwrites."""
    rows = _LOGITS_A_CHUNK["cpu" if weight.is_cpu else "cuda"] // len(weight)
    columns = _CPU_COLUMNS_A_PRODUCT if weight.is_cpu and weight.dtype == torch.float32 else len(weight)
    buffer = states.new_empty(min(rows, len(states)), len(weight))
    for chunk in (slice(first, first + rows) for first in range(0, len(states), rows)):
        logits = buffer[: len(targets[chunk])]
        for start in range(0, len(weight), columns):
            part = slice(start, start + columns)
            torch.addmm(bias[part], states[chunk], weight[part].T, out=logits[:, part])
        yield chunk, _losses_leaving_gradient(logits, targets[chunk, None].clamp(min=0)), logits


def _losses_leaving_gradient(logits: Tensor, wanted: Tensor) -> Tensor:
    """The target's own probability is never used, since half precision may round it to 0 or to 1."""
    below_likeliest = logits.amax(-1, keepdim=True).float() - logits.gather(1, wanted)
    probabilities = torch.softmax(logits, -1, out=logits)
    by_likeliest = below_likeliest - probabilities.amax(-1, keepdim=True).float().log()
    others = probabilities.scatter_(1, wanted, 0).sum(-1, keepdim=True, dtype=torch.float32)
    probabilities.scatter_(1, wanted, -others.to(logits.dtype))
    return torch.where(others < 0.5, -(-others).log1p(), by_likeliest)[:, 0]


class _SummedCrossEntropy(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, states: Tensor, weight: Tensor, bias: Tensor, targets: Tensor, copy_odds: Tensor) -> Tensor:
        loss = states.new_zeros((), dtype=torch.float32)
        gradients = [torch.zeros_like(tensor, dtype=torch.float32) for tensor in (states, weight, bias, copy_odds)]
        states_grad, weight_grad, bias_grad, odds_grad = gradients
        for chunk, losses, logits_grad in _chunks(states, weight, bias, targets):
            counts = targets[chunk] != NO_TOKEN
            loss -= (counts * torch.logaddexp(-losses, copy_odds[chunk])).sum()
            odds_grad[chunk] = counts * -torch.sigmoid(copy_odds[chunk] + losses)
            # p's share of the sum scales each row of the logits' gradient. Its narrow partners are cheaper to scale.
            share = (counts * torch.sigmoid(-copy_odds[chunk] - losses)).to(states.dtype)
            states_grad[chunk] = share[:, None] * (logits_grad @ weight)
            bias_grad += share @ logits_grad
            if states.dtype == torch.float32:
                weight_grad.addmm_(logits_grad.T, share[:, None] * states[chunk])
            else:
                weight_grad += logits_grad.T @ (share[:, None] * states[chunk])
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    def backward(ctx: Any, loss_grad: Tensor) -> tuple[Tensor | None, ...]:
        *of_logits, of_odds = (gradient * loss_grad for gradient in ctx.saved_tensors)
        return *of_logits, None, of_odds


# dbert/ops/reference.py

def gather_rows(source: Tensor, rows: RowMap) -> Tensor:
    """Each output is the sum of one row or of none, which takes one pass over memory; masking takes two."""
    has_source = rows.sources >= 0
    filled = torch.nonzero_static(has_source, size=len(rows.readers)).squeeze(1)
    terms, offsets = rows.sources[filled].clamp(min=0), F.pad(has_source.cumsum(0), (1, 0))
    return _SumRows.apply(source, terms, offsets, rows.readers, rows.reader_offsets)


def sum_rows(source: Tensor, sums: RowSums) -> Tensor:
    return _SumRows.apply(source, sums.terms, sums.term_offsets, sums.readers, sums.reader_offsets)


class _SumRows(torch.autograd.Function):
    """torch's own backward pass is slower: it fills its result with zeros, and then scatters into it."""

    @staticmethod
    def forward(ctx: Any, source: Tensor, terms: Tensor, offsets: Tensor, *transpose: Tensor) -> Tensor:
        ctx.save_for_backward(*transpose)
        return _sum_rows(source, terms, offsets)

    @staticmethod
    def backward(ctx: Any, output_grad: Tensor) -> tuple[Tensor, None, None, None, None]:
        return _sum_rows(output_grad, *ctx.saved_tensors), None, None, None, None


def _sum_rows(table: Tensor, indices: Tensor, offsets: Tensor) -> Tensor:
    """Row r is the sum of table[indices[offsets[r]:offsets[r + 1]]], added in that order, in float32 or wider."""
    # embedding_bag has a slower path for a strided table. Its last bag holds the padding of the indices.
    return F.embedding_bag(indices, table.contiguous(), offsets, mode="sum")[:-1]


def dorn_loss(projected: Tensor, states: Tensor, gold_scores: Tensor, offsets: Tensor, scale: float) -> Tensor:
    lengths = offsets.diff()
    context = torch.repeat_interleave(lengths, output_size=len(states))

    def total(values: Tensor) -> Tensor:
        """[rows, ...] -> [contexts, ...]"""
        return values.new_zeros(len(lengths), *values.shape[1:]).index_add(0, context, values)

    def spread(values: Tensor) -> Tensor:
        """[contexts, ...] -> [rows, ...]"""
        return values.index_select(0, context)  # on CPU threads, the gradient of values[context] adds in no fixed order

    def log_softmax(scores: Tensor) -> Tensor:
        peak = scores.new_zeros(len(lengths)).scatter_reduce(0, context, scores.detach(), "amax", include_self=False)
        shifted = scores - spread(peak)
        return shifted - spread(total(shifted.exp())).log()

    mean_state = total(states.float()) / lengths[:, None]
    scores = scale * (projected.float() * spread(mean_state)).sum(-1)  # Eq. 8
    log_predicted, log_gold = log_softmax(scores), log_softmax(gold_scores.float())  # Eq. 9 and 10
    return total(log_predicted.exp() * (log_predicted - log_gold))  # Eq. 11


# dbert/inference/spelling.py

_UNSPACED_SCRIPTS = "\u2e80-\u30ff\u3400-\u9fff\uf900-\ufaff\uff00-\uffef\U00020000-\U000323af"
_ENDING = "(?:[stmd]|re|ve|ll|clock)"
_STRAY = re.compile(
    rf"""
    ^\#\#
    | (?<=[{_UNSPACED_SCRIPTS}])[ ] | [ ](?=[{_UNSPACED_SCRIPTS}])
    | (?<=\w)[ ](?=['’][ ]{_ENDING}\b) | (?<=\w[ ]['’])[ ](?={_ENDING}\b)  # it ' s
    | (?<=\d)[ ](?=:[ ]\d\d) | (?<=\d[ ]:)[ ](?=\d\d)  # 10 : 30
    | (?<=\d\.)[ ](?=\d) | (?<=\d,)[ ](?=\d\d\d\b) | (?<=[$£€])[ ](?=\d)  # $ 1, 000. 50
    | (?<=\w)[ ](?=-[ ]\w) | (?<=\w[ ]-)[ ](?=\w)  # e - mail
    | (?<=[(\[{{“‘„«‹])[ ] | [ ](?=[)\]}}”’»›]) | (?<=\d)[ ](?=%)  # ( 5 % )
    """,
    re.VERBOSE,
)
_IN_DOUBLE_QUOTES = re.compile(r'" ?([^"]*?) ?("|$)')  # a reply may end before its quotation does
_IN_SINGLE_QUOTES = re.compile(r"(?<!\w)' (.+?) ?('(?!\w))")


def spelt(ids: Iterable[int], tokenizer: Tokenizer) -> str:
    """BERT's tokenizer has split off all punctuation and each Chinese character, so its spacing is a guess."""
    text = tokenizer.decode(token for token in ids if token >= 0 and token not in (tokenizer.unk_id, tokenizer.mask_id))
    if tokenizer.is_lossless:
        return text
    text = _STRAY.sub("", " ".join(text.split()))
    text = _IN_SINGLE_QUOTES.sub(r"'\1\2", _IN_DOUBLE_QUOTES.sub(r'"\1\2', text))
    return unicodedata.normalize("NFC", text)  # it takes Hangul syllables apart, too


# dbert/tokenizer/framing.py

_LONGEST_TOKEN = 100  # characters; WordPiece gives up on a longer word


def frame_turns(texts: Sequence[str], tokenizer: Tokenizer, max_turn_tokens: int) -> Pack:
    """Tokenised, cut at the limit, and with no other flag than that."""
    room = max_turn_tokens - 2
    most_characters = max_turn_tokens * _LONGEST_TOKEN  # what lies beyond is not worth tokenising
    ids, counts = tokenizer.encode([text[:most_characters] for text in texts])
    kept = np.minimum(counts, room)
    lengths = np.maximum(kept + 2, SHORTEST_TURN)
    offsets = offsets_of(lengths)
    tokens = np.full(offsets[-1], tokenizer.unk_id)  # stays where a text is all characters that the tokenizer strips
    tokens[offsets[:-1]], tokens[offsets[1:] - 1] = tokenizer.cls_id, tokenizer.sep_id
    tokens[ranges(offsets[:-1] + 1, kept)] = ids[ranges(offsets_of(counts)[:-1], kept)]
    is_cut = (counts > room) | (lengths_of(texts) > most_characters)
    return Pack(tokens, lengths, is_cut * int(Flag.CUT))


# dbert/model/layout.py

class Gathered:
    """Rows are [rows, hidden], and a gather takes them to blocks."""

    def __init__(self, blocks: Blocks) -> None:
        self._blocks, self.owners = blocks, blocks.owners

    @property
    def mask(self) -> Tensor:
        return self.owners >= 0

    def pad(self, rows: Tensor) -> Tensor:
        """-> [blocks, width, hidden]"""
        return gather_rows(rows, self._blocks.from_rows).unflatten(0, self.owners.shape)

    def pad_indices(self, indices: Tensor) -> Tensor:
        """[rows] -> [blocks, width]. Padding gets the last row's."""
        return indices[self._blocks.from_rows.sources].view_as(self.owners)

    def unpad(self, blocks: Tensor) -> Tensor:
        return gather_rows(blocks.flatten(0, 1), self._blocks.to_rows)


class Packed:
    """The layers take nearly full blocks, which sequences share."""

    def __init__(self, ragged: Ragged) -> None:
        self._ragged, self.for_layers = ragged, Gathered(ragged.shared)
        self.positions, self.positions_from_end = ragged.positions, ragged.positions_from_end

    @property
    def one_each(self) -> Gathered:
        assert self._ragged.one_each
        return Gathered(self._ragged.one_each)

    def sum_of_each(self, values: Tensor) -> Tensor:
        """[rows] -> [sequences], where no row is padding."""
        return torch.segment_reduce(values, "sum", lengths=self.positions_from_end[self.positions == 0] + 1)


class Summed:
    """The decoder's memory in blocks. Rows are the states of turns and of tokens, each once, and a block's add them."""

    def __init__(self, memories: Memories) -> None:
        self._sums, self.owners = memories.sums, memories.owners

    def pad(self, rows: Tensor) -> Tensor:
        """-> [blocks, width, hidden]"""
        return sum_rows(rows, self._sums).unflatten(0, self.owners.shape)


@dataclass(frozen=True)
class Padded:
    """Rows are [sequences, longest, hidden] already."""

    mask: Tensor  # [sequences, longest] bool

    @property
    def for_layers(self) -> Self:
        return self

    @property
    def one_each(self) -> Self:
        return self

    @property
    def owners(self) -> Tensor:
        return self.mask.long() - 1

    @property
    def positions(self) -> Tensor:
        return (self.mask.cumsum(1) - 1).clamp(min=0)

    @property
    def positions_from_end(self) -> Tensor:
        return (self.mask.sum(1, keepdim=True) - 1 - self.positions).clamp(min=0)

    def pad(self, rows: Tensor) -> Tensor:
        return rows * self.mask[..., None]

    def pad_indices(self, indices: Tensor) -> Tensor:
        return indices

    def unpad(self, blocks: Tensor) -> Tensor:
        return blocks


Layout = Packed | Padded
Padding = Gathered | Padded


def mean_of_each(rows: Tensor, layout: Padding) -> Tensor:
    """-> [sequences, hidden]"""
    return layout.pad(rows).sum(1) / layout.mask.sum(1, keepdim=True).clamp(min=1)


def visibility(queries: Padding, keys: Padding | Summed) -> Tensor:
    """-> [blocks, 1, queries, keys]. A row sees its own sequence. Padding sees all, since to see nothing gives NaN."""
    owners = queries.owners[:, None, :, None]
    return (owners == keys.owners[:, None, None]) | (owners < 0)


# dbert/model/memory.py

@dataclass(frozen=True)
class Memory:
    states: Tensor
    layout: Summed | Padded  # a block for each block of replies; or if padded, for each of equally long runs of them
    tokens: Tensor | None = None  # [blocks, width]: the token of each row, or NO_TOKEN
    token_states: Tensor | None = None  # those that a `Summed` layout adds to `states`

    def in_blocks(self) -> Tensor:
        rows = self.states if self.token_states is None else torch.cat([self.states, self.token_states])
        return self.layout.pad(rows)

    def by_context(self, blocks: Tensor) -> Tensor:
        """[blocks, width, ...], with the blocks that attend to one context joined."""
        if isinstance(self.layout, Summed):
            return blocks
        return blocks.reshape(len(self.states), -1, *blocks.shape[2:])

    def visible_to(self, replies: Padding) -> Tensor:
        """-> [blocks, 1, queries or 1, keys]"""
        return visibility(replies, self.layout) if isinstance(self.layout, Summed) else self.layout.mask[:, None, None]

    def compacted(self) -> "Memory":
        """Without the padding between the turns of a padded batch."""
        assert isinstance(self.layout, Padded)
        mask = self.layout.mask
        rows = torch.arange(len(mask))[:, None], (~mask).argsort(dim=1, stable=True)[:, : int(mask.sum(1).max())]
        return Memory(self.states[rows], Padded(mask[rows]), None if self.tokens is None else self.tokens[rows])

    def of(self, replies: Tensor) -> "Memory":
        """Of some of the replies of a padded batch."""
        assert isinstance(self.layout, Padded)
        tokens = None if self.tokens is None else self.tokens[replies]
        return Memory(self.states[replies], Padded(self.layout.mask[replies]), tokens)


class MemoryProjection(nn.Linear):
    def forward(self, states: Tensor, token_states: Tensor | None = None) -> Tensor:
        """A token's row gets the bias from its turn's."""
        projected = super().forward(states)
        return projected if token_states is None else torch.cat([projected, F.linear(token_states, self.weight)])


# dbert/model/objectives.py

class MaskedUtteranceRegression(nn.Module):
    """Eq. 6 and 7, as a mean over the vector's elements."""

    def __init__(self, hidden_size: int, form: Form) -> None:
        super().__init__()
        self.standardizes = form == "improved"
        self.converter = nn.Linear(hidden_size, hidden_size)

    def forward(self, context_states: Tensor, turn_vectors: Tensor, view: MaskedView) -> Tensor:
        vectors = turn_vectors.detach().float()
        if self.standardizes:  # a raw target is easiest to predict when all turns get one vector
            deviations = vectors - _mean_of_its_pack(vectors, view)
            vectors = deviations / (_mean_of_its_pack(deviations.square(), view).sqrt() + 1e-5)
        predicted = self.converter(context_states.index_select(0, view.rows))
        errors = F.mse_loss(predicted.float(), vectors[view.turns], reduction="none").mean(-1)
        return (errors * (view.turns >= 0)).sum()


def _mean_of_its_pack(rows: Tensor, view: MaskedView) -> Tensor:
    """For each turn."""
    sizes = view.pack_sums.term_offsets.diff().clamp(min=1)
    return (sum_rows(rows, view.pack_sums) / sizes[:, None])[view.turn_packs]


class MaskedUtteranceRetrieval(nn.Module):
    """Mehri et al. (2019). The candidates are the context turns of the hidden turn's pack."""

    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden_size, hidden_size)

    def forward(self, context_states: Tensor, turn_vectors: Tensor, view: MaskedView) -> Tensor:
        queries = self.query(context_states.index_select(0, view.rows))
        scores = (queries * queries.shape[-1] ** -0.5 @ turn_vectors.T).float()
        scores = scores.masked_fill(view.turn_packs[view.turns, None] != view.turn_packs, -math.inf)
        return F.cross_entropy(scores, view.turns, ignore_index=-1, reduction="sum")


class DistributedOrderRanking(nn.Module):
    """DORN, Eq. 8-11. The pairwise sum of Eq. 8 is (W h_i) . mean_j(h_j), which is linear in the context's length."""

    def __init__(self, hidden_size: int, form: Form) -> None:
        super().__init__()
        self.scale = hidden_size**-0.5 if form == "improved" else 1.0
        self.projection = nn.Linear(hidden_size, hidden_size, bias=False)

    def forward(self, context_states: Tensor, view: ShuffledView) -> Tensor:
        states = gather_rows(context_states, view.rows)
        projected = self.projection(states)
        return dorn_loss(projected, states.to(projected.dtype), view.gold_scores, view.offsets, self.scale).sum()

    def scores(self, context_states: Tensor, layout: Padding) -> Tensor:
        """Eq. 8, as [contexts, longest]. A turn that was said later scores higher, and padding highest."""
        projected, mean = layout.pad(self.projection(context_states)), mean_of_each(context_states, layout)
        return (self.scale * (projected.float() * mean[:, None]).sum(-1)).masked_fill(~layout.mask, math.inf)


class UtteranceOrderClassification(nn.Module):
    """Sun et al. (2019): from the mean of a context's states, one class among all permutations of all lengths."""

    def __init__(self, hidden_size: int, context_turns: int) -> None:
        super().__init__()
        self.context_turns = context_turns
        self.classifier = nn.Linear(hidden_size, sum(math.factorial(turns + 1) for turns in range(context_turns)))

    def forward(self, context_states: Tensor, view: ShuffledView) -> Tensor:
        places = torch.arange(self.context_turns, device=context_states.device)
        lengths = view.offsets.diff()[:, None].clamp(max=self.context_turns)  # padding may be longer
        is_turn = places < lengths  # [contexts, context turns]
        rows = (view.offsets[:-1, None] + places) * is_turn
        states = gather_rows(context_states, view.rows)[rows]
        logits = self.classifier((states * is_turn[..., None]).sum(1) / lengths.clamp(min=1))

        # Shorter contexts' classes come first, and those of one length are in lexicographic order (the Lehmer code).
        gold, factorials = view.gold_scores[rows].masked_fill(~is_turn, math.inf), places.clamp(min=1).cumprod(0)
        smaller_later = (gold[:, :, None] > gold[:, None, :]).triu(1).sum(-1)
        rank = (smaller_later * factorials[(lengths - 1 - places).clamp(min=0)]).sum(1)
        losses = F.cross_entropy(logits.float(), (factorials * is_turn)[:, 1:].sum(1) + rank, reduction="none")
        return (losses * (is_turn & (gold > 0)).any(1)).sum()


def mur_head(config: DialogBertConfig) -> nn.Module | None:
    if config.mur_head == "retrieval":
        return MaskedUtteranceRetrieval(config.hidden_size)
    return MaskedUtteranceRegression(config.hidden_size, config.mur_head) if config.mur_head else None


def duor_head(config: DialogBertConfig) -> nn.Module | None:
    if config.duor_head == "classification":
        return UtteranceOrderClassification(config.hidden_size, config.context_turns)
    return DistributedOrderRanking(config.hidden_size, config.duor_head) if config.duor_head else None


# dbert/model/copying.py

_HEAD_START = 3.0  # of both bonuses, which Adam would take thousands of steps to raise so far
_LEAST_SHARE = 1e-30


@dataclass(frozen=True)
class Pointing:
    shares: Tensor  # [blocks, reply rows, memory rows] float32
    tokens: Tensor  # [blocks, 1, memory rows]

    def log_share(self, token: Tensor | int) -> Tensor:
        """-> [blocks, reply rows]. That of `NO_TOKEN` is the vocabulary's."""
        return (self.shares * (self.tokens == token)).sum(-1).clamp(min=_LEAST_SHARE).log()

    def added_to(self, logits: Tensor) -> Tensor:
        """The logits of the mixture. Only those of the memory's tokens change, which spares passes over the rest."""
        logits, tokens = logits.float(), self.tokens.clamp(min=0).expand_as(self.shares)
        shares = self.shares * (self.tokens != NO_TOKEN)
        copied = torch.zeros_like(logits).scatter_add_(-1, tokens, shares).gather(-1, tokens).clamp(min=_LEAST_SHARE)
        log_odds = copied.log() - self.log_share(NO_TOKEN)[..., None]
        rises = F.softplus(log_odds + logits.logsumexp(-1, keepdim=True) - logits.gather(-1, tokens))
        return logits.scatter_add(-1, tokens, rises * (shares / copied).detach())  # a token's rows share its one rise


class Pointer(nn.Module):
    def __init__(self, hidden_size: int) -> None:
        super().__init__()
        self.query = nn.Linear(hidden_size, hidden_size)
        self.bonuses = nn.Linear(hidden_size, 2)

    def forward(self, states: Tensor, inputs: Tensor, blocks: Padding, memory: Memory) -> Pointing:
        """`states` are in blocks.

        One bonus is for writing. The other is for a token that follows the input, so that a copy can go on.
        """
        assert memory.tokens is not None
        tokens = memory.tokens[:, None]
        states, inputs = memory.by_context(states), memory.by_context(blocks.pad_indices(inputs)[..., None])
        scores = (self.query(states) * states.shape[-1] ** -0.5 @ memory.in_blocks().mT).float()
        to_write, to_go_on = (self.bonuses(states).float() + _HEAD_START).chunk(2, dim=-1)
        follows_input = F.pad(tokens[..., :-1], (1, 0), value=NO_TOKEN) == inputs
        scores = scores + torch.where(tokens == NO_TOKEN, to_write, to_go_on * follows_input)
        visible = memory.visible_to(blocks)[:, 0]
        return Pointing(scores.masked_fill(~visible, torch.finfo(scores.dtype).min).softmax(-1), tokens)


# dbert/model/layers.py

@dataclass(frozen=True)
class AttentionInputs:
    """What each row of a stack's blocks attends to. The masks are [blocks, 1, queries, keys]."""

    own_rows: Tensor
    rotation: Rotation | None
    memory: Memory | None = None
    memory_rows: Tensor | None = None


def layer_norm(config: DialogBertConfig) -> nn.LayerNorm:
    return nn.LayerNorm(config.hidden_size, config.layer_norm_eps)


def squared_relu(rows: Tensor) -> Tensor:
    return F.relu(rows).square()


class Branch(nn.Module):
    """A residual branch: one projection enters it, and `transform` does the rest."""

    enter: Callable[[Tensor], Tensor]  # methods of each subclass
    transform: Callable[..., Tensor]

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.norm_first, self._dropout = config.norm_first, config.dropout
        self.norm = layer_norm(config)
        self.selective_checkpointing = False

    def forward(self, rows: Tensor, *inputs: Any) -> Tensor:
        entered = self._checkpointed(lambda rows: self.enter(self.norm(rows) if self.norm_first else rows), rows)
        rows = dropout(self._checkpointed(self.transform, entered, *inputs), self._dropout * self.training, add_to=rows)
        return rows if self.norm_first else self.norm(rows)

    @property
    def is_random(self) -> bool:
        """Whether `transform` is."""
        return False

    def _checkpointed(self, half: Callable[..., Tensor], *inputs: Any) -> Tensor:
        """Each half ends in a large matrix product. Recomputing stops at its input, so that is not done again."""
        if not self.selective_checkpointing:
            return half(*inputs)
        return checkpoint(half, *inputs, use_reentrant=False, preserve_rng_state=self.is_random)


class FeedForward(Branch):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.activation = F.gelu if config.activation == "gelu" else squared_relu
        self.widen = nn.Linear(config.hidden_size, config.intermediate_size)
        self.narrow = nn.Linear(config.intermediate_size, config.hidden_size)

    def enter(self, rows: Tensor) -> Tensor:
        return self.widen(rows)

    def transform(self, wide: Tensor) -> Tensor:
        return self.narrow(self.activation(wide))


class Attention(Branch):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.heads, self.head_size, self.qk_norm = config.num_attention_heads, config.head_size, config.qk_norm
        self._weights_dropout = config.attention_dropout
        self.output = nn.Linear(config.hidden_size, config.hidden_size)

    @property
    def is_random(self) -> bool:
        return self._weights_dropout > 0

    def for_matching(self, rows: Tensor, rotation: Rotation | None = None) -> Tensor:
        """Queries or keys. Normalised, their products cannot grow until attention sees one row alone."""
        heads = rows.unflatten(-1, (-1, self.head_size))
        if self.qk_norm:
            heads = F.layer_norm(heads, (self.head_size,))
        return (rotation.of(heads) if rotation else heads).flatten(-2)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor, visible: Tensor) -> Tensor:
        """On [blocks, width, hidden]."""
        queries, keys, values = (x.unflatten(-1, (self.heads, -1)).transpose(1, 2) for x in (queries, keys, values))
        rate = self._weights_dropout * self.training
        if rate and has_own_masks(queries):  # torch has no fused attention with dropout there either
            scores = torch.where(visible, queries @ keys.mT * queries.shape[-1] ** -0.5, torch.finfo(keys.dtype).min)
            attended = dropout(scores.softmax(-1), rate) @ values
        else:
            attended = F.scaled_dot_product_attention(queries, keys, values, visible, rate)
        return self.output(attended.transpose(1, 2).flatten(2))


class SelfAttention(Attention):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.query_key_value = nn.Linear(config.hidden_size, 3 * config.hidden_size)

    def enter(self, rows: Tensor) -> Tensor:
        return self.query_key_value(rows)

    def transform(self, projected: Tensor, inputs: AttentionInputs, kv_cache: KVCache | None) -> Tensor:
        queries, keys, values = projected.chunk(3, dim=-1)
        queries, keys = self.for_matching(queries, inputs.rotation), self.for_matching(keys, inputs.rotation)
        if kv_cache:
            keys, values = kv_cache.reply_so_far(keys, values)
        return self.attend(queries, keys, values, inputs.own_rows)


class CrossAttention(Attention):
    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.query = nn.Linear(config.hidden_size, config.hidden_size)
        self.key_value = MemoryProjection(config.hidden_size, 2 * config.hidden_size)

    def enter(self, rows: Tensor) -> Tensor:
        return self.query(rows)

    def transform(self, queries: Tensor, memory: Memory, visible: Tensor, kv_cache: KVCache | None) -> Tensor:
        def of_context() -> tuple[Tensor, ...]:
            # Parted before they are padded, so that their gradients are joined where they are small.
            keys, values = map(memory.layout.pad, self.key_value(memory.states, memory.token_states).chunk(2, dim=-1))
            return self.for_matching(keys), values

        keys, values = kv_cache.context(of_context) if kv_cache else of_context()
        return self.attend(memory.by_context(self.for_matching(queries)), keys, values, visible).view_as(queries)


class Layer(nn.Module):
    def __init__(self, config: DialogBertConfig, is_decoder: bool) -> None:
        super().__init__()
        self.self_attention = SelfAttention(config)
        self.cross_attention = CrossAttention(config) if is_decoder else None
        self.feed_forward = FeedForward(config)

    def forward(self, rows: Tensor, inputs: AttentionInputs, kv_cache: KVCache | None = None) -> Tensor:
        rows = self.self_attention(rows, inputs, kv_cache)
        if self.cross_attention:
            rows = self.cross_attention(rows, inputs.memory, inputs.memory_rows, kv_cache)
        return self.feed_forward(rows)


class Transformer(nn.Module):
    """Adds positions to its inputs, and runs the layers on them in blocks. It returns the blocks."""

    def __init__(self, config: DialogBertConfig, positions: int, layers: int, is_decoder: bool = False) -> None:
        super().__init__()
        self.gradient_checkpointing = False  # transformers sets it by this name
        self._dropout, self._rotated_size = config.dropout, config.head_size * config.rotary
        self.positions = nn.Embedding(positions, config.hidden_size)
        self.input_norm = layer_norm(config)
        self.layers = nn.ModuleList(Layer(config, is_decoder) for _ in range(layers))
        self.output_norm = layer_norm(config) if config.norm_first else nn.Identity()

    def forward(
        self,
        inputs: Tensor,
        positions: Tensor,
        layout: Layout,
        memory: Memory | None = None,
        cache: EncoderDecoderCache | None = None,
    ) -> Tensor:
        blocks, rate = layout.for_layers, self._dropout * self.training
        # Padding gets a position too: in fp16, LayerNorm's gradient is NaN on a row of zeros.
        positions = blocks.pad_indices(positions)
        rows = dropout(self.input_norm(blocks.pad(inputs) + self.positions(positions)), rate)
        rotation = Rotation.at(positions, self._rotated_size, rows.dtype) if self._rotated_size else None
        attended = AttentionInputs(visibility(blocks, blocks), rotation)
        if memory:
            cached = 0 if cache is None else cache.get_seq_length()
            up_to_itself = F.pad(attended.own_rows, (cached, 0), value=True).tril(cached)
            attended = AttentionInputs(up_to_itself, rotation, memory, memory.visible_to(blocks))
        for index, layer in enumerate(self.layers):
            if self.gradient_checkpointing and cache is None:
                rows = checkpoint(layer, rows, attended, use_reentrant=False)
            else:
                rows = layer(rows, attended, None if cache is None else KVCache(cache, index))
        return self.output_norm(rows)


# dbert/model/networks.py

class UtteranceEncoder(nn.Module):
    """Eq. 1 and 2."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.pooling = config.turn_pooling
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.transformer = Transformer(config, config.max_turn_tokens, config.num_hidden_layers)

    def forward(self, tokens: Tensor, layout: Layout) -> tuple[Tensor, Tensor]:
        """Each turn's vector, and each token's state."""
        states = layout.for_layers.unpad(self.transformer(self.tokens(tokens), layout.positions, layout))
        turns = layout.one_each
        return mean_of_each(states, turns) if self.pooling == "mean" else turns.pad(states)[:, 0], states


class ContextEncoder(nn.Module):
    """Eq. 3. Turn vectors come without positions, so that a shuffled context keeps no trace of its true order."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.counts_from_latest = config.context_positions == "from_latest"
        self.transformer = Transformer(config, config.context_turns, config.context_layers or config.num_hidden_layers)

    def forward(self, turn_vectors: Tensor, layout: Layout) -> Tensor:
        positions = layout.positions_from_end if self.counts_from_latest else layout.positions
        return layout.for_layers.unpad(self.transformer(turn_vectors, positions, layout))


class Decoder(nn.Module):
    """Eq. 4, with BERT's output head, which shares the token embeddings."""

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__()
        self.tokens = nn.Embedding(config.vocab_size, config.hidden_size)
        self.ngrams = NgramEmbedding(config.ngram_rows, config.hidden_size) if config.ngram_rows else None
        self.transformer = Transformer(config, config.max_turn_tokens, config.num_hidden_layers, is_decoder=True)
        self.head = nn.Sequential(nn.Linear(config.hidden_size, config.hidden_size), nn.GELU(), layer_norm(config))
        self.vocabulary_bias = nn.Parameter(torch.zeros(config.vocab_size))
        self.pointer = Pointer(config.hidden_size) if config.copying else None

    @torch.no_grad()
    def start_from_frequencies(self, token_counts: Tensor) -> None:
        self.vocabulary_bias.copy_(log_frequencies(token_counts))

    def forward(self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor) -> Tensor:
        """Eq. 5, summed over packed `targets`. ZeRO-3 gathers a module's weights for its `forward` alone."""
        states, copy_odds, log_written = self._predict(tokens, layout, memory, targets)
        return (
            summed_cross_entropy(states, self.tokens.weight, self.vocabulary_bias, targets, copy_odds)
            - log_written.sum()
        )

    def token_losses(self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor) -> Tensor:
        """The terms of that sum, for scoring."""
        states, copy_odds, log_written = self._predict(tokens, layout, memory, targets)
        return cross_entropies(states, self.tokens.weight, self.vocabulary_bias, targets, copy_odds) - log_written

    def next_logits(self, tokens: Tensor, memory: Memory, cache: EncoderDecoderCache | None = None) -> Tensor:
        """[replies, tokens] -> [replies, tokens, vocabulary]. The tokens follow those in the cache, and join them."""
        layout = Padded(torch.ones_like(tokens, dtype=torch.bool))
        positions = layout.positions if cache is None else layout.positions + cache.get_seq_length()
        states = self.transformer(self._embed(tokens, positions, cache), positions, layout, memory, cache)
        logits = F.linear(self.head(states), self.tokens.weight, self.vocabulary_bias)
        return self.pointer(states, tokens, layout, memory).added_to(logits) if self.pointer else logits

    def _embed(self, tokens: Tensor, positions: Tensor, cache: EncoderDecoderCache | None = None) -> Tensor:
        if not self.ngrams:
            return self.tokens(tokens)
        so_far = tokens if cache is None else tokens_so_far(cache, tokens, len(self.transformer.layers))
        return self.tokens(tokens) + self.ngrams(so_far, positions)

    def _predict(
        self, tokens: Tensor, layout: Layout, memory: Memory, targets: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """The head's states, log(copied(target) / written), and log(written); see `copying`."""
        inputs, blocks = self._embed(tokens, layout.positions), layout.for_layers
        states = self.transformer(inputs, layout.positions, layout, memory)
        # In blocks, since the padding of packed rows is zero, where LayerNorm's gradient is NaN in fp16.
        head_states = blocks.unpad(self.head(states))
        if not self.pointer:
            log_written = torch.zeros_like(targets, dtype=torch.float32)
            return head_states, log_written - torch.inf, log_written
        pointing = self.pointer(states, tokens, blocks, memory)
        wanted = memory.by_context(blocks.pad_indices(targets)[..., None])
        shares = torch.stack([pointing.log_share(token) for token in (wanted, NO_TOKEN)], dim=-1)
        log_copied, log_written = blocks.unpad(shares.view(*blocks.owners.shape, 2)).unbind(-1)
        return head_states, log_copied - log_written, log_written


def log_frequencies(token_counts: Tensor) -> Tensor:
    """For an output bias. Adam moves one by about a learning rate a step, so would need thousands to get there."""
    smoothed = token_counts + 0.1
    return (smoothed / smoothed.mean()).log()


# dbert/model/dialogbert_model.py

@dataclass
class Encoding(ModelOutput):
    last_hidden_state: Tensor | None = None  # [batch, turns, hidden]: each turn, seen in its context
    pooler_output: Tensor | None = None  # [batch, hidden]: their mean, a vector for the whole context
    turn_vectors: Tensor | None = None  # [batch, turns, hidden]: each turn by itself
    turn_mask: Tensor | None = None  # [batch, turns] bool: false on padding, where both kinds of vector are zero
    # For a decoder that attends to the latest turns' tokens:
    token_states: Tensor | None = None  # [batch, tokens, hidden]: each plus the state of its turn
    tokens: Tensor | None = None  # [batch, tokens]: -1 on padding

    @property
    def memory(self) -> Memory:
        states, mask = self["last_hidden_state"], self["turn_mask"]
        if self.tokens is None:
            return Memory(states, Padded(mask))
        return Memory(
            torch.cat([states, self["token_states"]], dim=1),
            Padded(torch.cat([mask, self.tokens != NO_TOKEN], dim=1)),
            F.pad(self.tokens, (mask.shape[1], 0), value=NO_TOKEN),
        )


class Encoders(PreTrainedModel):
    config_class = DialogBertConfig
    config: DialogBertConfig
    supports_gradient_checkpointing = True

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.utterance_encoder = UtteranceEncoder(config)
        self.context_encoder = ContextEncoder(config)

    def encode(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Encoding:
        """The vectors of each turn and each context.

        Args:
            input_ids: [batch, turns, tokens], oldest turn first. Each turn is `[CLS] ... [SEP]`, padded on the right.
            attention_mask: The same shape, 0 on padding; by default, on `[PAD]`. A turn of padding alone is no turn.
        """
        token_mask = self._token_mask(input_ids, attention_mask)
        is_turn = token_mask.any(-1)
        tokens = input_ids[is_turn]
        numbers = torch.arange(len(tokens), device=tokens.device)
        return self.encode_turns(tokens, Padded(token_mask[is_turn]), numbers, is_turn)

    def encode_distinct(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Encoding:
        """The same without the decoder's tokens, packed, and with a turn encoded once for all contexts that have it."""
        token_mask = self._token_mask(input_ids, attention_mask)
        is_turn = token_mask.any(-1)
        distinct, numbers = input_ids.masked_fill(~token_mask, NO_TOKEN)[is_turn].unique(dim=0, return_inverse=True)
        is_token = distinct != NO_TOKEN
        turns = Packed(Ragged.of_turns(is_token.sum(1).cpu().numpy()).to(input_ids.device))
        vectors, _ = self.utterance_encoder(distinct[is_token], turns)
        return self._in_context(vectors.index_select(0, numbers), is_turn)

    def encode_turns(self, tokens: Tensor, layout: Layout, numbers: Tensor, turn_mask: Tensor) -> Encoding:
        """`numbers` say which of the turns stands at each place where the [batch, turns] mask is true."""
        vectors, token_states = self.utterance_encoder(tokens, layout)
        encoding = self._in_context(vectors[numbers], turn_mask)
        if not self.config.token_turns:
            return encoding
        # Each context's latest turns, as counted among the turns of all contexts. A short one has fewer.
        counts = turn_mask.sum(1, keepdim=True)
        back = torch.arange(min(self.config.token_turns, turn_mask.shape[1]), device=numbers.device)
        latest = (counts.cumsum(0) - 1 - back).clamp(min=0)  # [batch, token turns]
        turns, read, states = layout.one_each, numbers[latest], encoding["last_hidden_state"][turn_mask]
        is_token = turns.mask[read] & (back < counts)[..., None]
        return Encoding(
            **encoding,
            token_states=(turns.pad(token_states)[read] + states[latest][:, :, None]).flatten(1, 2),
            tokens=turns.pad_indices(tokens)[read].masked_fill(~is_token, NO_TOKEN).flatten(1),
        )

    def get_input_embeddings(self) -> nn.Embedding:
        return self.utterance_encoder.tokens

    def resize_token_embeddings(self, *arguments: Any, **options: Any) -> NoReturn:
        raise NotImplementedError("DialogBERT's vocabulary is that of the data that it was pretrained on")

    def _init_weights(self, module: nn.Module) -> None:
        super()._init_weights(module)
        if isinstance(module, NgramEmbedding):
            init.zeros_(module.weight)

    def _in_context(self, vectors: Tensor, turn_mask: Tensor) -> Encoding:
        contexts = Padded(turn_mask)
        windows = vectors.new_zeros(*turn_mask.shape, vectors.shape[-1]).index_put((turn_mask,), vectors)
        states = contexts.pad(self.context_encoder(windows, contexts))
        return Encoding(states, mean_of_each(states, contexts), windows, turn_mask)

    def _token_mask(self, input_ids: Tensor, attention_mask: Tensor | None) -> Tensor:
        """Past the limits lies an index error in a table of positions, which on a GPU ends the process."""
        turns, tokens = self.config.context_turns, self.config.max_turn_tokens
        if input_ids.ndim != 3 or input_ids.shape[1] > turns or input_ids.shape[2] > tokens:
            raise ValueError(
                f"this model takes input_ids of [batch, up to {turns} turns, up to {tokens} tokens], as its processor "
                f"makes them, and was given {list(input_ids.shape)}"
            )
        return input_ids != self.config.pad_token_id if attention_mask is None else attention_mask.bool()


class DialogBertModel(Encoders):
    """What `AutoModel` loads: DialogBERT without its decoder."""

    _keys_to_ignore_on_load_unexpected = [r"^(decoder|mur|duor|classifier)\."]  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.post_init()

    def forward(self, input_ids: Tensor, attention_mask: Tensor | None = None, return_dict: bool = True) -> Any:
        encoding = replace(self.encode(input_ids, attention_mask), token_states=None, tokens=None)
        return encoding if return_dict else encoding.to_tuple()


# dbert/model/classifier.py

class DialogBertForSequenceClassification(Encoders):
    """The head sees the latest turn by itself, the same in its context, and the mean of all turns."""

    _keys_to_ignore_on_load_unexpected = [r"^(decoder|mur|duor)\."]  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.classifier = nn.Linear(3 * config.hidden_size, cast(int, config.num_labels))
        self.post_init()

    def forward(
        self,
        input_ids: Tensor,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        return_dict: bool = True,
    ) -> Any:
        """[batch, labels] logits and, given `labels`, the loss of `config.problem_type`."""
        features = self.features(input_ids, attention_mask)
        logits = self.classifier(F.dropout(features, self.config.dropout, self.training))
        loss = None if labels is None else self.loss_function(labels=labels, pooled_logits=logits, config=self.config)
        output = SequenceClassifierOutput(loss=loss, logits=logits)
        return output if return_dict else output.to_tuple()

    def features(self, input_ids: Tensor, attention_mask: Tensor | None = None) -> Tensor:
        encoding = self.encode_distinct(input_ids, attention_mask)
        latest = torch.arange(len(input_ids)), encoding["turn_mask"].cumsum(1).argmax(1)
        parts = encoding["turn_vectors"][latest], encoding["last_hidden_state"][latest], encoding["pooler_output"]
        return torch.cat(parts, dim=-1)

    def set_limits(self, max_turn_tokens: int, context_turns: int) -> None:
        """Each new position starts as a copy of the last. The processor needs the same limits."""
        self.config.max_turn_tokens, self.config.context_turns = max_turn_tokens, context_turns
        _resize(self.utterance_encoder.transformer.positions, max_turn_tokens)
        _resize(self.context_encoder.transformer.positions, context_turns)


def _resize(table: nn.Embedding, rows: int) -> None:
    kept = torch.arange(rows).clamp(max=table.num_embeddings - 1)
    table.weight, table.num_embeddings = nn.Parameter(table.weight.detach()[kept]), rows


# dbert/model/dialogbert.py

IGNORED_LABEL = -100


def shifted(labels: Tensor, start_token: int) -> Tensor:
    """The decoder's inputs for these labels."""
    return F.pad(labels[:, :-1].clamp(min=0), (1, 0), value=start_token)


class DialogBert(Encoders, GenerationMixin):
    """DialogBERT (Gu, Yoo and Ha, AAAI 2021): an utterance encoder, a context encoder and a decoder."""

    accepts_loss_kwargs = True  # `Trainer` then gives `num_items_in_batch`
    _tied_weights_keys = {"decoder.tokens.weight": "utterance_encoder.tokens.weight"}  # noqa: RUF012

    def __init__(self, config: DialogBertConfig) -> None:
        super().__init__(config)
        self.decoder = Decoder(config)
        self.mur, self.duor = mur_head(config), duor_head(config)
        self.post_init()

    @property
    def dorn(self) -> DistributedOrderRanking | None:
        """The one head that can put turns in order."""
        return self.duor if isinstance(self.duor, DistributedOrderRanking) else None

    def forward(
        self,
        input_ids: Tensor | None = None,
        attention_mask: Tensor | None = None,
        labels: Tensor | None = None,
        decoder_input_ids: Tensor | None = None,
        encoder_outputs: Encoding | None = None,
        cache: EncoderDecoderCache | None = None,
        past_key_values: EncoderDecoderCache | None = None,
        num_items_in_batch: Tensor | None = None,
        return_dict: bool | None = True,
        **for_other_models: Any,
    ) -> Any:
        """The logits of a reply to each context and, given `labels`, their loss per token.

        Args:
            input_ids, attention_mask: The contexts, as `encode` takes them. Or give its result as `encoder_outputs`.
            labels: [batch, reply tokens]: the reply without its `[CLS]`, padded on the right with -100.
            decoder_input_ids: The reply so far, from its `[CLS]` on; with a cache, the part that is not in it yet.
            cache: It is updated in place. Earlier versions of transformers pass it as `past_key_values`.
            num_items_in_batch: The tokens of all batches whose gradients are added up; by default, of this one.
        """
        if decoder_input_ids is None:
            if labels is None:
                raise ValueError("give labels or decoder_input_ids; for the vectors of contexts alone, use AutoModel")
            decoder_input_ids = shifted(labels, self.config.decoder_start_token_id)
        cache = past_key_values if cache is None else cache
        self._check_reply_length(decoder_input_ids.shape[1] + (0 if cache is None else cache.get_seq_length()))
        encoding = self._encoded(input_ids, attention_mask, encoder_outputs)
        logits = self.decoder.next_logits(decoder_input_ids, encoding.memory, cache)
        loss = None
        if labels is not None:
            summed = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="sum")
            loss = summed / ((labels != IGNORED_LABEL).sum() if num_items_in_batch is None else num_items_in_batch)
        output = Seq2SeqLMOutput(loss=loss, logits=logits, encoder_last_hidden_state=encoding.last_hidden_state)
        return output.to_tuple() if return_dict is False else output

    def generate(self, inputs: Tensor | None = None, *arguments: Any, **options: Any) -> Any:
        """That of transformers, which would refuse a mask of three dimensions, so the contexts are encoded here."""
        input_ids, mask = options.pop("input_ids", inputs), options.pop("attention_mask", None)
        with torch.no_grad():
            encoding = self._encoded(input_ids, mask, options.pop("encoder_outputs", None))
        # A copy, since beam search expands it in place.
        return super().generate(None, *arguments, encoder_outputs=Encoding(**encoding), **options)

    def _prepare_generated_length(  # type: ignore[override]
        self, generation_config: GenerationConfig, has_default_max_length: bool, **others: Any
    ) -> GenerationConfig:
        """A reply may grow as long as a turn in training, and no longer, whatever is asked for."""
        longest = 1 + self.config.longest_reply
        if has_default_max_length and generation_config.max_new_tokens is None:
            generation_config.max_new_tokens = longest
        generation_config = super()._prepare_generated_length(generation_config, has_default_max_length, **others)  # type: ignore[misc]
        generation_config.max_length = min(generation_config.max_length, longest)
        return generation_config

    def _encoded(self, input_ids: Tensor | None, attention_mask: Tensor | None, encoding: Encoding | None) -> Encoding:
        if encoding is not None:
            return encoding
        if input_ids is None:
            raise ValueError("give input_ids or encoder_outputs")
        return self.encode(input_ids, attention_mask)

    def _check_reply_length(self, tokens: int) -> None:
        if tokens > self.config.max_turn_tokens:
            raise ValueError(f"this model takes replies of up to {self.config.max_turn_tokens} tokens, not {tokens}")


# dbert/inference/processor.py

logger = logging.getLogger(__name__)


class DialogBertProcessor(SavedWithCode, ProcessorMixin):
    """Frames, cuts and drops turns as `dbert prepare` does."""

    auto_classes: ClassVar = {"AutoProcessor": "DialogBertProcessor"}
    warns_of_next_cut = True

    def __init__(self, tokenizer: Any, max_turn_tokens: int = 30, context_turns: int = 7) -> None:
        self.max_turn_tokens, self.context_turns = max_turn_tokens, context_turns
        super().__init__(tokenizer)

    @classmethod
    def of(cls, tokenizer: Tokenizer, config: DialogBertConfig) -> Self:
        return cls(tokenizer.for_transformers(config.max_turn_tokens), config.max_turn_tokens, config.context_turns)

    def __call__(
        self,
        contexts: Sequence[Turns] | Turns,
        replies: Turns | Turn | None = None,
        return_tensors: str = "pt",
        padding: bool | str = True,
        truncation: bool = True,
    ) -> BatchFeature:
        """`input_ids` and `attention_mask`, as [contexts, turns, tokens]; and `labels`, given a reply to each context.

        Args:
            contexts: Each is a list of strings or chat messages, oldest first. One such list is a batch of one.
            padding, truncation: For the habit of tokenizers. Both are always on.
        """
        if padding not in (True, "longest") or truncation is not True:
            raise ValueError("the processor always pads to the longest turn, and cuts turns to the model's limit")
        seen = [self.seen_turns(context) for context in ([contexts] if is_one_context(contexts) else contexts)]
        if not seen:
            raise ValueError("there are no contexts")
        turns = self.frame([turn for context in seen for turn in context])
        is_turn = mask_of(lengths_of(seen))
        mask = np.zeros((*is_turn.shape, turns.turn_lengths.max()), dtype=bool)
        mask[is_turn] = mask_of(turns.turn_lengths)
        input_ids = np.full(mask.shape, self.stored_tokenizer.pad_id)
        input_ids[mask] = turns.tokens
        arrays = {"input_ids": input_ids, "attention_mask": mask.astype(np.int64)}
        if replies is not None:
            arrays["labels"] = self.labels([replies] if isinstance(replies, str | Mapping) else replies)
            if len(arrays["labels"]) != len(seen):
                raise ValueError(f"there are {len(seen)} contexts and {len(arrays['labels'])} replies")
        return BatchFeature(arrays, tensor_type=return_tensors)

    def collate(self, samples: Sequence[Turns]) -> BatchFeature:
        """A `data_collator` for `Trainer`. A sample is a list of turns, of which the last is the reply."""
        if any(isinstance(sample, Mapping | str) for sample in samples):
            raise TypeError("a sample is a list of turns; of a table, give the column that has those")
        inputs = self([sample[:-1] for sample in samples], [sample[-1] for sample in samples])
        # Label smoothing hides the labels from the model.
        inputs["decoder_input_ids"] = shifted(inputs["labels"], self.stored_tokenizer.cls_id)
        return inputs

    def collate_labelled(self, samples: Sequence[tuple[Turns, Any]]) -> BatchFeature:
        """A classifier's `data_collator`. A sample is a pair of a context and its label's number."""
        if any(
            isinstance(sample, Mapping | str) or len(sample) != 2 or isinstance(sample[1], str) for sample in samples
        ):
            raise TypeError("a sample is a pair: a list of turns, and the number of its label")
        inputs = self([[context] if isinstance(context, str) else context for context, _ in samples])
        inputs["labels"] = torch.tensor([label for _, label in samples])
        return inputs

    def decode(self, ids: Any, **for_tokenizers: Any) -> Any:
        """The text of a reply, or of each in a batch, with no special token and no `##`."""
        ids = ids.tolist() if isinstance(ids, Tensor | np.ndarray) else list(ids)
        return self.batch_decode(ids) if ids and isinstance(ids[0], Iterable) else spelt(ids, self.stored_tokenizer)

    def batch_decode(self, sequences: Any, **for_tokenizers: Any) -> list[str]:
        return [self.decode(ids) for ids in sequences]

    @cached_property
    def stored_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer.backend_tokenizer.to_str().encode())

    def seen_turns(self, context: Any) -> list[str]:
        """The text of the latest that are speech."""
        if not (turns := speech_in(context)):
            raise ValueError("a context needs a turn that is not empty, and is no system prompt or tool turn")
        return turns[-self.context_turns :]

    def frame(self, turns: Sequence[str]) -> Pack:
        framed = frame_turns(turns, self.stored_tokenizer, self.max_turn_tokens)
        if self.warns_of_next_cut and (are_cut := framed.has(Flag.CUT)).any():
            self.warns_of_next_cut = False
            self.warn_if_cut(turns[int(are_cut.argmax())])
        return framed

    def warn_if_cut(self, turn: str) -> None:
        if frame_turns([turn], self.stored_tokenizer, self.max_turn_tokens).has(Flag.CUT)[0]:
            message = "turns are cut to the %d tokens that this model reads, such as %s"
            logger.warning(message, self.max_turn_tokens - 2, glimpse(turn))

    def labels(self, replies: Turns) -> np.ndarray:
        """Without `[CLS]`; and without `[SEP]` where a reply was cut, since its speaker did not stop there."""
        turns = self.frame(list(map(reply_in, replies)))
        is_token = mask_of(turns.turn_lengths)
        labels = np.full(is_token.shape, IGNORED_LABEL)
        labels[is_token] = turns.tokens
        labels[turns.has(Flag.CUT), turns.turn_lengths[turns.has(Flag.CUT)] - 1] = IGNORED_LABEL
        return labels[:, 1:].copy()
