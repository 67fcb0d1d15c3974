"""A chunk of dialogues to packs, in a worker process or in this one."""

import multiprocessing
import os
import signal
import threading
from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Future, ProcessPoolExecutor
from dataclasses import dataclass, replace
from itertools import chain, islice
from typing import TypeVar

import numpy as np
from pydantic_core import to_json

from dbert.data.shard import ShardFormat, room_for
from dbert.errors import UserError
from dbert.packing.indices import lengths_of, offsets_of
from dbert.packing.pack import Flag, Limits, pack_dialogues
from dbert.prepare.shuffle import Chunk, Spilt, dialogues_in
from dbert.prepare.tokenised import Tokenised
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer

T = TypeVar("T")

_FEWEST_CHUNKS_FOR_WORKERS = 12  # starting one takes about as long as these do


@dataclass(frozen=True)
class PackedChunk:
    records: bytes  # of packs
    rooms: list[int]  # the tokens that each record has room for
    references: bytes  # the raw text, a JSON list of turns a line
    unseen: bytes  # a line for each dialogue, as `Tokenised` has it
    counts: Counter[str]


class Encoder:
    def __init__(self, tokenizer: Tokenizer, limits: Limits) -> None:
        self.tokenizer, self.limits = tokenizer, limits

    def encode(self, chunk: Chunk, keeps_text: bool) -> PackedChunk:
        return self.pack(self.tokenise(chunk), keeps_text)

    def tokenise(self, chunk: Chunk) -> Tokenised:
        dialogues, unseen, dropped = dialogues_in(chunk), [b""] * len(chunk), [0] * len(chunk)
        for number, whole in enumerate(dialogues):
            if whole.context_only and (places := _unseen_in(whole, self.limits.context_turns)):
                dialogues[number] = _without(places, whole)
                if whole.is_path:
                    unseen[number] = to_json([(place, whole.turns[place]) for place in places])
                else:
                    dropped[number] = len(places)
        turns = frame_turns([text for dialogue in dialogues for text in dialogue.turns], self.tokenizer, self.limits)
        tokens = turns.tokens.astype(np.min_scalar_type(self.tokenizer.vocab_size))
        turns = replace(turns, tokens=tokens, turn_flags=turns.turn_flags | _roles_of_turns(dialogues))
        return Tokenised(chunk, turns, unseen, dropped)

    def pack(self, part: Tokenised, keeps_text: bool) -> PackedChunk:
        turns = part.turns
        packs = list(pack_dialogues(turns, self.limits))
        counts = {
            "dialogues": len(part.chunk),
            "turns": len(turns.turn_lengths),
            "samples": int(turns.has(Flag.REPLY).sum()),
            "tokens": len(turns.tokens),
            "packs": len(packs),
            "cut turns": int(turns.has(Flag.CUT).sum()),
            "unknown tokens": int((turns.tokens == self.tokenizer.unk_id).sum()),
            "unseen turns": sum(part.dropped),
        }
        references = b"".join(
            to_json(_without(_unseen_in(whole, self.limits.context_turns), whole).turns) + b"\n"
            for whole in dialogues_in(part.chunk if keeps_text else [])
        )
        records = ShardFormat(self.tokenizer.vocab_size).encode(packs)
        return PackedChunk(
            records, list(map(room_for, packs)), references, b"\n".join([*part.unseen, b""]), Counter(counts)
        )

    def map(self, method: Callable[["Encoder", Chunk], T], chunks: Iterable[Chunk], workers: int) -> Iterator[T]:
        """In order, and with few chunks in memory."""
        remaining = iter(chunks)
        first = list(islice(remaining, _FEWEST_CHUNKS_FOR_WORKERS))
        if workers == 1 or len(first) < _FEWEST_CHUNKS_FOR_WORKERS:
            yield from (method(self, chunk) for chunk in chain(first, remaining))
            return
        # Spawned, since the threads of fsspec and of tokenizers do not survive a fork.
        spawning, arguments = multiprocessing.get_context("spawn"), (self.tokenizer.definition, self.limits)
        with ProcessPoolExecutor(workers, spawning, _start_worker, arguments) as pool:
            jobs = (_submit(pool, method, chunk) for chunk in chain(first, remaining))
            try:
                ahead = deque(islice(jobs, 4 * workers))
                while ahead:
                    yield ahead.popleft().result()
                    ahead.extend(islice(jobs, 1))
            except BrokenExecutor as error:
                raise UserError("a worker was killed, perhaps for lack of memory; try fewer --workers") from error


def _unseen_in(dialogue: Spilt, context_turns: int) -> Sequence[int]:
    """The turns that are in no sample. Without them every pack holds a sample, however long others speak."""
    turns, context_only, _ = dialogue
    if len(context_only) == max(context_only, default=0):  # they all lead, as on most paths
        return range(len(context_only) + 1 - context_turns)
    replies = set(range(1, len(turns))) - set(context_only)
    seen = {index for reply in replies for index in range(reply - context_turns, reply + 1)}
    return [index for index in range(len(turns)) if index not in seen]


def _without(places: Sequence[int], dialogue: Spilt) -> Spilt:
    kept, context_only = sorted(set(range(len(dialogue.turns))).difference(places)), set(dialogue.context_only)
    return Spilt(
        [dialogue.turns[index] for index in kept],
        [place for place, index in enumerate(kept) if place and index in context_only],
    )


def _roles_of_turns(dialogues: list[Spilt]) -> np.ndarray:
    *firsts, count = offsets_of(lengths_of([dialogue.turns for dialogue in dialogues])).tolist()
    flags = np.full(count, int(Flag.REPLY))
    flags[firsts] = Flag.FIRST
    flags[[first + index for first, own in zip(firsts, dialogues, strict=True) for index in own.context_only]] = 0
    return flags


def _submit(pool: ProcessPoolExecutor, method: Callable[[Encoder, Chunk], T], chunk: Chunk) -> Future[T]:
    """Ctrl-C is for the parent. A worker that starts here inherits the mask, and so is deaf to it from birth."""
    usual = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return pool.submit(_call_in_worker, method, chunk)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, usual)


_worker_encoder: Encoder


def _start_worker(tokenizer_definition: bytes, limits: Limits) -> None:
    global _worker_encoder
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    _worker_encoder = Encoder(Tokenizer(tokenizer_definition), limits)


def _exit_with_parent() -> None:
    """The pool's workers would wait for ever on a parent that was killed."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_in_worker(method: Callable[[Encoder, Chunk], T], chunk: Chunk) -> T:
    return method(_worker_encoder, chunk)
