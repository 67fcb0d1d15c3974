"""The string API."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import Any, Self, TypeVar, overload

import numpy as np
import torch
import torch.nn.functional as F

from dbert.errors import UserError, require_positive
from dbert.inference.contexts import Turn, Turns, is_one_context
from dbert.inference.decoding import Constraints, decode
from dbert.inference.loading import model_folder, read_config, read_weights, refuse_missing
from dbert.inference.processor import DialogBertProcessor
from dbert.inference.settings import BATCH, Decoding
from dbert.inference.spelling import on_one_line
from dbert.model.config import DialogBertConfig
from dbert.model.dialogbert import IGNORED_LABEL, DialogBert, shifted
from dbert.model.dialogbert_model import Encoding
from dbert.model.layout import Packed, Padded
from dbert.packing.batch import Ragged, as_index
from dbert.packing.indices import lengths_of, mask_of
from dbert.packing.pack import Flag
from dbert.tokenizer.tokenizer import Tokenizer

T = TypeVar("T")
SomeTurn = TypeVar("SomeTurn", bound=Turn)

_TOKENS_SCORED_AT_ONCE = 1024  # with padding; each has a row of logits


class Responder:
    """Replies to contexts, scores replies, embeds contexts, and orders turns.

    A context is a list of turns, oldest first: strings, or chat messages with a "role" and a "content". The model
    works on `batch` contexts at a time.
    """

    def __init__(self, model: DialogBert, processor: DialogBertProcessor, batch: int = BATCH) -> None:
        require_positive(batch=batch)
        self.model, self.processor, self.batch = model, processor, batch
        self._constraints = Constraints.of(processor.stored_tokenizer, model.config.longest_reply)

    @classmethod
    def from_pretrained(
        cls, name: str | os.PathLike[str], device: str | torch.device | None = None, batch: int = BATCH
    ) -> Self:
        """From a folder, a URL or the hub, in fp32; by default on a GPU if there is one."""
        with model_folder(os.fspath(name)) as folder:
            if (kind := read_config(folder)["model_type"]) != DialogBertConfig.model_type:
                raise UserError(f"it is a {kind} model, and not one that `dbert consolidate` wrote")
            model, missing = read_weights(DialogBert, folder)
            refuse_missing(missing)
            tokenizer = Tokenizer.from_pretrained(folder, as_it_is=True)
            if tokenizer.vocab_size != model.config.vocab_size:
                raise UserError(f"it has {model.config.vocab_size} tokens, and its tokenizer {tokenizer.vocab_size}")
        processor = DialogBertProcessor.of(tokenizer, model.config)
        return cls(model.to(device or ("cuda" if torch.cuda.is_available() else "cpu")), processor, batch)

    @overload
    def reply(self, contexts: str | list[str] | Sequence[Mapping[str, Any]], **decoding: Any) -> str: ...
    @overload
    def reply(self, contexts: Sequence[list[str] | Sequence[Mapping[str, Any]]], **decoding: Any) -> list[str]: ...
    def reply(self, contexts: Any, **decoding: Any) -> str | list[str]:
        """To one context, or to each of several. `decoding` is num_beams, or top_k, top_p, temperature and seed."""
        replies = list(self.replies(_as_several(contexts), Decoding(**decoding)))
        return replies[0] if is_one_context(contexts) else replies

    def score(self, context: Turns, candidates: Iterable[Turn], *, truncate: bool = False) -> list[float]:
        """Each candidate reply's log-probability per token, its end included. Higher is likelier.

        Args:
            truncate: Score only the start of a candidate that is longer than the model's limit, and do not refuse it.
        """
        if isinstance(candidates, str | Mapping):
            raise TypeError("candidates are a list of replies, and not one reply")
        replies = list(candidates)
        turns = self.processor.frame_replies(replies)
        if turns.has(Flag.CUT).any() and not truncate:
            raise ValueError(
                f"candidates[{turns.has(Flag.CUT).argmax()}] is longer than the {self.model.config.longest_reply} "
                "tokens that this model reads; shorten it, or give truncate=True to score its start alone"
            )
        scores = np.empty(len(replies))
        with self._inferring():
            encoding = self._encode([[context] if isinstance(context, str) else context])
            for chosen in _batches_by_length(turns.turn_lengths, self.batch):
                scores[chosen] = self._score(encoding, [replies[index] for index in chosen])
        return scores.tolist()

    def embed(self, contexts: Sequence[Turns] | Turns) -> np.ndarray:
        """[hidden] for one context, and [contexts, hidden] for several: the mean of its turns' states."""
        vectors = [torch.empty(0, self.model.config.hidden_size)]
        with self._inferring():
            for batch in _batches(_as_several(contexts), self.batch):
                vectors.append(self._encode(batch)["pooler_output"].float().cpu())
        return torch.cat(vectors).numpy()[0 if is_one_context(contexts) else slice(None)]

    def order(self, turns: Sequence[SomeTurn]) -> list[SomeTurn]:
        """Shuffled turns, in the order in which DORN thinks that they were said."""
        if not self.model.dorn:
            raise ValueError("this model cannot order turns, since it was trained without DUOR's ranking")
        if len(self.processor.seen_turns(turns)) < len(turns):
            raise ValueError(
                f"this model orders up to {self.processor.context_turns} turns, "
                "and none may be empty, a system prompt or a tool turn"
            )
        with self._inferring():
            encoding = self._encode([turns])
            scores = self.model.dorn.scores(encoding["last_hidden_state"], Padded(encoding["turn_mask"]))[0]
        return [turns[place] for place in scores.argsort(stable=True).tolist()]

    def replies(self, contexts: Iterable[Turns], decoding: Decoding, first_number: int = 0) -> Iterator[str]:
        """In order, with one batch in memory."""
        numbers = range(first_number, first_number)
        for batch in _batches(contexts, max(1, self.batch // decoding.num_beams)):
            numbers = range(numbers.stop, numbers.stop + len(batch))
            with self._inferring():
                tokens = decode(self.model, self._encode(batch), numbers, decoding, self._constraints)
            yield from map(on_one_line, self.processor.batch_decode(tokens))

    def _score(self, context: Encoding, replies: Turns) -> list[float]:
        labels = torch.from_numpy(self.processor.labels(replies)).to(self.model.device)
        repeated = Encoding(**{name: part[[0] * len(replies)] for name, part in context.items()})
        inputs = shifted(labels, self.model.config.decoder_start_token_id)
        logits = self.model(encoder_outputs=repeated, decoder_input_ids=inputs).logits
        losses = F.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), reduction="none")
        return (-losses.view_as(labels).sum(1) / (labels != IGNORED_LABEL).sum(1)).tolist()

    def _encode(self, contexts: Sequence[Turns]) -> Encoding:
        """As `model.encode`, but with no padding in the utterance encoder, and once for a turn that contexts share."""
        numbers: dict[str, int] = {}
        seen = [self.processor.seen_turns(context) for context in contexts]
        rows = [numbers.setdefault(turn, len(numbers)) for context in seen for turn in context]
        turns, device = self.processor.frame(list(numbers)), self.model.device
        layout = Packed(Ragged.of(turns.turn_lengths).to(device))
        tokens, turn_mask = as_index(turns.tokens).to(device), torch.from_numpy(mask_of(lengths_of(seen))).to(device)
        return self.model.encode_turns(tokens, layout, torch.tensor(rows, device=device), turn_mask)

    @contextmanager
    def _inferring(self) -> Iterator[None]:
        """`Trainer` leaves dropout on, and may yet need it."""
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


def _batches_by_length(lengths: np.ndarray, size: int) -> Iterator[np.ndarray]:
    """Indices, the longest first, so that a long reply pads few others."""
    remaining = np.argsort(-lengths, kind="stable")
    while len(remaining):
        batch, remaining = np.split(remaining, [min(size, _TOKENS_SCORED_AT_ONCE // lengths[remaining[0]])])
        yield batch


def _batches(items: Iterable[T], size: int) -> Iterator[list[T]]:
    remaining = iter(items)
    return iter(lambda: list(islice(remaining, size)), [])
