"""A shard: a WebDataset tar in which every pack is one `.npy` member of the same size.

So a pack's offset follows from its number, and a ranged read needs no index. A range cannot be checked against the
whole file's checksum, so each pack has a CRC of its own, which covers its key: a sound pack in the wrong place fails.
"""

import hashlib
import io
import tarfile
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress

import numpy as np
from pydantic import PositiveInt
from webdataset.tariterators import tar_file_iterator
from webdataset.writer import TarWriter

from dbert.data.pack import SHORTEST_TURN, Pack
from dbert.errors import DamagedError
from dbert.manifest import PlainName, Record, check_size
from dbert.storage import Location

WAY_OUT = "restore it, or run `dbert prepare --overwrite` again"
_CRC_BYTES = 4


class Shard(Record):
    name: PlainName
    packs: PositiveInt
    size: PositiveInt

    def key(self, index: int) -> str:
        return _key(self.name, index)


class ShardFormat:
    def __init__(self, pack_tokens: int, vocab_size: int) -> None:
        most_turns = pack_tokens // SHORTEST_TURN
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

    def encode(self, pack: Pack) -> bytes:
        """A pack's record, short of its CRC, which depends on where it will lie."""
        record = np.zeros((), self.record)
        for field, values in vars(pack).items():
            record[field][: len(values)] = values
        return record.tobytes()[:-_CRC_BYTES]

    def write(self, records: list[bytes]) -> tuple[Shard, bytes]:
        name = f"shard-{hashlib.sha256(b''.join(records)).hexdigest()[:16]}.tar"
        tar = io.BytesIO()
        with TarWriter(tar, encoder=False, mtime=0, user="dbert", group="dbert") as writer:
            for index, record in enumerate(records):
                key, body = _key(name, index), self._npy_header + record
                writer.write({"__key__": key, "npy": body + _crc(key, body)})
        return Shard(name=name, packs=len(records), size=tar.tell()), tar.getvalue()

    def read(self, folder: Location, shard: Shard, indices: range) -> list[Pack]:
        file = folder / shard.name
        try:
            content = file.read(indices.start * self.member_size, indices.stop * self.member_size)
        except FileNotFoundError:
            content = b""  # `check_shard_size` says which it is, missing or cut
        packs = list(self._sound_packs(content, map(shard.key, indices)))
        if len(packs) < len(indices):
            check_shard_size(folder, shard)
            raise DamagedError(f"{file} is damaged: pack {indices[len(packs)]} fails its checksum; {WAY_OUT}")
        return packs

    def _sound_packs(self, content: bytes, keys: Iterable[str]) -> Iterator[Pack]:
        """Stops at the first member that is not the pack expected there."""
        with suppress(tarfile.TarError):
            for key, member in zip(keys, tar_file_iterator(io.BytesIO(content)), strict=False):
                npy = member["data"]
                if npy[-_CRC_BYTES:] != _crc(key, npy[:-_CRC_BYTES]):
                    return
                record = np.frombuffer(npy[-self.record.itemsize :], self.record)[0]
                turns = np.count_nonzero(record["turn_lengths"])
                lengths = record["turn_lengths"][:turns].astype(np.int64)
                yield Pack(record["tokens"][: lengths.sum()].astype(np.int64), lengths, record["turn_flags"][:turns])


def check_shard_size(folder: Location, shard: Shard) -> None:
    try:
        check_size(folder / shard.name, shard.size)
    except DamagedError as damage:
        raise DamagedError(f"{damage}; {WAY_OUT}") from None


def _key(shard_name: str, index: int) -> str:
    return f"{shard_name.removesuffix('.tar')}-{index:06d}"


def _crc(key: str, body: bytes) -> bytes:
    return zlib.crc32(key.encode() + body).to_bytes(_CRC_BYTES, "little")
