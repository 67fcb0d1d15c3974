"""Writes and reads shards: WebDataset tars in which each pack is one `.npy` member, of a size that the manifest gives.

So a pack's offset follows from its number, and a ranged read needs no index. A range cannot be checked against the
whole file's checksum, so each pack has a CRC of its own, which covers its key: an intact pack that is misplaced fails.
"""

import hashlib
import io
import tarfile
import zlib
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from itertools import groupby

import numpy as np
from pydantic import PositiveInt

from dbert.errors import DamagedError
from dbert.packing.pack import PACK_TOKENS, SHORTEST_TURN, Pack
from dbert.packing.speakers import alternating, speaker_id
from dbert.storage import Location
from dbert.storage.manifest import FrozenModel, PlainName, check_size

REPAIR_ADVICE = "restore it, or run `dbert prepare --overwrite` again"
FIRST_ROLE_CODE, LAST_ROLE_CODE = 128, 255  # in a stored speaker; those below are numbers within the dialogue
_CRC_BYTES = 4
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class Shard(FrozenModel):
    name: PlainName
    packs: PositiveInt
    size: PositiveInt
    pack_tokens: PositiveInt  # the usual room: a member's capacity in tokens, to which its pack is padded
    other_rooms: dict[int, PositiveInt] = {}  # noqa: RUF012 - the exceptions, by the member's index

    def rooms(self, indices: range) -> list[int]:
        return [self.other_rooms.get(index, self.pack_tokens) for index in indices]

    def key(self, index: int) -> str:
        return f"{self.name.removesuffix('.tar')}-{index:06d}"


class _MemberFormat:
    """Encodes and decodes the tar members that have room for `pack_tokens` tokens."""

    def __init__(self, pack_tokens: int, vocab_size: int, has_speakers: bool) -> None:
        most_turns = pack_tokens // SHORTEST_TURN
        tokens = ("tokens", "<u2" if vocab_size <= 1 << 16 else "<u4", (pack_tokens,))
        lengths, flags = ("turn_lengths", "<u2", (most_turns,)), ("turn_flags", "u1", (most_turns,))
        speakers = [("turn_speakers", "u1", (most_turns,))] * has_speakers
        self._fields, self._has_speakers = [field[0] for field in (tokens, lengths, flags, *speakers)], has_speakers
        self.record = np.dtype([tokens, lengths, flags, *speakers, ("crc32", "<u4")])
        npy = io.BytesIO()
        np.save(npy, np.zeros((), self.record))
        self.npy_header = npy.getvalue()[: -self.record.itemsize]
        self.size = tarfile.BLOCKSIZE * (1 + -(-npy.tell() // tarfile.BLOCKSIZE))

    def encode(self, packs: Sequence[Pack]) -> bytes:
        """Returns the packs' records with no CRC yet, since a CRC depends on where its record will lie."""
        records = np.zeros(len(packs), self.record)
        for field in self._fields:
            for row, pack in zip(records[field], packs, strict=True):
                values = getattr(pack, field)
                row[: len(values)] = values
        return records.tobytes()

    def decode(self, records: bytes, speaker_ids: np.ndarray) -> Iterator[Pack]:
        """Yields the packs. `speaker_ids` has the speaker that each stored byte stands for."""
        array = np.frombuffer(records, self.record)
        lengths = array["turn_lengths"].astype(np.int64)
        sizes = zip(lengths.sum(1).tolist(), np.count_nonzero(lengths, axis=1).tolist(), strict=True)
        speakers = (
            speaker_ids[array["turn_speakers"]] if self._has_speakers else [alternating(lengths.shape[1])] * len(array)
        )
        rows = zip(array["tokens"], lengths, array["turn_flags"], speakers, sizes, strict=True)
        for tokens, own_lengths, flags, own_speakers, (size, turns) in rows:
            yield Pack(tokens[:size].astype(np.int64), own_lengths[:turns], flags[:turns], own_speakers[:turns])


class ShardFormat:
    """Converts between packs, their binary records laid end to end, and tars. A room is a capacity in tokens."""

    def __init__(self, vocab_size: int, roles: Mapping[int, str] | None = None) -> None:
        """`roles` are by their codes, or None if the shards store no speakers."""
        self._vocab_size, self._has_speakers = vocab_size, roles is not None
        self._speaker_ids = np.arange(LAST_ROLE_CODE + 1)
        for code, role in (roles or {}).items():
            self._speaker_ids[code] = speaker_id(role)

    def member(self, room: int) -> _MemberFormat:
        return _member_format(room, self._vocab_size, self._has_speakers)

    def encode(self, packs: Sequence[Pack]) -> bytes:
        return b"".join(self.member(room).encode(list(run)) for room, run in groupby(packs, room_for))

    def decode(self, records: bytes, rooms: Iterable[int]) -> Iterator[Pack]:
        start = 0
        for member, run in groupby(map(self.member, rooms)):
            own = records[start : (start := start + len(list(run)) * member.record.itemsize)]
            yield from member.decode(own, self._speaker_ids)

    def tar_bytes(self, rooms: Iterable[int]) -> int:
        return sum(self.member(room).size * count for room, count in Counter(rooms).items())

    def manifest_entry(self, records: bytes, rooms: Sequence[int]) -> Shard:
        [(usual, _)] = Counter(rooms).most_common(1)
        return Shard(
            name=f"shard-{hashlib.sha256(records).hexdigest()[:16]}.tar",
            packs=len(rooms),
            size=self.tar_bytes(rooms) + len(_END_OF_TAR),
            pack_tokens=usual,
            other_rooms={index: room for index, room in enumerate(rooms) if room != usual},
        )

    def tar(self, shard: Shard, records: bytes) -> bytes:
        """Returns the shard's bytes. Joining the members here takes a tenth of the time that a general writer takes."""
        parts, start = [], 0
        for index, member in enumerate(map(self.member, shard.rooms(range(shard.packs)))):
            record = records[start : (start := start + member.record.itemsize)]
            key, body = shard.key(index), member.npy_header + record[:-_CRC_BYTES]
            size = len(body) + _CRC_BYTES
            parts += [_tar_header(f"{key}.npy".encode(), size), body, _crc(key, body), bytes(-size % tarfile.BLOCKSIZE)]
        return b"".join([*parts, _END_OF_TAR])

    def read(self, folder: Location, shard: Shard, indices: range) -> list[Pack]:
        file, rooms = folder / shard.name, shard.rooms(indices)
        others = [room for index, room in shard.other_rooms.items() if index < indices.start]
        start = self.tar_bytes(others) + (indices.start - len(others)) * self.member(shard.pack_tokens).size
        try:
            content = file.read(start, start + self.tar_bytes(rooms))
        except FileNotFoundError:
            content = b""  # `check_shard_size` says whether the shard is missing or truncated
        records = list(self._verified_records(content, map(shard.key, indices), rooms))
        if len(records) < len(indices):
            check_shard_size(folder, shard)
            raise DamagedError(f"{file} is damaged: pack {indices[len(records)]} fails its checksum; {REPAIR_ADVICE}")
        return list(self.decode(b"".join(records), rooms))

    def _verified_records(self, content: bytes, keys: Iterable[str], rooms: list[int]) -> Iterator[bytes]:
        """Yields the records in part of a tar, and stops at the first whose CRC does not fit its key."""
        from webdataset.tariterators import tar_file_iterator  # it imports torch, which `prepare`'s workers are spared

        with suppress(tarfile.TarError):
            for key, room, member in zip(keys, rooms, tar_file_iterator(io.BytesIO(content)), strict=False):
                npy = member["data"]
                if npy[-_CRC_BYTES:] != _crc(key, npy[:-_CRC_BYTES]):
                    return
                yield npy[-self.member(room).record.itemsize :]


_member_format = cache(_MemberFormat)


def room_for(pack: Pack) -> int:
    """Returns the capacity in tokens of the smallest member that holds the pack."""
    return -(-len(pack.tokens) // PACK_TOKENS) * PACK_TOKENS


@contextmanager
def adding_repair_advice() -> Iterator[None]:
    try:
        yield
    except DamagedError as error:
        raise DamagedError(f"{error}; {REPAIR_ADVICE}") from error


def check_shard_size(folder: Location, shard: Shard) -> None:
    with adding_repair_advice():
        check_size(folder / shard.name, shard.size)


def _crc(key: str, body: bytes) -> bytes:
    return zlib.crc32(key.encode() + body).to_bytes(_CRC_BYTES, "little")


def _tar_header(name: bytes, size: int) -> bytes:
    """Returns a member's header, by writing the name into a nameless header and updating that one's checksum."""
    blank = _nameless_tar_header(size)
    return b"%b%b%06o%b" % (name, blank[len(name) : 148], int(blank[148:154], 8) + sum(name), blank[154:])


@lru_cache
def _nameless_tar_header(size: int) -> bytes:
    header = tarfile.TarInfo()
    header.size = size
    return header.tobuf(tarfile.USTAR_FORMAT)
