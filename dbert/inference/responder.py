"""Offers the model on plain strings, as `Responder`."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, Self, TypeVar, overload

import numpy as np
import torch

from dbert.errors import excerpt, require_positive
from dbert.inference.bans import on_one_line
from dbert.inference.contexts import Turn, Turns, batches, is_one_context, reply_text
from dbert.inference.decoding import Constraints, decode
from dbert.inference.loading import default_device, load
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.scoring import log_probabilities, target_counts
from dbert.inference.settings import BATCH, Decoding
from dbert.model.dialogbert import DialogBert
from dbert.model.dialogbert_model import Encoding
from dbert.model.generation import remove_loops
from dbert.model.layout import Padded
from dbert.model.memory import Memory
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


class Responder:
    """Replies to contexts, scores replies, embeds contexts, and orders turns.

    A context is a list of turns, oldest first: strings, or chat messages with a "role" and a "content". The model
    works on `batch` contexts at a time.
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
    def reply(self, contexts: str | list[str] | Messages, **decoding: Any) -> str: ...
    @overload
    def reply(self, contexts: Contexts, **decoding: Any) -> list[str]: ...
    def reply(self, contexts: Any, **decoding: Any) -> str | list[str]:
        """Returns a reply to one context, or a list of replies to several. `decoding` has `Decoding`'s fields."""
        replies = list(self.replies(_as_several(contexts), Decoding(**decoding)))
        return replies[0] if is_one_context(contexts) else replies

    @overload
    def score(
        self, context: str | list[str] | Messages, candidates: Iterable[Turn], *, truncate: bool = ..., pmi: bool = ...
    ) -> list[float]: ...
    @overload
    def score(
        self, context: Contexts, candidates: Iterable[Turn] | Iterable[Turns], *, truncate: bool = ..., pmi: bool = ...
    ) -> list[list[float]]: ...
    def score(self, context: Any, candidates: Any, *, truncate: bool = False, pmi: bool = False) -> Any:
        """Returns each candidate reply's log-probability per token, its end included. Higher is likelier.

        Args:
            context: One, or a list of them, which gives a list of scores for each.
            candidates: A list of replies; for several contexts, that or a list for each.
            truncate: Score only the start of a candidate that is longer than the model's limit, and do not refuse it.
            pmi: Give instead how much the context raises the log-probability of the whole reply. That ranks better.
        """
        contexts = _as_several(context)
        texts, numbers = _index_candidates(candidates, len(contexts), may_be_lists=not is_one_context(context))
        replies = self._frame_candidates(texts, numbers, truncate)
        scores: list[np.ndarray] = []
        with self._inferring():
            for batch in batches(zip(contexts, numbers, strict=True), self.batch):
                memory, own = self._encode([each for each, _ in batch]).memory, [each for _, each in batch]
                sums = log_probabilities(self.model, memory, replies, own)
                scores += np.split(sums, np.cumsum(lengths_of(own))[:-1])
            if pmi:
                priors = log_probabilities(self.model, self._no_context(), replies, [np.arange(len(texts))])
                scores = [sums - priors[own] for sums, own in zip(scores, numbers, strict=True)]
            else:
                counts = target_counts(replies)
                scores = [sums / counts[own] for sums, own in zip(scores, numbers, strict=True)]
        return scores[0].tolist() if is_one_context(context) else [each.tolist() for each in scores]

    def embed(self, contexts: Sequence[Turns] | Turns) -> np.ndarray:
        """Returns the mean of a context's turn states: [hidden] for one context, and [contexts, hidden] for several."""
        vectors = [torch.empty(0, self.model.config.hidden_size)]
        with self._inferring():
            for batch in batches(_as_several(contexts), self.batch):
                vectors.append(self._encode(batch)["pooler_output"].float().cpu())
        return torch.cat(vectors).numpy()[0 if is_one_context(contexts) else slice(None)]

    def order(self, turns: Sequence[SomeTurn]) -> list[SomeTurn]:
        """Sorts shuffled turns into the order in which DORN predicts that they were said."""
        if not self.model.config.can_order_turns:
            raise ValueError("this model cannot order turns, since it was trained without DUOR's ranking")
        if len(self.processor.seen_turns(turns)) < len(turns):
            raise ValueError(
                f"this model orders up to {self.processor.context_turns} turns, "
                "and none may be empty, a system prompt or a tool turn"
            )
        with self._inferring():
            encoding = self._encode([turns])
            scores = dorn_scores(self.model, encoding["last_hidden_state"], Padded(encoding["turn_mask"]))[0]
        return [turns[place] for place in scores.argsort(stable=True).tolist()]

    def replies(self, contexts: Iterable[Turns], decoding: Decoding, first_number: int = 0) -> Iterator[str]:
        """Yields a reply to each context, a batch at a time. Sampling numbers the contexts from `first_number`."""
        numbers = range(first_number, first_number)
        for batch in batches(contexts, max(1, self.batch // decoding.num_beams)):
            numbers = range(numbers.stop, numbers.stop + len(batch))
            with self._inferring():
                tokens = decode(self.model, self._encode(batch), numbers, decoding, self._constraints)
            if self._warns_of_next_cut_reply and (tokens != self.model.config.eos_token_id).all(1).any():
                self._warns_of_next_cut_reply = False
                logger.warning(
                    "replies are cut at the %d tokens that this model writes", self.model.config.longest_reply
                )
            if decoding.no_repeat_ngram_size is None:
                tokens = remove_loops(tokens, self.processor.stored_tokenizer, decoding.min_tokens)
            yield from map(on_one_line, self.processor.batch_decode(tokens))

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

    def _no_context(self) -> Memory:
        tokenizer = self.processor.stored_tokenizer
        turn = [tokenizer.cls_id, tokenizer.mask_id, tokenizer.sep_id]
        return self.model.encode(torch.tensor([[turn]], device=self.model.device)).memory

    def _encode(self, contexts: Sequence[Turns]) -> Encoding:
        """Works like `model.encode`, but packs the turns, and encodes one that contexts share only once."""
        numbers: dict[str, int] = {}
        seen = [self.processor.seen_turns(context) for context in contexts]
        rows = [numbers.setdefault(turn, len(numbers)) for context in seen for turn in context]
        turns, device = self.processor.frame(list(numbers)), self.model.device
        layout = Packed(Ragged.of_turns(turns.turn_lengths).to(device))
        tokens, turn_mask = as_index(turns.tokens).to(device), torch.from_numpy(mask_of(lengths_of(seen))).to(device)
        return self.model.encode_turns(tokens, layout, torch.tensor(rows, device=device), turn_mask)

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        """Switches dropout and gradients off, and then restores the mode, since a `Trainer` may share the model."""
        was_training = self.model.training
        self.model.eval()
        try:
            with torch.inference_mode():
                yield
        finally:
            self.model.train(was_training)


def _as_several(contexts: Any) -> Sequence[Turns]:
    if isinstance(contexts, str):
        return [[contexts]]
    return [contexts] if is_one_context(contexts) else contexts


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
