"""A split that is tokenised and packed in a temporary file, and not yet published."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import IO

import numpy as np

from dbert.corpus.layouts import Dialogue
from dbert.data.pack import Flag, Limits, Turn, pack_dialogues
from dbert.data.shard import Shard, ShardFormat
from dbert.data.split import SplitManifest, Totals
from dbert.data.tokenizer import Tokenizer
from dbert.manifest import StoredFile
from dbert.storage import Location

_FEWEST_SHARDS = 32  # each epoch permutes the shards, so there must be enough of them to permute
_MOST_PACKS_A_SHARD = 8192
_DIALOGUES_A_TOKENIZER_CALL = 2048
_OWN_FILE = re.compile(r"(shard|tokenizer|text)-[0-9a-f]{16}\.\w+")


class Draft:
    """Its manifest is known before a byte is uploaded, so `prepare` can tell the same input from another."""

    def __init__(
        self,
        name: str,
        dialogues: Iterable[Dialogue],
        tokenizer: Tokenizer,
        limits: Limits,
        scratch: IO[bytes],
        held_out_from: str | None,
    ) -> None:
        self.name = name
        self._tokenizer, self._limits, self._scratch = tokenizer, limits, scratch
        self._format = ShardFormat(limits.pack_tokens, tokenizer.vocab_size)
        self._counts: Counter[str] = Counter()
        self._references = bytearray()
        for pack in pack_dialogues(self._tokenized(dialogues), limits):
            scratch.write(self._format.encode(pack))
            self._counts.update(packs=1, samples=int(pack.has(Flag.REPLY).sum()))
        self._record_size = scratch.tell() // self._counts["packs"]
        self.manifest = SplitManifest(
            totals=Totals(**{field: self._counts[field] for field in Totals.model_fields}),
            limits=limits,
            tokenizer=StoredFile.of("tokenizer-{digest}.json", tokenizer.definition),
            references=StoredFile.of("text-{digest}.jsonl", bytes(self._references)) if self._references else None,
            shards=[shard for shard, _ in self._shards()],
            held_out_from=held_out_from,
        )

    @property
    def unknown_share(self) -> float:
        return self._counts["unknown tokens"] / (self._counts["tokens"] - 2 * self._counts["turns"])

    @property
    def cut_share(self) -> float:
        return self._counts["cut turns"] / self._counts["turns"]

    def publish(self, folder: Location) -> None:
        for name, content in self._files():
            (folder / name).publish(content)
        self.manifest.publish(folder)

    def is_whole_in(self, folder: Location) -> bool:
        try:
            return all((folder / name).read() == content for name, content in self._files())
        except FileNotFoundError:
            return False

    def clear_older_files(self, folder: Location) -> None:
        """By the form of their names, since the manifest that listed them may be damaged."""
        for name in set(folder.children()) - self.manifest.file_names:
            if _OWN_FILE.fullmatch(name):
                (folder / name).delete()

    def _files(self) -> Iterator[tuple[str, bytes]]:
        yield self.manifest.tokenizer.name, self._tokenizer.definition
        if self.manifest.references:
            yield self.manifest.references.name, bytes(self._references)
        for shard, tar in self._shards():
            yield shard.name, tar

    def _tokenized(self, dialogues: Iterable[Dialogue]) -> Iterator[list[Turn]]:
        remaining = iter(dialogues)
        while chunk := list(islice(remaining, _DIALOGUES_A_TOKENIZER_CALL)):
            encoded = self._tokenizer.encode([text for dialogue in chunk for text in dialogue])
            turns = [Turn.framed(ids, self._tokenizer, self._limits) for ids in encoded]
            self._counts.update(
                {
                    "dialogues": len(chunk),
                    "turns": len(turns),
                    "tokens": sum(len(turn.tokens) for turn in turns),
                    "cut turns": sum(turn.is_cut for turn in turns),
                    "unknown tokens": sum(turn.tokens.count(self._tokenizer.unk_id) for turn in turns),
                }
            )
            unclaimed = iter(turns)
            for dialogue in chunk:
                if self.name != "train":
                    self._references += json.dumps(dialogue, ensure_ascii=False).encode() + b"\n"
                yield list(islice(unclaimed, len(dialogue)))

    def _shards(self) -> Iterator[tuple[Shard, bytes]]:
        packs = self._counts["packs"]
        shards = min(packs, max(_FEWEST_SHARDS, -(-packs // _MOST_PACKS_A_SHARD)))
        self._scratch.seek(0)
        for size in np.diff(np.arange(shards + 1) * packs // shards):
            yield self._format.write([self._scratch.read(self._record_size) for _ in range(size)])
