"""Turns a chunk of dialogues into tokens, and then into packs. Between the two, a holdout may be drawn."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, fields, replace
from functools import lru_cache
from pathlib import Path

import numpy as np
import pyarrow as pa
from pydantic_core import from_json, to_json

from dbert.data.shard import ShardFormat, room_for
from dbert.packing.indices import lengths_of, offsets_of, positions_in
from dbert.packing.pack import Flag, Limits, Pack, pack_dialogues
from dbert.prepare.overlap import exact_hashes
from dbert.prepare.serialized import SerializedDialogue, dialogues_in, digests
from dbert.prepare.speakers import SpeakerCoder
from dbert.storage.manifest import StoredFile
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import Training


@dataclass(frozen=True)
class PackedChunk:
    packs: pa.Table  # each pack's binary `record`, and its `room`: the record's capacity in tokens
    references: bytes  # the raw text, a JSON list of turns a line
    unseen: bytes  # a line for each dialogue: a path's turns that no reply sees, with their places; mostly empty
    counts: Counter[str]
    fullest_pack: int  # in samples; 0 at limits under which packs differ little


@dataclass(frozen=True)
class ChunkEncoder:
    """Tokenises and packs chunks. It holds only its tokenizer's path, so that it is cheap to send with every task."""

    tokenizer_file: Path
    training: Training | None  # how the tokenizer was trained, for the manifest
    limits: Limits
    speakers: SpeakerCoder

    @classmethod
    def create(
        cls, tokenizer: Tokenizer, training: Training | None, limits: Limits, speakers: SpeakerCoder, folder: Path
    ) -> "ChunkEncoder":
        file = folder / StoredFile.of("tokenizer-{digest}.json", tokenizer.definition).name
        file.write_bytes(tokenizer.definition)
        return cls(file, training, limits, speakers)

    @property
    def name(self) -> str:
        limits, [roles] = self.limits, digests([to_json(self.speakers.listed)])
        return f"{self.tokenizer_file.stem}-{limits.max_turn_tokens}-{limits.context_turns}-{roles:x}"

    @property
    def tokenizer(self) -> Tokenizer:
        return _load_tokenizer(self.tokenizer_file)

    def tokenise(self, chunk: pa.Table) -> pa.Table:
        """Adds columns with the tokens of the turns that some reply sees, and the text or count of the other turns."""
        dialogues, unseen, dropped = list(dialogues_in(chunk)), [b""] * len(chunk), np.zeros(len(chunk), np.int32)
        named = {number: names for number, names in enumerate(chunk["speakers"].to_pylist()) if names}
        codes = {number: self.speakers.codes(from_json(names)) for number, names in named.items()}
        for number, whole in enumerate(dialogues):
            if whole.context_only and (places := _unseen_turns(whole, self.limits.context_turns)):
                if number in codes:
                    codes[number] = np.delete(codes[number], places).tolist()
                dialogues[number] = _without_turns(places, whole)
                if whole.is_path:
                    unseen[number] = to_json([(place, whole.turns[place]) for place in places])
                else:
                    dropped[number] = len(places)
        texts = [text for dialogue in dialogues for text in dialogue.turns]
        turns = frame_turns(texts, self.tokenizer, self.limits.max_turn_tokens)
        turns = replace(turns, turn_flags=turns.turn_flags | _role_flags(dialogues))
        firsts = offsets_of(lengths_of([dialogue.turns for dialogue in dialogues]))
        tokens = turns.tokens.astype(np.min_scalar_type(self.tokenizer.vocab_size))
        columns = {
            "tokens": pa.LargeListArray.from_arrays(offsets_of(turns.turn_lengths)[firsts], tokens),
            "turn_lengths": pa.LargeListArray.from_arrays(firsts, turns.turn_lengths.astype(np.uint16)),
            "turn_flags": pa.LargeListArray.from_arrays(firsts, turns.turn_flags.astype(np.uint8)),
            "turn_speakers": pa.LargeListArray.from_arrays(firsts, _turn_speakers(codes, firsts)),
            "tokens_hash": exact_hashes(turns)[0],  # equal for dialogues with the same tokens
            "unseen": pa.array(unseen, pa.large_binary()),
            "dropped": dropped,
        }
        return pa.table({"dialogue": chunk["dialogue"], "hash": chunk["hash"], **columns})

    def roles_in(self, tokenised: Iterable[pa.Table]) -> dict[int, str] | None:
        """Returns the roles that speak, by their codes, or None if there is nothing to store: all just take turns."""
        codes, do_alternate = set[int](), True
        for table in filter(len, tokenised):
            speakers, flags = _flattened(table, "turn_speakers"), _flattened(table, "turn_flags")
            codes.update(np.flatnonzero(np.bincount(speakers)).tolist())
            do_alternate &= ((speakers[1:] != speakers[:-1]) | (flags[1:] & int(Flag.FIRST) != 0)).all()
        roles = {code: role for role, code in self.speakers.role_codes.items() if code in codes}
        return None if do_alternate and codes <= {0, 1} else roles

    def pack(self, chunk: pa.Table, form: ShardFormat, keeps_text: bool) -> PackedChunk:
        tokens, lengths, flags, speakers = (_flattened(chunk, field.name) for field in fields(Pack))
        turns = Pack(tokens, lengths.astype(np.int64), flags, speakers)
        packs = list(pack_dialogues(turns, self.limits))
        counts = {
            "dialogues": len(chunk),
            "turns": len(lengths),
            "samples": int(turns.has(Flag.REPLY).sum()),
            "tokens": len(tokens),
            "packs": len(packs),
            "cut turns": int(turns.has(Flag.CUT).sum()),
            "unknown tokens": int((tokens == self.tokenizer.unk_id).sum()),
            "unseen turns": int(chunk["dropped"].to_numpy().sum()),
        }
        references = b"".join(
            to_json(_without_turns(_unseen_turns(whole, self.limits.context_turns), whole).turns) + b"\n"
            for whole in (dialogues_in(chunk) if keeps_text else [])
        )
        rooms = list(map(room_for, packs))
        ends = offsets_of(np.array([form.member(room).record.itemsize for room in rooms]))
        buffers = [None, pa.py_buffer(ends), pa.py_buffer(form.encode(packs))]
        return PackedChunk(
            packs=pa.table({"record": pa.Array.from_buffers(pa.large_binary(), len(packs), buffers), "room": rooms}),
            references=references,
            unseen=b"\n".join([*chunk["unseen"].to_pylist(), b""]),
            counts=Counter(counts),
            fullest_pack=max(int(pack.has(Flag.REPLY).sum()) for pack in packs) if self.limits.allow_large_packs else 0,
        )


@lru_cache(maxsize=1)
def _load_tokenizer(file: Path) -> Tokenizer:
    """Loads the tokenizer once in each worker, so that its cache of words lasts from one task to the next."""
    return Tokenizer(file.read_bytes())


def _flattened(table: pa.Table, name: str) -> np.ndarray:
    return table[name].combine_chunks().flatten().to_numpy()


def _turn_speakers(codes: dict[int, list[int]], firsts: np.ndarray) -> np.ndarray:
    """Returns the speaker of each turn. Those of a dialogue that has no `codes` take turns."""
    speakers = (positions_in(np.diff(firsts)) % 2).astype(np.uint8)
    for number, own in codes.items():
        speakers[firsts[number] : firsts[number + 1]] = own
    return speakers


def _unseen_turns(dialogue: SerializedDialogue, context_turns: int) -> Sequence[int]:
    """Returns the indices of the turns that are in no sample. Dropping them ensures that every pack holds a sample."""
    turns, context_only, _ = dialogue
    if len(context_only) == max(context_only, default=0):  # they all come first, as on most paths
        return range(len(context_only) + 1 - context_turns)
    replies = set(range(1, len(turns))) - set(context_only)
    seen = {index for reply in replies for index in range(reply - context_turns, reply + 1)}
    return [index for index in range(len(turns)) if index not in seen]


def _without_turns(places: Sequence[int], dialogue: SerializedDialogue) -> SerializedDialogue:
    kept, context_only = sorted(set(range(len(dialogue.turns))).difference(places)), set(dialogue.context_only)
    untrained = [place for place, index in enumerate(kept) if place and index in context_only]
    return SerializedDialogue([dialogue.turns[index] for index in kept], untrained)


def _role_flags(dialogues: list[SerializedDialogue]) -> np.ndarray:
    *firsts, count = offsets_of(lengths_of([dialogue.turns for dialogue in dialogues])).tolist()
    flags = np.full(count, int(Flag.REPLY))
    flags[firsts] = Flag.FIRST
    flags[[first + index for first, own in zip(firsts, dialogues, strict=True) for index in own.context_only]] = 0
    return flags
