"""Sources to open files, through globs, folders, compression and archives. Archives are streamed, never extracted."""

import bz2
import gzip
import io
import lzma
import re
import shutil
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from fnmatch import fnmatchcase
from tempfile import TemporaryFile
from typing import IO, Any, cast

from dbert.corpus.findings import encodable
from dbert.corpus.readers.workbook import is_workbook, sheets
from dbert.errors import UserError, is_full_disk, one_line
from dbert.storage import Location, files_at

_MOST_WRAPPINGS = 8
_ZIP = re.compile(rb"PK(\x03\x04|\x05\x06)")
_TAR = re.compile(rb".{257}ustar[\0 ]", re.DOTALL)
_CANNOT_OPEN = re.compile(rb"Rar!\x1a|7z\xbc\xaf")
_SPREADSHEET = re.compile(r"\.(xls|ods|numbers)$", re.IGNORECASE)
# A data set may lie among the files that it is made of, and its held-out text must not come back into train.
_PREPARED = re.compile(r"(train|validation|test)/(manifest\.json|(shard|tokenizer|text)-[0-9a-f]{16}\.\w+)$")
_HIDDEN = re.compile(r"(^|/)(\.(?!\.?/)|__MACOSX/)")


def _open_zstd(stream: IO[bytes]) -> Any:
    import pyarrow  # takes a moment, and few files need it

    return pyarrow.CompressedInputStream(stream, "zstd")


_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": _open_zstd,
}


@dataclass(frozen=True)
class File:
    name: str  # corpus.zip/train.zip/dialogues.txt
    stream: io.BufferedReader
    is_chosen: bool  # by the user, and not just found in a folder or an archive
    wrappings: int = 0

    def starts_with(self, magic: re.Pattern[bytes] | bytes) -> bool:
        return bool(re.match(magic, self.stream.peek(512)))

    @contextmanager
    def seekable(self) -> Iterator[IO[bytes]]:
        """Zip and Parquet keep their index at the end."""
        if not self.wrappings and self.stream.seekable():
            yield self.stream
            return
        with TemporaryFile() as copy:
            shutil.copyfileobj(self.stream, copy)
            yield copy


def locations_in(source: Location) -> list[Location]:
    try:
        return [each for each in files_at(source) if each == source or not _PREPARED.search(str(each))]
    except FileNotFoundError:
        raise UserError(f"{source} does not exist") from None


def is_wrapped(start: bytes) -> bool:
    """Whether a file that starts so is compressed, or an archive."""
    return any(re.match(magic, start) for magic in _DECOMPRESSORS) or bool(_ZIP.match(start) or _TAR.match(start))


class Files:
    def __init__(self, pattern: str | None) -> None:
        self._pattern = pattern

    def at(self, location: Location, is_chosen: bool, block_bytes: int | None = None) -> Iterator[File]:
        """The file, or those that it holds. Each is open until the next one is asked for."""
        with reporting_damage(name := encodable(str(location))), location.stream(block_bytes) as stream:
            yield from self._unwrapped(File(name, stream, is_chosen))

    def _unwrapped(self, file: File) -> Iterator[File]:
        if file.wrappings > _MOST_WRAPPINGS:
            raise UserError(f"{file.name} is inside more than {_MOST_WRAPPINGS} archives; unpack it")
        is_wanted = file.is_chosen or self._matches(file.name)
        if is_wanted and _SPREADSHEET.search(file.name):
            raise UserError(f"{file.name} is a spreadsheet that dbert cannot open; save it as xlsx or CSV")
        if is_wanted and file.starts_with(_CANNOT_OPEN):
            raise UserError(f"{file.name} is a RAR or 7z archive; unpack it")
        inner = replace(file, wrappings=file.wrappings + 1)
        for magic, decompress in _DECOMPRESSORS.items():
            if file.starts_with(magic):
                yield from self._unwrapped(replace(inner, stream=io.BufferedReader(decompress(file.stream))))
                return
        if file.starts_with(_ZIP) or file.starts_with(_TAR):
            for path, stream in _zip_members(file) if file.starts_with(_ZIP) else _tar_members(file):
                name = f"{file.name}/{encodable(path)}"
                if not _HIDDEN.search(path):
                    with reporting_damage(name):
                        yield from self._unwrapped(replace(inner, name=name, stream=stream, is_chosen=False))
        elif is_wanted:
            yield file

    def _matches(self, name: str) -> bool:
        """The pattern may name the file, or a folder or an archive that holds it."""
        return not self._pattern or fnmatchcase(f"/{name}/", f"*/{self._pattern.removeprefix('*/').strip('/')}/*")


def _zip_members(file: File) -> Iterator[tuple[str, Any]]:
    with file.seekable() as stream, zipfile.ZipFile(stream) as archive:
        if is_workbook(file.name, archive):
            yield from ((f"{sheet}.csv", cells) for sheet, cells in sheets(stream, file.name))
            return
        for member in sorted(archive.infolist(), key=lambda member: member.filename):
            if member.flag_bits & 1:
                raise UserError(f"{file.name} needs a password; unpack it")
            if not member.is_dir():
                with archive.open(member) as content:
                    yield member.filename, io.BufferedReader(cast(io.RawIOBase, content))


def _tar_members(file: File) -> Iterator[tuple[str, Any]]:
    archive: Any
    with tarfile.open(fileobj=file.stream, mode="r|") as archive:
        for member in archive:
            if member.isfile():
                content = archive.extractfile(member)
                content.seekable = lambda: False  # in a streamed tar, it raises instead
                yield member.name.removeprefix("./"), content
        # tarfile takes a cut or damaged header for the end. Reading on also checks the compression's own checksum.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends too early")
        while file.stream.read(2**20):
            pass


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (
        OSError,
        EOFError,
        NotImplementedError,
        zlib.error,
        lzma.LZMAError,
        zipfile.error,
        tarfile.TarError,
    ) as error:
        if is_full_disk(error):
            raise
        raise UserError(f"cannot read {name}: {one_line(error)}; check that it is whole") from error
