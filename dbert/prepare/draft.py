"""A split that is tokenised and packed in temporary files, and not yet published."""

import os
import re
from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from itertools import pairwise
from operator import attrgetter
from tempfile import TemporaryFile

from dbert.data.shard import ShardFormat
from dbert.data.split import COUNTED, SplitManifest, Totals
from dbert.packing.pack import Flag, Pack
from dbert.prepare.encoder import Encoder, PackedChunk
from dbert.storage import Location
from dbert.storage.manifest import StoredFile
from dbert.tokenizer.vocabulary import Training

_FEWEST_SHARDS = 32  # each epoch permutes the shards, so there must be enough of them to permute
_MOST_BYTES_A_SHARD = 20 * 2**20
_BYTES_A_FILE_OF_UNSEEN = 2**22
_OWN_FILE = re.compile(r"(shard|tokenizer|text|unseen)-[0-9a-f]{16}\.\w+|\.[0-9a-f]{32}\.partial")


class Draft(AbstractContextManager["Draft"]):
    """Its manifest is known before a byte is uploaded, so `prepare` can tell the same input from another."""

    def __init__(self, parts: Iterable[PackedChunk], encoder: Encoder, training: Training | None) -> None:
        self._tokenizer, self._format = encoder.tokenizer, ShardFormat(encoder.tokenizer.vocab_size)
        self._rooms = array("i")
        self._records, self._text, self._unseen = (TemporaryFile() for _ in range(3))  # noqa: SIM115 - closed on leaving
        self.counts: Counter[str] = Counter()
        references = []
        for part in parts:
            self._records.write(part.records)
            self._rooms.extend(part.rooms)
            self._text.write(part.references)
            self._unseen.write(part.unseen)
            self.counts += part.counts
            if part.references:
                references.append(StoredFile.of("text-{digest}.jsonl", part.references))
        samples = (int(pack.has(Flag.REPLY).sum()) for pack in self.packs())
        fullest = max(samples) if encoder.limits.allow_large_packs else None
        self.manifest = SplitManifest(
            totals=Totals(**{field: self.counts[field] for field in COUNTED}, fullest_pack=fullest),
            limits=encoder.limits,
            tokenizer=StoredFile.of("tokenizer-{digest}.json", self._tokenizer.definition),
            references=references,
            shards=[self._format.describe(*shard) for shard in self._shards()],
            tokenizer_training=training,
            unseen=[StoredFile.of("unseen-{digest}.jsonl", content) for content in self._files_of_unseen()],
        )

    def __exit__(self, *_: object) -> None:
        self._records.close()
        self._text.close()
        self._unseen.close()

    def mark_held_out(self, source: str, rest: "Draft") -> None:
        origin = {"held_out_from": source, "held_out_beside": rest.manifest.fingerprint}
        self.manifest = self.manifest.model_copy(update=origin)

    def has_the_dialogues_of(self, stored: SplitManifest) -> bool:
        """Wherever they were drawn from."""
        dialogues_of = attrgetter("fingerprint", "references", "unseen")
        return dialogues_of(stored) == dialogues_of(self.manifest)

    def packs(self) -> Iterator[Pack]:
        for records, rooms in self._shards():
            yield from self._format.decode(records, rooms)

    def files(self) -> Iterator[tuple[str, bytes]]:
        """All but the manifest."""
        yield self.manifest.tokenizer.name, self._tokenizer.definition
        self._text.seek(0)
        for file in self.manifest.references:
            yield file.name, self._text.read(file.size)
        yield from zip((file.name for file in self.manifest.unseen), self._files_of_unseen(), strict=True)
        for shard, (records, _) in zip(self.manifest.shards, self._shards(), strict=True):
            yield shard.name, self._format.tar(shard, records)

    def is_whole_in(self, folder: Location) -> bool:
        try:
            return all((folder / name).read() == content for name, content in self.files())
        except FileNotFoundError:
            return False

    def clear_older_files(self, folder: Location) -> None:
        """By the form of their names, since the manifest that listed them may be damaged, or was never written."""
        for name in set(folder.children()) - self.manifest.file_names:
            if _OWN_FILE.fullmatch(name):
                (folder / name).delete()

    def _files_of_unseen(self) -> Iterator[bytes]:
        """None, if every dialogue's line is empty."""
        has_any = self._unseen.seek(0, os.SEEK_END) > self.counts["dialogues"]
        self._unseen.seek(0)
        while has_any and (content := self._unseen.read(_BYTES_A_FILE_OF_UNSEEN) + self._unseen.readline()):
            yield content

    def _shards(self) -> Iterator[tuple[bytes, Sequence[int]]]:
        """The records of each, and their rooms."""
        packs, mean_size = len(self._rooms), self._format.tar_bytes(self._rooms) // len(self._rooms)
        shards = min(packs, max(_FEWEST_SHARDS, -(-packs // max(1, _MOST_BYTES_A_SHARD // mean_size))))
        self._records.seek(0)
        for start, stop in pairwise(number * packs // shards for number in range(shards + 1)):
            rooms = self._rooms[start:stop]
            yield self._records.read(sum(self._format.member(room).record.itemsize for room in rooms)), rooms
