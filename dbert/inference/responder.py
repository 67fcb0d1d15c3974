"""Offers the model on plain strings, as `Responder`."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import cached_property
from typing import Any, Self, TypeVar, overload

import numpy as np
import torch

from dbert.errors import excerpt, require_positive
from dbert.inference.bans import on_one_line
from dbert.inference.contexts import AnyContext, Turn, Turns, batches, is_one_context, reply_text
from dbert.inference.decoding import Constraints, decode, sample_contexts
from dbert.inference.loading import default_device, load
from dbert.inference.prefix import Prefix
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.reply_index import ReplyIndex, Suggestion, highest, reranked
from dbert.inference.scoring import log_probabilities, target_counts
from dbert.inference.settings import BATCH, Decoding, Search
from dbert.messages.speech import Speech
from dbert.model.dialogbert import DialogBert
from dbert.model.dialogbert_model import Encoding
from dbert.model.generation import remove_loops
from dbert.model.layout import Padded
from dbert.model.objectives import dorn_scores
from dbert.model.packed import Packed
from dbert.packing.batch import Ragged, as_index
from dbert.packing.indices import lengths_of, mask_of
from dbert.packing.pack import Flag, Pack
from dbert.tokenizer.framing import frame_turns

logger = logging.getLogger(__name__)

SomeTurn = TypeVar("SomeTurn", bound=Turn)
Messages = Sequence[Mapping[str, Any]]
Contexts = Sequence[list[str] | Messages]
Replies = Iterable[Turn] | ReplyIndex

_COSINES_AT_ONCE = 2**24
_UNRELATED_CONTEXTS = 8  # twice as many rank hardly better


class Responder:
    """Writes, scores and suggests replies to contexts, embeds both, and orders turns.

    A context is a list of turns, oldest first: strings, or chat messages with a "role" and a "content". The model
    works on `batch` contexts at a time. `reply_role` says who replies; by default, whoever the last speaker was
    answering.
    """

    def __init__(self, model: DialogBert, processor: DialogBertProcessor, batch: int = BATCH) -> None:
        require_positive(batch=batch)
        self.model, self.processor, self.batch = model, processor, batch
        self._constraints = Constraints.of(processor.stored_tokenizer, model.config.longest_reply)
        self._warns_of_next_cut_reply = True

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], device: str | torch.device | None = None, batch: int = BATCH
    ) -> Self:
        """Loads a model from a folder, a URL or the hub, in fp32, and by default onto a GPU if there is one."""
        model, processor = load(DialogBert, os.fspath(name))
        return cls(model.to(device or default_device()), processor, batch)

    @overload
    def reply(self, contexts: str | list[str] | Messages, *, reply_role: str | None = ..., **decoding: Any) -> str: ...
    @overload
    def reply(self, contexts: Contexts, *, reply_role: str | None = ..., **decoding: Any) -> list[str]: ...
    def reply(self, contexts: Any, *, reply_role: str | None = None, **decoding: Any) -> str | list[str]:
        """Returns a reply to one context, or a list of replies to several. `decoding` has `Decoding`'s fields."""
        replies = list(self.replies(self._seen(contexts, reply_role), Decoding(**decoding)))
        return replies[0] if is_one_context(contexts) else replies

    @overload
    def score(
        self,
        context: str | list[str] | Messages,
        candidates: Iterable[Turn],
        *,
        truncate: bool = ...,
        pmi: bool = ...,
        reply_role: str | None = ...,
    ) -> list[float]: ...
    @overload
    def score(
        self,
        context: Contexts,
        candidates: Iterable[Turn] | Iterable[Turns],
        *,
        truncate: bool = ...,
        pmi: bool = ...,
        reply_role: str | None = ...,
    ) -> list[list[float]]: ...
    def score(
        self, context: Any, candidates: Any, *, truncate: bool = False, pmi: bool = False, reply_role: str | None = None
    ) -> Any:
        """Returns each candidate reply's log-probability per token, its end included. Higher is likelier.

        Args:
            context: One, or a list of them, which gives a list of scores for each.
            candidates: A list of replies; for several contexts, that or a list for each.
            truncate: Score only the start of a candidate that is longer than the model's limit, and do not refuse it.
            pmi: Give instead how much the context raises the log-probability of the whole reply. That ranks better.
        """
        contexts = self._seen(context, reply_role)
        texts, numbers = _index_candidates(candidates, len(contexts), may_be_lists=not is_one_context(context))
        replies = self._frame_candidates(texts, numbers, truncate)
        index = ReplyIndex(texts, replies)
        scores: list[np.ndarray] = []
        for batch in batches(zip(contexts, numbers, strict=True), self.batch):
            some, own = [each for each, _ in batch], [each for _, each in batch]
            values = self.pmi_of(some, index, own) if pmi else self._mean_log_probabilities(some, replies, own)
            scores += np.split(values, np.cumsum(lengths_of(own))[:-1])
        return scores[0].tolist() if is_one_context(context) else [each.tolist() for each in scores]

    def embed(self, contexts: Sequence[AnyContext] | Turns, *, reply_role: str | None = None) -> np.ndarray:
        """Returns a [hidden] vector for one context, and [contexts, hidden] for several.

        With the contrastive head, it is a unit vector to match with `embed_replies`. Without, it is the mean of the
        turns' states.
        """
        vectors, has_head = [torch.empty(0, self.model.config.hidden_size)], self.model.config.contrast_head
        with self._inferring():
            for batch in batches(self._seen(contexts, reply_role), self.batch):
                encoding = self._encode(batch)
                own = self.model.context_vectors(encoding) if has_head else encoding["pooler_output"]
                vectors.append(own.float().cpu())
        return torch.cat(vectors).numpy()[0 if is_one_context(contexts) else slice(None)]

    def embed_replies(self, replies: Iterable[Turn] | Turn) -> np.ndarray:
        """Returns a [hidden] unit vector for one reply, and [replies, hidden] for several."""
        self.model.require_vectors()
        is_one = isinstance(replies, str | Mapping)
        vectors = [torch.empty(0, self.model.config.hidden_size)]
        with self._inferring():
            for batch in batches(map(reply_text, [replies] if is_one else replies), self.batch):
                turn_vectors, _ = self.model.utterance_encoder(*self._packed_turns(batch))
                vectors.append(self.model.unit_vectors("reply", turn_vectors).cpu())
        return torch.cat(vectors).numpy()[0 if is_one else slice(None)]

    def index(self, replies: Iterable[Turn]) -> ReplyIndex:
        """Encodes the distinct replies once, for any number of calls to `suggest`."""
        self.model.require_vectors()
        if not (texts := _index_candidates(replies, 1, may_be_lists=False)[0]):
            raise ValueError("there are no replies to choose from")
        return ReplyIndex(texts, self.processor.frame(texts), self.embed_replies(texts))

    @overload
    def suggest(
        self, contexts: str | list[str] | Messages, replies: Replies, *, reply_role: str | None = ..., **search: int
    ) -> list[Suggestion]: ...
    @overload
    def suggest(
        self, contexts: Contexts, replies: Replies, *, reply_role: str | None = ..., **search: int
    ) -> list[list[Suggestion]]: ...
    def suggest(self, contexts: Any, replies: Replies, *, reply_role: str | None = None, **search: int) -> Any:
        """Returns the best replies for a context, or a list for each of several. `search` has `Search`'s fields."""
        index = replies if isinstance(replies, ReplyIndex) else self.index(replies)
        found = list(self.suggestions(self._seen(contexts, reply_role), index, Search(**search)))
        return found[0] if is_one_context(contexts) else found

    def suggestions(
        self, contexts: Iterable[AnyContext], index: ReplyIndex, search: Search
    ) -> Iterator[list[Suggestion]]:
        """Yields the best replies for each context, a batch at a time."""
        self.model.require_vectors()
        assert index.vectors is not None
        for batch in batches(contexts, max(1, min(self.batch, _COSINES_AT_ONCE // len(index.texts)))):
            cosines = self.embed(batch) @ index.vectors.T
            if self.model.config.backbone:  # it starts with the latest turn's own vector, and stays near that
                cosines[
                    index.are_copies(self.processor.frame([self.processor.seen(each).texts[-1] for each in batch]))
                ] = -1
            nearest = highest(cosines, max(search.top, search.rerank))
            scores = np.take_along_axis(cosines, nearest, 1)
            if search.rerank:
                scores = reranked(scores, self.pmi_of(batch, index, list(nearest)).reshape(nearest.shape))
            for numbers, own, best in zip(nearest, scores.tolist(), highest(scores, search.top), strict=True):
                yield [Suggestion(reply=index.texts[numbers[place]], score=own[place]) for place in best]

    def order(self, turns: Sequence[SomeTurn]) -> list[SomeTurn]:
        """Sorts shuffled turns into the order in which DORN predicts that they were said."""
        if not self.model.config.can_order_turns:
            raise ValueError("this model cannot order turns, since it was trained without DUOR's ranking")
        if len(self.processor.seen(turns).texts) < len(turns):
            raise ValueError(
                f"this model orders up to {self.processor.context_turns} turns, "
                "and none may be empty, a system prompt or a tool turn"
            )
        with self._inferring():
            encoding = self._encode([turns], hides_speakers=True)
            scores = dorn_scores(self.model, encoding["last_hidden_state"], Padded(encoding["turn_mask"]))[0]
        return [turns[place] for place in scores.argsort(stable=True).tolist()]

    def replies(self, contexts: Iterable[AnyContext], decoding: Decoding, first_number: int = 0) -> Iterator[str]:
        """Yields a reply to each context, a batch at a time. Sampling numbers the contexts from `first_number`."""
        numbers, prefix = (
            range(first_number, first_number),
            Prefix(decoding.prefix, self.processor.stored_tokenizer, self.model.config.longest_reply),
        )
        for batch in batches(contexts, max(1, self.batch // decoding.num_beams)):
            numbers = range(numbers.stop, numbers.stop + len(batch))
            with self._inferring():
                tokens = decode(
                    self.model, self._encode(batch), numbers, decoding, self._constraints.starting_with(prefix)
                )
            if self._warns_of_next_cut_reply and (tokens != self.model.config.eos_token_id).all(1).any():
                self._warns_of_next_cut_reply = False
                logger.warning(
                    "replies are cut at the %d tokens that this model writes", self.model.config.longest_reply
                )
            if decoding.no_repeat_ngram_size is None:
                tokens = prefix.kept_in(
                    remove_loops(tokens, self.processor.stored_tokenizer, decoding.min_tokens), tokens
                )
            yield from map(on_one_line, map(prefix.as_typed, self.processor.batch_decode(tokens)))

    def pmi_of(self, contexts: Sequence[AnyContext], index: ReplyIndex, candidates: list[np.ndarray]) -> np.ndarray:
        """Returns log p(reply | context) - log p(reply) for each context's candidates, which index the replies."""
        wanted = np.concatenate(candidates)
        with self._inferring():
            if len(new := np.unique(wanted[np.isnan(index.marginals[wanted])])):
                index.marginals[new] = self._marginals(index.turns, new)
        return self.log_probabilities_of(contexts, index.turns, candidates) - index.marginals[wanted]

    def log_probabilities_of(
        self, contexts: Sequence[AnyContext], replies: Pack, candidates: list[np.ndarray]
    ) -> np.ndarray:
        """Returns log p(reply | context) for each context's candidates, which index the replies."""
        with self._inferring():
            return log_probabilities(self.model, self._encode(contexts).memory, replies, candidates)

    def _seen(self, contexts: Any, reply_role: str | None) -> list[Speech]:
        """Returns what the model sees of one context, or of each of several."""
        several = [[contexts]] if isinstance(contexts, str) else [contexts] if is_one_context(contexts) else contexts
        return [self.processor.seen(context, reply_role) for context in several]

    def _mean_log_probabilities(
        self, contexts: Sequence[AnyContext], replies: Pack, candidates: list[np.ndarray]
    ) -> np.ndarray:
        return (
            self.log_probabilities_of(contexts, replies, candidates)
            / target_counts(replies)[np.concatenate(candidates)]
        )

    def _frame_candidates(self, texts: list[str], numbers: list[np.ndarray], truncate: bool) -> Pack:
        replies = frame_turns(texts, self.processor.stored_tokenizer, self.processor.max_turn_tokens)
        if (are_cut := replies.has(Flag.CUT)).any() and not truncate:
            own = next(own for own in numbers if are_cut[own].any())
            raise ValueError(
                f"candidates[{are_cut[own].argmax()}] is longer than the {self.model.config.longest_reply} tokens that "
                f"this model reads; shorten it, or give truncate=True to score its start alone: "
                + excerpt(texts[are_cut.argmax()])
            )
        return replies

    def _marginals(self, replies: Pack, numbers: np.ndarray) -> np.ndarray:
        """Estimates log p(reply) from its mean probability in a few contexts that have nothing to do with it."""
        memory = self.model.encode(self._unrelated_contexts.to(self.model.device)).memory
        sums = log_probabilities(self.model, memory, replies, [numbers] * _UNRELATED_CONTEXTS)
        return np.logaddexp.reduce(sums.reshape(_UNRELATED_CONTEXTS, -1)) - np.log(_UNRELATED_CONTEXTS)

    @cached_property
    def _unrelated_contexts(self) -> torch.Tensor:
        """Holds contexts that the model wrote. They serve as well as real ones, which a model must not carry."""
        return sample_contexts(self.model, _UNRELATED_CONTEXTS, self._constraints)

    def _packed_turns(self, texts: Sequence[str]) -> tuple[torch.Tensor, Packed]:
        """Returns the turns' tokens and layout on the model's device, as the utterance encoder takes them."""
        turns, device = self.processor.frame(texts), self.model.device
        return as_index(turns.tokens).to(device), Packed(Ragged.of_turns(turns.turn_lengths).to(device))

    def _encode(self, contexts: Sequence[AnyContext], hides_speakers: bool = False) -> Encoding:
        """Works like `model.encode`, but packs the turns, and encodes one that contexts share only once."""
        numbers: dict[str, int] = {}
        seen = [self.processor.seen(context) for context in contexts]
        rows = [numbers.setdefault(turn, len(numbers)) for context in seen for turn in context.texts]
        (tokens, layout), device = self._packed_turns(list(numbers)), self.model.device
        turn_mask = torch.from_numpy(mask_of(lengths_of([context.texts for context in seen]))).to(device)
        speaker_ids = None
        if self.model.config.speakers:
            speaker_ids = torch.from_numpy(self.processor.speaker_ids(seen) * (not hides_speakers)).to(device)
        return self.model.encode_turns(tokens, layout, torch.tensor(rows, device=device), turn_mask, speaker_ids)

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        """Switches dropout and gradients off, and then restores the mode, since a `Trainer` may share the model."""
        with ExitStack() as stack, torch.inference_mode():
            if self.model.training:  # switching visits every module, which would take a fifth of a short query
                stack.callback(self.model.eval().train)
            yield


def _index_candidates(candidates: Any, contexts: int, may_be_lists: bool) -> tuple[list[str], list[np.ndarray]]:
    """Returns the distinct candidate replies and, for each context, the indices of its own among them."""
    if isinstance(candidates, str | Mapping):
        raise TypeError("candidates are a list of replies, and not one reply")
    numbers: dict[str, int] = {}

    def numbers_of(replies: Iterable[Turn]) -> np.ndarray:
        return np.array([numbers.setdefault(reply_text(reply), len(numbers)) for reply in replies], dtype=np.int64)

    given = list(candidates)
    if not (may_be_lists and given and all(isinstance(each, list | tuple | np.ndarray) for each in given)):
        own = [numbers_of(given)] * contexts
    elif len(own := list(map(numbers_of, given))) != contexts:
        raise ValueError(f"there are {contexts} contexts, and {len(own)} lists of candidates")
    return list(numbers), own
