"""Turns lists of turns into the padded tensors that the model takes, and its tokens back into text."""

import logging
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import Tensor
from transformers import BatchFeature, ProcessorMixin

from dbert.errors import BadArgument, excerpt
from dbert.inference.contexts import AnyContext, Turn, Turns, is_one_context, reply_text, role_of, speech_in
from dbert.messages.speech import (
    UNNAMED_SPEAKERS,
    Speech,
    key_for_model,
    role_numbers,
    speaker_key,
    with_unnamed_filled,
)
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import IGNORED_LABEL, shift_right
from dbert.packing.indices import lengths_of, mask_of
from dbert.packing.pack import Flag, Pack
from dbert.packing.speakers import SPEAKER_FEATURES, speaker_features, speaker_id
from dbert.portable.saving import SavedWithCode
from dbert.tokenizer.detokenizing import detokenize
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer

logger = logging.getLogger(__name__)


class DialogBertProcessor(SavedWithCode, ProcessorMixin):
    """Frames, cuts and drops turns as `dbert prepare` does."""

    auto_classes: ClassVar = {"AutoProcessor": "DialogBertProcessor"}
    warns_of_next_cut = True

    def __init__(
        self, tokenizer: Any, max_turn_tokens: int = 30, context_turns: int = 7, roles: list[str] | None = None
    ) -> None:
        """`roles` are those that the model knows, or None if it does not see speakers at all."""
        self.max_turn_tokens, self.context_turns, self.roles = max_turn_tokens, context_turns, roles
        super().__init__(tokenizer)

    @classmethod
    def of(cls, tokenizer: Tokenizer, config: DialogBertConfig) -> Self:
        return cls(tokenizer.for_transformers(config.max_turn_tokens), **cls.settings_of(config))

    @staticmethod
    def settings_of(config: Any) -> dict[str, Any]:
        roles = config.role_names if config.speakers else None
        return {"max_turn_tokens": config.max_turn_tokens, "context_turns": config.context_turns, "roles": roles}

    def __call__(
        self,
        contexts: Sequence[AnyContext] | Turns,
        replies: Turns | Turn | None = None,
        return_tensors: str = "pt",
        padding: bool | str = True,
        truncation: bool = True,
        reply_role: str | None = None,
    ) -> BatchFeature:
        """Returns `input_ids` and `attention_mask` as [contexts, turns, tokens], and `labels` if replies are given.

        A model that sees speakers also gets `speaker_ids`.

        Args:
            contexts: Each is a list of strings or chat messages, oldest first. One such list is a batch of one.
            padding, truncation: Accepted because callers of tokenizers give them. Both are always on.
            reply_role: Who replies, unless a reply is a message with a role. By default, whoever the last speaker
                was answering.
        """
        if padding not in (True, "longest") or truncation is not True:
            raise ValueError("the processor always pads to the longest turn, and cuts turns to the model's limit")
        seen = [self.seen(context, reply_role) for context in ([contexts] if is_one_context(contexts) else contexts)]
        if not seen:
            raise ValueError("there are no contexts")
        turns = self.frame([text for context in seen for text in context.texts])
        is_turn = mask_of(lengths_of([context.texts for context in seen]))
        mask = np.zeros((*is_turn.shape, turns.turn_lengths.max()), dtype=bool)
        mask[is_turn] = mask_of(turns.turn_lengths)
        input_ids = np.full(mask.shape, self.stored_tokenizer.pad_id)
        input_ids[mask] = turns.tokens
        arrays = {"input_ids": input_ids, "attention_mask": mask.astype(np.int64)}
        if replies is not None:
            arrays["labels"] = self.labels(
                replies := [replies] if isinstance(replies, str | Mapping) else list(replies)
            )
            if len(arrays["labels"]) != len(seen):
                raise ValueError(f"there are {len(seen)} contexts and {len(arrays['labels'])} replies")
            seen = [
                replace(each, replier=role_of(reply) or each.replier) for each, reply in zip(seen, replies, strict=True)
            ]
        if self.roles is not None:
            arrays["speaker_ids"] = self.speaker_ids(seen)
        return BatchFeature(arrays, tensor_type=return_tensors)

    def collate(self, samples: Sequence[Turns]) -> BatchFeature:
        """Serves as `Trainer`'s `data_collator`. A sample is a list of turns, of which the last is the reply."""
        if any(isinstance(sample, Mapping | str) for sample in samples):
            raise TypeError("a sample is a list of turns; of a table, give the column that has those")
        inputs = self([sample[:-1] for sample in samples], [sample[-1] for sample in samples])
        # Label smoothing hides the labels from the model.
        inputs["decoder_input_ids"] = shift_right(inputs["labels"], self.stored_tokenizer.cls_id)
        return inputs

    def collate_labelled(self, samples: Sequence[tuple[AnyContext, Any]]) -> BatchFeature:
        """Serves as a classifier's `data_collator`. A sample is a pair of a context and its label's number."""
        if any(
            isinstance(sample, Mapping | str) or len(sample) != 2 or isinstance(sample[1], str) for sample in samples
        ):
            raise TypeError("a sample is a pair: a list of turns, and the number of its label")
        inputs = self([[context] if isinstance(context, str) else context for context, _ in samples])
        inputs["labels"] = torch.tensor([label for _, label in samples])
        return inputs

    def decode(self, ids: Any, **for_tokenizers: Any) -> Any:
        """Returns the text of a reply, or of each in a batch, with no special token and no `##`."""
        ids = ids.tolist() if isinstance(ids, Tensor | np.ndarray) else list(ids)
        if ids and isinstance(ids[0], Iterable):
            return self.batch_decode(ids)
        return detokenize(ids, self.stored_tokenizer)

    def batch_decode(self, sequences: Any, **for_tokenizers: Any) -> list[str]:
        return [self.decode(ids) for ids in sequences]

    @cached_property
    def stored_tokenizer(self) -> Tokenizer:
        return Tokenizer(self.tokenizer.backend_tokenizer.to_str().encode())

    def seen(self, context: Any, reply_role: str | None = None) -> Speech:
        """Returns the turns that the model sees: the latest, without system prompts and tool turns."""
        if not (speech := speech_in(context)).texts:
            raise ValueError("a context needs a turn that is not empty, and is no system prompt or tool turn")
        if reply_role in UNNAMED_SPEAKERS and not any(speech.speakers):
            speech = replace(speech, speakers=[UNNAMED_SPEAKERS[place % 2] for place in range(len(speech.texts))])
        elif reply_role:
            self._check_reply_role(reply_role, list(filter(None, speech.speakers)))
        return replace(speech[-self.context_turns :], replier=reply_role or speech.replier)

    def speaker_ids(self, contexts: Sequence[Speech]) -> np.ndarray:
        """Returns [contexts, turns, features]: who says each turn and who replies, as rows of the model's table."""
        ids = [list(map(speaker_id, self._speaker_keys(context))) for context in contexts]
        speakers, repliers = np.concatenate([own[:-1] for own in ids]), np.array([own[-1] for own in ids])
        lengths = lengths_of(ids) - 1
        features = np.zeros((len(ids), lengths.max(), SPEAKER_FEATURES), np.int64)
        features[mask_of(lengths)] = speaker_features(speakers, lengths, repliers, role_numbers(self.roles or []))
        return features

    def _speaker_keys(self, context: Speech) -> list[str]:
        """Returns each turn's speaker, and then the replier. The agent is the assistant, unless both speak."""
        roles = tuple(self.roles or ())
        *keys, replier = (name and speaker_key(name, roles) for name in (*context.speakers, context.replier))
        if replier and replier not in keys:
            alike = (key for key in keys if key and key_for_model(key, roles) == key_for_model(replier, roles))
            replier = next(alike, replier)
        return with_unnamed_filled([*keys, replier], roles)

    def _check_reply_role(self, name: str, speakers: list[str]) -> None:
        """Refuses a name that would be ignored. Among named speakers, a model with no roles takes any newcomer."""
        if self.roles is None:
            raise BadArgument("this model does not see speakers, so it takes no reply role")
        known = {*self.roles, *(key_for_model(speaker, self.roles) for speaker in speakers)}
        if (self.roles or not speakers) and key_for_model(name, self.roles) not in known:
            roles = ", ".join(self.roles) or "it has none"
            raise BadArgument(f"the reply role {name} is no speaker of the context, nor one of the model's: {roles}")

    def frame(self, turns: Sequence[str]) -> Pack:
        """Tokenises turns as `[CLS] ... [SEP]`, and warns the first time that one is cut."""
        framed = frame_turns(turns, self.stored_tokenizer, self.max_turn_tokens)
        if self.warns_of_next_cut and (are_cut := framed.has(Flag.CUT)).any():
            self.warns_of_next_cut = False
            self.warn_if_cut(turns[int(are_cut.argmax())])
        return framed

    def warn_if_cut(self, turn: str) -> None:
        if frame_turns([turn], self.stored_tokenizer, self.max_turn_tokens).has(Flag.CUT)[0]:
            message = "turns are cut to the %d tokens that this model reads, such as %s"
            logger.warning(message, self.max_turn_tokens - 2, excerpt(turn))

    def labels(self, replies: Turns) -> np.ndarray:
        """Returns the replies' padded targets. A cut reply has no `[SEP]`, since its speaker did not stop there."""
        turns = self.frame(list(map(reply_text, replies)))
        is_token = mask_of(turns.turn_lengths)
        labels = np.full(is_token.shape, IGNORED_LABEL)
        labels[is_token] = turns.tokens
        labels[turns.has(Flag.CUT), turns.turn_lengths[turns.has(Flag.CUT)] - 1] = IGNORED_LABEL
        return labels[:, 1:].copy()
