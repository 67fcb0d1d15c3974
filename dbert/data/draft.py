"""A split that is tokenised and packed in temporary files, and not yet published."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from tempfile import TemporaryFile

import numpy as np

from dbert.data.encoding import Encoded, Encoder
from dbert.data.pack import Pack
from dbert.data.split import SplitManifest, Totals
from dbert.data.vocabulary import Training
from dbert.manifest import StoredFile
from dbert.storage import Location

_FEWEST_SHARDS = 32  # each epoch permutes the shards, so there must be enough of them to permute
_MOST_BYTES_A_SHARD = 20 * 2**20
_OWN_FILE = re.compile(r"(shard|tokenizer|text)-[0-9a-f]{16}\.\w+|\.[0-9a-f]{32}\.partial")


class Draft(AbstractContextManager["Draft"]):
    """Its manifest is known before a byte is uploaded, so `prepare` can tell the same input from another."""

    def __init__(
        self, parts: Iterable[Encoded], encoder: Encoder, held_out_from: str | None, training: Training | None
    ) -> None:
        self._format, self._tokenizer = encoder.format, encoder.tokenizer
        self._records, self._text = TemporaryFile(), TemporaryFile()  # noqa: SIM115 - closed on leaving
        self.counts: Counter[str] = Counter()
        references = []
        for part in parts:
            self._records.write(part.records)
            self._text.write(part.references)
            self.counts += part.counts
            if part.references:
                references.append(StoredFile.of("text-{digest}.jsonl", part.references))
        self.manifest = SplitManifest(
            totals=Totals(**{field: self.counts[field] for field in Totals.model_fields}),
            limits=encoder.limits,
            tokenizer=StoredFile.of("tokenizer-{digest}.json", self._tokenizer.definition),
            references=references,
            shards=[self._format.describe(records) for records in self._records_by_shard()],
            held_out_from=held_out_from,
            tokenizer_training=training,
        )

    def __exit__(self, *_: object) -> None:
        self._records.close()
        self._text.close()

    def packs(self) -> Iterator[Pack]:
        for records in self._records_by_shard():
            yield from self._format.decode(records)

    def files(self) -> Iterator[tuple[str, bytes]]:
        """All but the manifest."""
        yield self.manifest.tokenizer.name, self._tokenizer.definition
        self._text.seek(0)
        for file in self.manifest.references:
            yield file.name, self._text.read(file.size)
        for shard, records in zip(self.manifest.shards, self._records_by_shard(), strict=True):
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

    def _records_by_shard(self) -> Iterator[bytes]:
        packs, most_packs = self.counts["packs"], max(1, _MOST_BYTES_A_SHARD // self._format.member_size)
        shards = min(packs, max(_FEWEST_SHARDS, -(-packs // most_packs)))
        self._records.seek(0)
        for size in np.diff(np.arange(shards + 1) * packs // shards):
            yield self._records.read(size * self._format.record.itemsize)
