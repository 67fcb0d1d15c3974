"""The one place that knows fsspec: read, publish whole or not at all, retry.

Only "not found" means absent. `exists`, `isfile` and `glob` are never used, since s3fs answers them with "no" under a
403 or a 503, and neither are `rm` and `cat`, which take names as patterns.
"""

import io
import math
import os
import re
import tarfile
import uuid
import zipfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, TypeVar

import aiohttp
import fsspec
from fsspec.implementations.http import HTTPFile, HTTPStreamFile
from fsspec.implementations.local import LocalFileSystem

from dbert.errors import UserError, one_line
from dbert.patience import patience, without_credentials

T = TypeVar("T")

_STREAM_BUFFER_BYTES = 2**20
_GLOB = re.compile(r"(?P<folder>[^*?\[]*/)?(?P<pattern>[^/]*[*?\[].*?)(?P<outer>::.*)?")


@dataclass(frozen=True)
class Location:
    """A file or folder, by local path or fsspec URL. Prints without credentials."""

    url: str

    def __truediv__(self, name: str) -> "Location":
        path, chained, outer = self.url.partition("::")  # zip://folder::s3://bucket/all.zip
        return Location(f"{path.removesuffix('/')}/{name}{chained}{outer}")

    def __str__(self) -> str:
        return without_credentials(self.url)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        """The file, or what it has of a range. Raises `FileNotFoundError` if it is absent."""

        def fetch() -> bytes:
            try:
                return self._fs.cat_file(self._path, start=start, end=end)
            except OSError:
                if start is not None and start >= self._fs.size(self._path):  # S3 calls this an error, a disk does not
                    return b""
                raise

        return self._persist("read", fetch)

    def size(self) -> int:
        return self._persist("read", lambda: self._fs.size(self._path))

    def stream(self) -> io.BufferedReader:
        if self._is_local and Path(self._path).is_fifo():
            return io.BufferedReader(io.FileIO(self._path), _STREAM_BUFFER_BYTES)
        file = self._persist("read", lambda: self._fs.open(self._path, "rb"))
        if isinstance(file, HTTPFile) and not self._persist("read", lambda: _serves_ranges(file)):
            file = self._persist("read", lambda: self._fs.open(self._path, "rb", block_size=0))
        return io.BufferedReader(_PersistentReader(file, partial(self._persist, "read")), _STREAM_BUFFER_BYTES)

    def files(self) -> list["Location"]:
        """This file, or those in this folder at any depth, or those that this pattern matches; sorted, none hidden.

        Each comes once, however many links lead to it. Raises `FileNotFoundError` if there is no such thing.
        """
        try:
            found = self._files_at_path()
        except FileNotFoundError:
            if not (glob := _GLOB.fullmatch(self.url.removesuffix("/"))):
                raise
            folder = Location((glob["folder"] or ".") + (glob["outer"] or ""))
            pattern = re.compile(fsspec.utils.glob_translate(glob["pattern"]))
            depth = math.inf if "**" in glob["pattern"] else glob["pattern"].count("/") + 1
            matches = [folder / name for name in folder._names_below(depth) if pattern.match(name)]
            if not matches:
                raise
            found = [file for match in matches for file in match._files_at_path()]
        return list({file._real_path: file for file in found}.values())

    def _files_at_path(self) -> list["Location"]:
        if self._persist("read", lambda: self._fs.info(self._path))["type"] != "directory":
            return [self]
        return [self / name for name in self._names_below(math.inf)]

    def _names_below(self, depth: float, above: tuple[str, ...] = ()) -> Iterator[str]:
        """Of files, and of the folders that lie at this depth."""
        if self._real_path in above:  # a link back up
            return
        entries = self._persist("list", lambda: self._fs.ls(self._path, detail=True))
        for entry in sorted(entries, key=lambda entry: entry["name"]):
            name = PurePosixPath(entry["name"]).name
            if name.startswith(".") or name == "__MACOSX" or entry["name"].rstrip("/") == self._path.rstrip("/"):
                continue
            is_linked_folder = entry.get("islink") and Path(entry["name"]).is_dir()
            if depth > 1 and (entry["type"] == "directory" or is_linked_folder):
                below = (self / name)._names_below(depth - 1, (*above, self._real_path))
                yield from (f"{name}/{path}" for path in below)
            else:
                yield name

    def children(self) -> list[str]:
        """The names in a folder, sorted; none if it is absent."""
        try:
            paths = self._persist("list", lambda: self._fs.ls(self._path, detail=False))
        except FileNotFoundError:
            return []
        return sorted(PurePosixPath(path).name for path in paths if path.rstrip("/") != self._path.rstrip("/"))

    def publish(self, content: bytes) -> None:
        """Readers see the whole file or none of it."""
        self._write(content, exclusive=False)

    def claim(self, content: bytes) -> bool:
        """Publishes the file unless it exists, and says whether it did."""
        try:
            self._write(content, exclusive=True)
        except FileExistsError:
            return False
        return True

    def grow(self, content: bytes) -> None:
        """Brings a log up to `content`, which extends what was given before. Tries once."""
        if not self._is_local:
            self._upload(content, "overwrite")
            return
        # In place, because a live reader keeps the file open and would never see a new one renamed over it.
        Path(self._path).parent.mkdir(parents=True, exist_ok=True)
        with Path(self._path).open("ab") as file:
            file.write(content[file.tell() :])

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._persist("delete", lambda: self._fs.rm_file(self._path))

    def delete_folder(self) -> None:
        """A folder that holds files alone."""
        for name in self.children():
            (self / name).delete()
        if not self._fs.async_impl:
            with suppress(FileNotFoundError):
                self._persist("delete", lambda: self._fs.rmdir(self._path))

    def probe(self) -> None:
        """Writes, lists, reads and deletes a file in this folder."""
        name = f"probe-{uuid.uuid4().hex}"
        (self / name).claim(name.encode())
        try:
            if name not in self.children() or (self / name).read() != name.encode():
                raise UserError(f"{self} does not give back a file that was just written to it")
        finally:
            (self / name).delete()

    @cached_property
    def _resolved(self) -> tuple[fsspec.AbstractFileSystem, str]:
        try:
            if self.url.startswith(("http:", "https:")):  # a long download is no fault, and a silent one is
                timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)
                return fsspec.url_to_fs(self.url, client_kwargs={"timeout": timeout})
            # A cached listing would hide what other processes have written since. Archives do not take the option.
            return fsspec.url_to_fs(self.url, **({} if "::" in self.url else {"use_listings_cache": False}))
        except (ValueError, ImportError, zipfile.BadZipFile, tarfile.TarError) as error:
            raise UserError(f"{self} is not a URL that can be opened: {one_line(error)}") from error

    @property
    def _fs(self) -> fsspec.AbstractFileSystem:
        return self._resolved[0]

    @property
    def _path(self) -> str:
        return self._resolved[1]

    @property
    def _is_local(self) -> bool:
        return isinstance(self._fs, LocalFileSystem)

    @property
    def _real_path(self) -> str:
        return os.path.realpath(self._path) if self._is_local else self._path

    def _write(self, content: bytes, exclusive: bool) -> None:
        try:
            if self._is_local:
                self._persist("write", lambda: _write_atomically(Path(self._path), content, exclusive))
            else:
                self._persist("write", lambda: self._upload(content, "create" if exclusive else "overwrite"))
        except FileNotFoundError as error:
            raise UserError(f"cannot write {self}: {one_line(error)}") from error

    def _upload(self, content: bytes, mode: str) -> None:
        # Object stores are the async ones. They have no folders, and s3fs would create a misspelt bucket.
        if not self._fs.async_impl:
            self._fs.makedirs(str(PurePosixPath(self._path).parent), exist_ok=True)
        # Not `open`: s3fs publishes the partial object when an exception leaves its `with`.
        self._fs.pipe_file(self._path, content, mode=mode)

    def _persist(self, verb: str, action: Callable[[], T]) -> T:
        return patience.persist("file" if self._is_local else str(self._fs.protocol), verb, str(self), action)


class _PersistentReader(io.RawIOBase):
    def __init__(self, file: Any, persist: Callable[[Callable[[], int]], int]) -> None:
        self._file, self._persist = file, persist

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable() and not isinstance(self._file, HTTPStreamFile)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if not isinstance(self._file, HTTPStreamFile):
            return self._persist(lambda: self._file.readinto(buffer))
        try:
            return self._file.readinto(buffer)
        except aiohttp.ClientError as error:  # a retry could not go on from here
            raise OSError(without_credentials(one_line(error))) from error

    def close(self) -> None:
        self._file.close()
        super().close()


def _serves_ranges(file: HTTPFile) -> bool:
    """Or has no need to, since the file is one block."""
    try:
        return file.size <= file.blocksize or bool(file._fetch_range(file.size - 1, file.size))
    except ValueError:
        return False


def _write_atomically(path: Path, content: bytes, exclusive: bool) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(f"{error.filename} is a file, not a folder") from error
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if exclusive:
            path.hardlink_to(draft)  # fails if the name is taken, where a rename would replace it
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # so that a power cut cannot keep a manifest and lose the name of a file that it lists
    finally:
        os.close(folder)
