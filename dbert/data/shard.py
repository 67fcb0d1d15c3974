"""A shard: a WebDataset tar in which every pack is one `.npy` member, all of one size.

So a pack's offset follows from its number, and a ranged read needs no index. A range cannot be checked against the
whole file's checksum, so each pack has a CRC of its own, which covers its key: a sound pack in the wrong place fails.
"""

import hashlib
import io
import tarfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import fields
from functools import cache

import numpy as np
from pydantic import PositiveInt

from dbert.data.pack import PACK_TOKENS, SHORTEST_TURN, Pack
from dbert.errors import DamagedError
from dbert.manifest import PlainName, Record, check_size
from dbert.storage import Location

WAY_OUT = "restore it, or run `dbert prepare --overwrite` again"
_CRC_BYTES = 4
_END_OF_TAR = bytes(2 * tarfile.BLOCKSIZE)


class Shard(Record):
    name: PlainName
    packs: PositiveInt
    size: PositiveInt
    pack_tokens: PositiveInt  # the room in each member

    def key(self, index: int) -> str:
        return f"{self.name.removesuffix('.tar')}-{index:06d}"


class ShardFormat:
    def __init__(self, pack_tokens: int, vocab_size: int) -> None:
        self.pack_tokens, most_turns = pack_tokens, pack_tokens // SHORTEST_TURN
        self.record = np.dtype(
            [
                ("tokens", "<u2" if vocab_size <= 1 << 16 else "<u4", (pack_tokens,)),
                ("turn_lengths", "<u2", (most_turns,)),
                ("turn_flags", "u1", (most_turns,)),
                ("crc32", "<u4"),
            ]
        )
        npy = io.BytesIO()
        np.save(npy, np.zeros((), self.record))
        self._npy_header = npy.getvalue()[: -self.record.itemsize]
        self.member_size = tarfile.BLOCKSIZE * (1 + -(-npy.tell() // tarfile.BLOCKSIZE))

    def encode(self, packs: Sequence[Pack]) -> bytes:
        """Their records, with no CRC yet, since that depends on where each will lie."""
        records = np.zeros(len(packs), self.record)
        for field in fields(Pack):
            for row, pack in zip(records[field.name], packs, strict=True):
                values = getattr(pack, field.name)
                row[: len(values)] = values
        return records.tobytes()

    def decode(self, records: bytes) -> Iterator[Pack]:
        array = np.frombuffer(records, self.record)
        lengths = array["turn_lengths"].astype(np.int64)
        sizes = zip(lengths.sum(1).tolist(), np.count_nonzero(lengths, axis=1).tolist(), strict=True)
        for tokens, own_lengths, flags, (size, turns) in zip(
            array["tokens"], lengths, array["turn_flags"], sizes, strict=True
        ):
            yield Pack(tokens[:size].astype(np.int64), own_lengths[:turns], flags[:turns])

    def describe(self, records: bytes) -> Shard:
        packs = len(records) // self.record.itemsize
        name = f"shard-{hashlib.sha256(records).hexdigest()[:16]}.tar"
        size = packs * self.member_size + len(_END_OF_TAR)
        return Shard(name=name, packs=packs, size=size, pack_tokens=self.pack_tokens)

    def tar(self, shard: Shard, records: bytes) -> bytes:
        """Joined here from tarfile's headers, in a fifth of the time that a writer of any tar takes."""
        parts, size = [], self.record.itemsize
        header = tarfile.TarInfo()
        header.size = len(self._npy_header) + size
        padding = bytes(-header.size % tarfile.BLOCKSIZE)
        for index in range(shard.packs):
            key, body = shard.key(index), self._npy_header + records[index * size : (index + 1) * size - _CRC_BYTES]
            header.name = f"{key}.npy"
            parts += [header.tobuf(tarfile.USTAR_FORMAT), body, _crc(key, body), padding]
        return b"".join([*parts, _END_OF_TAR])

    def read(self, folder: Location, shard: Shard, indices: range) -> list[Pack]:
        file = folder / shard.name
        try:
            content = file.read(indices.start * self.member_size, indices.stop * self.member_size)
        except FileNotFoundError:
            content = b""  # `check_shard_size` says which it is, missing or cut
        packs = list(self.decode(b"".join(self._sound_records(content, map(shard.key, indices)))))
        if len(packs) < len(indices):
            check_shard_size(folder, shard)
            raise DamagedError(f"{file} is damaged: pack {indices[len(packs)]} fails its checksum; {WAY_OUT}")
        return packs

    def _sound_records(self, content: bytes, keys: Iterable[str]) -> Iterator[bytes]:
        """Stops at the first member that is not the pack expected there."""
        from webdataset.tariterators import tar_file_iterator  # it imports torch, which `prepare`'s workers are spared

        with suppress(tarfile.TarError):
            for key, member in zip(keys, tar_file_iterator(io.BytesIO(content)), strict=False):
                npy = member["data"]
                if npy[-_CRC_BYTES:] != _crc(key, npy[:-_CRC_BYTES]):
                    return
                yield npy[-self.record.itemsize :]


shard_format = cache(ShardFormat)


def room_for(pack: Pack) -> int:
    return -(-len(pack.tokens) // PACK_TOKENS) * PACK_TOKENS


def check_shard_size(folder: Location, shard: Shard) -> None:
    try:
        check_size(folder / shard.name, shard.size)
    except DamagedError as damage:
        raise DamagedError(f"{damage}; {WAY_OUT}") from None


def _crc(key: str, body: bytes) -> bytes:
    return zlib.crc32(key.encode() + body).to_bytes(_CRC_BYTES, "little")
