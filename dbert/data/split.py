"""Reads a prepared split: a folder of shards, a tokenizer, and the manifest that lists them."""

import hashlib
import json
import math
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import permutations, zip_longest
from typing import Annotated, Any, Self

from pydantic import Field, PositiveInt, SerializerFunctionWrapHandler, model_serializer, model_validator

from dbert.corpus.splits import SPLITS
from dbert.data.shard import FIRST_ROLE_CODE, LAST_ROLE_CODE, Shard, ShardFormat, adding_repair_advice, check_shard_size
from dbert.errors import DamagedError, UserError
from dbert.packing.pack import Limits, Pack, unpack_dialogues
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST, FrozenModel, Manifest, StoredFile
from dbert.storage.migrations import DATA_SET
from dbert.tokenizer.framing import frame_turns
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import Training

COUNTED = ("dialogues", "turns", "samples", "tokens", "packs")

RoleCode = Annotated[int, Field(ge=FIRST_ROLE_CODE, le=LAST_ROLE_CODE)]


class Totals(FrozenModel):
    """Holds a split's counts. What a pack repeats as context counts once, and tokens include `[CLS]` and `[SEP]`."""

    dialogues: PositiveInt
    turns: PositiveInt
    samples: PositiveInt
    tokens: PositiveInt
    packs: PositiveInt
    fullest_pack: PositiveInt | None = None  # in samples; set only above the default limits, where packs differ most

    @property
    def counts(self) -> dict[str, int]:
        return {name: getattr(self, name) for name in COUNTED}

    @property
    def samples_a_pack(self) -> float:
        return self.samples / self.packs

    @property
    def reply_tokens(self) -> float:
        """Estimates the tokens that the decoder predicts, which are all of a reply's but `[CLS]`."""
        return self.samples * (self.tokens / self.turns - 1)

    def packs_for(self, samples: int) -> int:
        """Converts a batch size in samples to packs. It gives fewer where full packs could double the batch."""
        mean, packs = self.samples_a_pack, max(1, round(samples / self.samples_a_pack))
        excess = self.fullest_pack - mean if self.fullest_pack else 0  # in a sum of n packs, it grows as sqrt(n)
        while packs * mean + math.sqrt(packs) * excess > 2 * samples and (packs - 1) * mean >= samples / 2:
            packs -= 1
        return packs


class SplitManifest(Manifest):
    FORMAT = DATA_SET

    totals: Totals
    limits: Limits
    tokenizer: StoredFile
    references: list[StoredFile]  # the raw text, a JSON list of turns a line, in the packs' order; not for train
    shards: list[Shard]
    roles: dict[RoleCode, str] | None = None  # those that speak, by their codes; None if the shards store no speakers
    held_out_from: str | None = None  # the split whose input `--holdout` drew these dialogues from
    held_out_beside: str | None = None  # the fingerprint of what that split kept
    tokenizer_training: Training | None = None
    unseen: list[StoredFile] = Field(default_factory=list)  # a line per dialogue: the turns that no reply sees

    @model_validator(mode="after")
    def _check_packs(self) -> Self:
        if sum(shard.packs for shard in self.shards) != self.totals.packs:
            raise ValueError("its shards do not add up to its total of packs")
        return self

    @model_serializer(mode="wrap")
    def _omit_empty_unseen(self, serialize: SerializerFunctionWrapHandler) -> dict[str, Any]:
        return {name: value for name, value in serialize(self).items() if value or name != "unseen"}

    @property
    def fingerprint(self) -> str:
        """Returns a hash of all that a run learns from. The shards' names suffice, being hashes of their content."""
        parts = [self.tokenizer.sha256, self.limits.model_dump(), [shard.name for shard in self.shards]]
        return hashlib.sha256(json.dumps([*parts, self.roles] if self.roles else parts).encode()).hexdigest()[:16]

    @property
    def role_names(self) -> list[str]:
        return list((self.roles or {}).values())

    @property
    def file_names(self) -> set[str]:
        files = (self.tokenizer, *self.references, *self.unseen)
        return {file.name for file in files} | {shard.name for shard in self.shards}


@dataclass(frozen=True)
class Span:
    """Names packs that lie side by side in one shard, so that one ranged read fetches them."""

    shard: Shard
    indices: range

    def __hash__(self) -> int:
        return hash((self.shard.name, self.indices))


def spans_in(shards: list[Shard], packs: range) -> Iterator[Span]:
    """Yields the spans that hold `packs`, which are numbered along `shards` laid end to end."""
    start = 0
    for shard in shards:
        if indices := range(max(packs.start - start, 0), min(packs.stop - start, shard.packs)):
            yield Span(shard, indices)
        start += shard.packs


@dataclass(frozen=True)
class Split:
    folder: Location
    manifest: SplitManifest

    @classmethod
    def find(cls, data: Location, name: str) -> Self | None:
        with adding_repair_advice():
            manifest = SplitManifest.find(data / name)
        return cls(data / name, manifest) if manifest else None

    @classmethod
    def open(cls, data: Location, name: str) -> Self:
        if split := cls.find(data, name):
            if (source := split.manifest.held_out_from) and (rest := cls.find(data, source)):
                split.check_drawn_with(rest)
            return split
        raise UserError(
            f"{data} has no {name} split: {data / name / MANIFEST} does not exist; "
            "check the URL, or make it with `dbert prepare`"
        )

    @cached_property
    def tokenizer(self) -> Tokenizer:
        with adding_repair_advice():
            return Tokenizer(self.manifest.tokenizer.read(self.folder))

    def check_drawn_with(self, other: "Split") -> None:
        """Refuses this split if it was held out from an input other than the one that `other` now holds."""
        source, beside = self.manifest.held_out_from, self.manifest.held_out_beside
        if beside and other.folder.url.endswith(f"/{source}") and other.manifest.fingerprint != beside:
            raise UserError(
                f"{self.folder} was not held out from what {other.folder} now holds, so the two may share dialogues; "
                "run `dbert prepare --holdout N --overwrite` to its end"
            )

    def check_shard_sizes(self) -> None:
        """Finds a missing or truncated shard now, rather than hours into a run."""
        with ThreadPoolExecutor(16) as pool:
            list(pool.map(partial(check_shard_size, self.folder), self.manifest.shards))

    def read(self, span: Span) -> list[Pack]:
        try:
            return ShardFormat(self.tokenizer.vocab_size, self.manifest.roles).read(
                self.folder, span.shard, span.indices
            )
        except DamagedError:
            if (now := SplitManifest.find(self.folder)) and now.fingerprint == self.manifest.fingerprint:
                raise
            raise UserError(
                f"{self.folder} was {'replaced' if now else 'deleted'} while it was being read. To go on with a run, "
                "prepare the earlier input into another folder, and give that as --data"
            ) from None

    def packs(self, numbers: range | None = None) -> Iterator[Pack]:
        """Yields the packs with these numbers, or all of them, in the stored order."""
        numbers = range(self.manifest.totals.packs) if numbers is None else numbers
        for span in spans_in(self.manifest.shards, numbers):
            yield from self.read(span)

    def dialogues(self) -> Iterator[list[str]]:
        """Yields each dialogue's turns: the raw text where the split keeps it, and otherwise decoded tokens."""
        if not self.manifest.references:
            yield from ([self.tokenizer.decode(turn) for turn in turns] for turns in unpack_dialogues(self.packs()))
        yield from map(json.loads, self._lines_of(self.manifest.references))

    def whole_dialogues(self) -> Iterator[list[str]]:
        """Yields the dialogues with the turns that no reply sees put back, so that a tree's path starts at its root."""
        for turns, line in zip_longest(self.dialogues(), self._lines_of(self.manifest.unseen)):
            if line:
                places, texts = zip(*json.loads(line), strict=True)
                unseen = texts if self.manifest.references else self._tokenise_and_decode(texts)
                for place, text in zip(places, unseen, strict=True):
                    turns.insert(place, text)
            yield turns

    def _tokenise_and_decode(self, texts: Sequence[str]) -> list[str]:
        framed = frame_turns(texts, self.tokenizer, self.manifest.limits.max_turn_tokens)
        return [self.tokenizer.decode(turn.tolist()) for turn in framed.turns()]

    def _lines_of(self, files: list[StoredFile]) -> Iterator[bytes]:
        for file in files:
            with adding_repair_advice():
                lines = file.read(self.folder).splitlines()
            yield from lines


def find_splits(data: Location) -> dict[str, Split]:
    splits = {name: split for name in SPLITS if (split := Split.find(data, name))}
    for split, other in permutations(splits.values(), 2):
        split.check_drawn_with(other)
    return splits


def splits_at(url: Location) -> list[Split]:
    """Returns the splits of the data set or the split's folder at `url`. The list is empty for any other URL."""
    try:
        if not url.is_folder():
            return []
    except FileNotFoundError:
        return []

    def split_in(folder: Location) -> Split | None:
        has_shards = any(re.fullmatch(r"shard-[0-9a-f]{16}\.tar", name) for name in folder.children())
        return Split(folder, manifest) if has_shards and (manifest := SplitManifest.find(folder)) else None

    entries = url.entries()
    folders = [url, *(url / name for name in SPLITS if (name, True) in entries)]
    return list(filter(None, map(split_in, folders)))
