"""Opens the files of a source, through globs, folders, compression and archives, which are never extracted."""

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
from contextlib import ExitStack, closing, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from tempfile import TemporaryFile
from typing import IO, Any, cast

import pyzstd

from dbert.corpus.files import CHUNK_BYTES, File
from dbert.corpus.formats.custom import custom_jsonl
from dbert.corpus.formats.workbook import is_workbook, sheets
from dbert.corpus.reading import encodable
from dbert.corpus.settings import ReadSettings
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
_DECOMPRESSORS: dict[bytes, Callable[[IO[bytes]], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d(1AY&SY|\x17rE8P)": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": partial(pyzstd.open, level_or_option={pyzstd.DParameter.windowLogMax: 31}),  # as Reddit's
}
_DAMAGE = OSError, EOFError, NotImplementedError, zlib.error, lzma.LZMAError, zipfile.error, tarfile.TarError


def locations_in(source: Location) -> list[Location]:
    try:
        return [each for each in files_at(source) if each == source or not _PREPARED.search(str(each))]
    except FileNotFoundError:
        raise UserError(f"{source} does not exist") from None


def files_in(location: Location, is_chosen: bool, settings: ReadSettings) -> Iterator[File]:
    """Yields the file, or those that it holds. Each is open until the next one is asked for."""
    with reporting_damage(top := encodable(str(location))), location.stream() as outer:
        for name, stream, is_sheet in _unwrapped(top, outer, 0):
            is_named = is_chosen and name == top
            if not (is_named or _matches(name, settings.files)):
                continue
            if _SPREADSHEET.search(name):
                raise UserError(f"{name} is a spreadsheet that dbert cannot open; save it as xlsx or CSV")
            if _CANNOT_OPEN.match(stream.peek(8)):
                raise UserError(f"{name} is a RAR or 7z archive; unpack it")
            chunks = custom_jsonl(settings.reader, stream, name) if settings.reader else _chunks_in(stream, name)
            with closing(File(name, chunks, "utf-8" if is_sheet or settings.reader else settings.encoding)) as file:
                file.is_chosen, file.location = is_named, location
                file.stream = stream if stream is outer and stream.seekable() and not settings.reader else None
                yield file


def _chunks_in(stream: IO[bytes], name: str) -> Iterator[bytes]:
    with reporting_damage(name):
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")


def _matches(name: str, pattern: str | None) -> bool:
    """The pattern may name the file, or a folder or an archive that holds it."""
    return not pattern or fnmatchcase(f"/{name}/", f"*/{pattern.removeprefix('*/').strip('/')}/*")


def _unwrapped(name: str, stream: io.BufferedReader, wrappings: int) -> Iterator[tuple[str, io.BufferedReader, bool]]:
    """Yields each file's name and stream, and whether it is a sheet of a workbook."""
    if wrappings > _MOST_WRAPPINGS:
        raise UserError(f"{name} is inside more than {_MOST_WRAPPINGS} archives; unpack it")
    start = stream.peek(512)
    if decompress := next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, start)), None):
        yield from _unwrapped(name, io.BufferedReader(decompress(stream)), wrappings + 1)
    elif _ZIP.match(start):
        with ExitStack() as stack:
            seekable: IO[bytes] = stream
            if wrappings or not stream.seekable():  # a zip has its index at the end
                shutil.copyfileobj(stream, seekable := stack.enter_context(TemporaryFile()))
            if is_workbook(name, archive := stack.enter_context(zipfile.ZipFile(seekable))):
                yield from ((f"{name}/{sheet}.csv", cells, True) for sheet, cells in sheets(seekable, name))
            else:
                yield from _members(name, _zip_members(archive, name), wrappings)
    elif _TAR.match(start):
        yield from _members(name, _tar_members(stream), wrappings)
    else:
        yield name, stream, False


def _members(archive: str, members: Iterator[tuple[str, Any]], wrappings: int) -> Iterator[tuple[str, Any, bool]]:
    for path, stream in members:
        if not _HIDDEN.search(path):
            with reporting_damage(name := f"{archive}/{encodable(path)}"):
                yield from _unwrapped(name, stream, wrappings + 1)


def _zip_members(archive: zipfile.ZipFile, name: str) -> Iterator[tuple[str, Any]]:
    for member in sorted(archive.infolist(), key=lambda member: member.filename):
        if member.flag_bits & 1:
            raise UserError(f"{name} needs a password; unpack it")
        if not member.is_dir():
            with archive.open(member) as content:
                yield member.filename, io.BufferedReader(cast(io.RawIOBase, content))


def _tar_members(stream: IO[bytes]) -> Iterator[tuple[str, Any]]:
    archive: Any
    with tarfile.open(fileobj=stream, mode="r|") as archive:
        for member in archive:
            if member.isfile():
                content = archive.extractfile(member)
                content.seekable = lambda: False  # in a streamed tar, it raises instead
                yield member.name.removeprefix("./"), content
        # tarfile takes a cut or damaged header for the end. Reading on also checks the compression's own checksum.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends too early")
        while stream.read(2**20):
            pass


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    try:
        yield
    except (*_DAMAGE, pyzstd.ZstdError) as error:
        if is_full_disk(error):
            raise
        raise UserError(f"cannot read {name}: {one_line(error)}; check that it is whole") from error
