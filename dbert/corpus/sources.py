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
from dbert.corpus.reading import escape_surrogates
from dbert.corpus.settings import ReadSettings
from dbert.errors import UserError, is_full_disk, one_line
from dbert.storage import Location, files_at

_MAX_NESTING = 8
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
    """Lists the files that a path, folder or glob names, apart from the files of prepared data sets."""
    try:
        return [each for each in files_at(source) if each == source or not _PREPARED.search(str(each))]
    except FileNotFoundError:
        raise UserError(f"{source} does not exist") from None


def files_in(location: Location, is_explicit: bool, settings: ReadSettings) -> Iterator[File]:
    """Yields the file at a location, or the files in that archive. Each is open until the next is requested."""
    with reporting_damage(top := escape_surrogates(str(location))), location.stream() as outer:
        for name, stream, is_sheet in _unpack(top, outer, 0):
            is_named = is_explicit and name == top
            if not (is_named or _matches(name, settings.files)):
                continue
            if _SPREADSHEET.search(name):
                raise UserError(f"{name} is a spreadsheet that dbert cannot open; save it as xlsx or CSV")
            if _CANNOT_OPEN.match(stream.peek(8)):
                raise UserError(f"{name} is a RAR or 7z archive; unpack it")
            chunks = custom_jsonl(settings.reader, stream, name) if settings.reader else _chunks_in(stream, name)
            with closing(File(name, chunks, "utf-8" if is_sheet or settings.reader else settings.encoding)) as file:
                file.is_explicit, file.location = is_named, location
                file.stream = stream if stream is outer and stream.seekable() and not settings.reader else None
                yield file


def _chunks_in(stream: IO[bytes], name: str) -> Iterator[bytes]:
    with reporting_damage(name):
        yield from iter(partial(stream.read, CHUNK_BYTES), b"")


def _matches(name: str, pattern: str | None) -> bool:
    """Tells whether the `--files` pattern matches the file, or a folder or an archive that holds it."""
    return not pattern or fnmatchcase(f"/{name}/", f"*/{pattern.removeprefix('*/').strip('/')}/*")


def _unpack(name: str, stream: io.BufferedReader, depth: int) -> Iterator[tuple[str, io.BufferedReader, bool]]:
    """Opens compression and archives recursively, and yields (name, stream, is a workbook's sheet) for each file."""
    if depth > _MAX_NESTING:
        raise UserError(f"{name} is inside more than {_MAX_NESTING} archives; unpack it")
    start = stream.peek(512)
    if decompress := next((opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, start)), None):
        yield from _unpack(name, io.BufferedReader(decompress(stream)), depth + 1)
    elif _ZIP.match(start):
        with ExitStack() as stack:
            seekable: IO[bytes] = stream
            if depth or not stream.seekable():  # a zip has its index at the end
                shutil.copyfileobj(stream, seekable := stack.enter_context(TemporaryFile()))
            if is_workbook(name, archive := stack.enter_context(zipfile.ZipFile(seekable))):
                yield from ((f"{name}/{sheet}.csv", cells, True) for sheet, cells in sheets(seekable, name))
            else:
                yield from _unpack_members(name, _zip_members(archive, name), depth)
    elif _TAR.match(start):
        yield from _unpack_members(name, _tar_members(stream), depth)
    else:
        yield name, stream, False


def _unpack_members(archive: str, members: Iterator[tuple[str, Any]], depth: int) -> Iterator[tuple[str, Any, bool]]:
    for path, stream in members:
        if not _HIDDEN.search(path):
            with reporting_damage(name := f"{archive}/{escape_surrogates(path)}"):
                yield from _unpack(name, stream, depth + 1)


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
        # tarfile takes a cut or damaged header for the end. The rest is read to check the compression's own checksum.
        if archive.fileobj.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise tarfile.ReadError("it ends too early")
        while stream.read(2**20):
            pass


@contextmanager
def reporting_damage(name: str) -> Iterator[None]:
    """Turns an I/O or decompression error into a `UserError` that names the file."""
    try:
        yield
    except (*_DAMAGE, pyzstd.ZstdError) as error:
        if is_full_disk(error):
            raise
        raise UserError(f"cannot read {name}: {one_line(error)}; check that it is whole") from error
