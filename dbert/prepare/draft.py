"""Packs a split in the scratch folder, as a draft that is not yet published."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from operator import attrgetter
from pathlib import Path
from typing import Self

import pyarrow as pa

from dbert.data.shard import Shard, ShardFormat
from dbert.data.split import COUNTED, SplitManifest, Totals
from dbert.packing.pack import Pack
from dbert.prepare.encoder import ChunkEncoder
from dbert.prepare.serialized import CHUNK_BYTES, chunk_ends, sizes_in
from dbert.prepare.tables import Concatenation, Rows, write_table
from dbert.prepare.tasks import Tasks
from dbert.storage.manifest import StoredFile

_FEWEST_SHARDS = 32  # each epoch permutes the shards, so there must be enough of them to permute
_MOST_BYTES_A_SHARD = 20 * 2**20
_CHUNKS_A_SECTION = 16  # a section's unseen turns share one file


@dataclass(frozen=True)
class DraftFile:
    name: str
    size: int
    content: Callable[[], bytes]  # called only in the task that writes the file


@dataclass(frozen=True)
class Draft:
    """Holds a packed split. Its manifest is known before any upload, so `prepare` can tell if the data changed."""

    manifest: SplitManifest
    counts: Counter[str]
    other_files: list[DraftFile]  # all but the shards and the manifest
    packed: Concatenation
    form: ShardFormat

    def as_holdout(self, source: str, rest: "Draft") -> Self:
        origin = {"held_out_from": source, "held_out_beside": rest.manifest.fingerprint}
        return replace(self, manifest=self.manifest.model_copy(update=origin))

    def has_the_dialogues_of(self, stored: SplitManifest) -> bool:
        """Tells whether a stored split has the same content, whatever either was held out from."""
        dialogues_of = attrgetter("fingerprint", "references", "unseen")
        return dialogues_of(stored) == dialogues_of(self.manifest)

    def packs(self, numbers: range | None = None) -> Iterator[Pack]:
        wanted = self.packed if numbers is None else self.packed.between(numbers.start, numbers.stop)
        for table in wanted.tables():
            for batch in table.to_batches():
                yield from self.form.decode(*_records_and_rooms(batch))

    def files(self) -> list[DraftFile]:
        shards = zip(self.manifest.shards, self.packed.cut_evenly(len(self.manifest.shards)), strict=True)
        tars = (DraftFile(shard.name, shard.size, partial(_tar, self.form, shard, packs)) for shard, packs in shards)
        return [*self.other_files, *tars]


@dataclass
class _PackingResult:
    counts: Counter[str] = field(default_factory=Counter)
    tar_bytes: int = 0
    fullest_pack: int = 0
    references: list[StoredFile] = field(default_factory=list)
    unseen: list[StoredFile] = field(default_factory=list)


def draft_split(name: str, tokenised: Concatenation, encoder: ChunkEncoder, tasks: Tasks) -> Draft:
    """Packs the tokenised dialogues, divides the packs into shards, and builds the split's manifest."""
    chunks = [tokenised.between(*ends) for ends in pairwise([0, *chunk_ends(map(sizes_in, tokenised.tables()))])]
    sections = [chunks[first : first + _CHUNKS_A_SECTION] for first in range(0, len(chunks), _CHUNKS_A_SECTION)]
    items = tasks.grouped(sections, len(chunks) * CHUNK_BYTES)
    roles = encoder.roles_in(tokenised.tables())
    form = ShardFormat(encoder.tokenizer.vocab_size, roles)
    stage = tasks.run(f"packing {name}", partial(_pack_sections, encoder, form, name != "train"), items)
    counts = sum((each.counts for each in stage.results), Counter[str]())
    packed = Concatenation(Rows(folder / "packs.arrow", 0, each.counts["packs"]) for folder, each in stage)

    size = sum(each.tar_bytes for each in stage.results)
    fewest = -(-len(packed) // max(1, _MOST_BYTES_A_SHARD // (size // len(packed))))
    shards = packed.cut_evenly(min(len(packed), max(_FEWEST_SHARDS, fewest)))
    named = tasks.run(f"sharding {name}", partial(_describe_shards, form), tasks.grouped(shards, size, is_light=True))

    references = [(file, folder) for folder, each in stage for file in each.references]
    unseen = [(file, folder) for folder, each in stage for file in each.unseen]
    if sum(file.size for file, _ in unseen) == counts["dialogues"]:  # every line is empty
        unseen = []
    tokenizer = StoredFile.of(encoder.tokenizer_file.name, encoder.tokenizer.definition)
    fullest = max(each.fullest_pack for each in stage.results) or None
    manifest = SplitManifest(
        totals=Totals(**{column: counts[column] for column in COUNTED}, fullest_pack=fullest),
        limits=encoder.limits,
        tokenizer=tokenizer,
        references=[file for file, _ in references],
        shards=[shard for some in named.results for shard in some],
        roles=roles,
        tokenizer_training=encoder.training,
        unseen=[file for file, _ in unseen],
    )
    files = [(tokenizer, encoder.tokenizer_file.parent), *references, *unseen]
    other_files = [DraftFile(file.name, file.size, (folder / file.name).read_bytes) for file, folder in files]
    return Draft(manifest, counts, other_files, packed, form)


def _pack_sections(
    encoder: ChunkEncoder, form: ShardFormat, keeps_text: bool, sections: list[list[Concatenation]], folder: Path
) -> _PackingResult:
    result = _PackingResult()

    def store(name: str, content: bytes) -> StoredFile:
        file = StoredFile.of(name, content)
        (folder / file.name).write_bytes(content)
        return file

    def packs() -> Iterator[pa.Table]:
        for section in sections:
            parts = [encoder.pack(chunk.read(), form, keeps_text) for chunk in section]
            result.unseen.append(store("unseen-{digest}.jsonl", b"".join(part.unseen for part in parts)))
            for part in parts:
                result.counts += part.counts
                result.tar_bytes += form.tar_bytes(part.packs["room"].to_pylist())
                result.fullest_pack = max(result.fullest_pack, part.fullest_pack)
                result.references += [store("text-{digest}.jsonl", part.references)] if keeps_text else []
                yield part.packs

    write_table(folder / "packs.arrow", packs())
    return result


def _describe_shards(form: ShardFormat, shards: list[Concatenation], folder: Path) -> list[Shard]:
    return [form.manifest_entry(*_records_and_rooms(packs.read())) for packs in shards]


def _tar(form: ShardFormat, shard: Shard, packs: Concatenation) -> bytes:
    return form.tar(shard, _records_and_rooms(packs.read())[0])


def _records_and_rooms(packs: pa.Table | pa.RecordBatch) -> tuple[bytes, list[int]]:
    return b"".join(packs["record"].to_pylist()), packs["room"].to_pylist()
