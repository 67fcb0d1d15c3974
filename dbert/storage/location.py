"""Defines `Location`, through which dbert reads and writes every file on a disk or in an object store."""

import errno
import io
import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import fsspec
from fsspec.implementations.local import LocalFileSystem

from dbert.console.credentials import without_credentials
from dbert.errors import UserError, one_line
from dbert.storage.disk import write_atomically
from dbert.storage.filesystem import open_filesystem
from dbert.storage.retry import RetryPolicy, Unsupported
from dbert.storage.s3 import S3_SCHEMES, plain_write_errors
from dbert.storage.streams import open_stream

logger = logging.getLogger(__name__)
T = TypeVar("T")

_VERSION_KEYS = ("ETag", "etag", "CRC", "mtime", "LastModified", "Last-Modified")  # fsspec's backends differ


class Entry(NamedTuple):
    name: str
    is_folder: bool


class Stat(NamedTuple):
    size: int
    version: str | None  # changes when the file is written; None if the store does not say


@dataclass(frozen=True)
class Location:
    """Names a file or folder by local path or fsspec URL. Its operations retry, and it prints without credentials."""

    url: str
    retry: RetryPolicy = field(default_factory=RetryPolicy, compare=False)

    def __truediv__(self, name: str) -> "Location":
        path, chained, outer = self.url.partition("::")  # zip://folder::s3://bucket/all.zip
        return Location(f"{path.removesuffix('/')}/{name}{chained}{outer}", self.retry)

    def beside(self, name: str) -> "Location":
        """Returns the location called `name` in the same folder as this one."""
        return Location("".join(self.url.rpartition("/")[:2]) + name, self.retry)

    def __str__(self) -> str:
        return without_credentials(self.url, self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickles the location without its file system, which another process opens with its own credentials."""
        return Location, (self.url, self.retry)

    @property
    def real_path(self) -> str:
        return os.path.realpath(self._path) if self.is_local else self._path

    @property
    def serves_ranges(self) -> bool:
        """Tells if range reads are sure to be cheap. A web server may refuse them, and archives are read in order."""
        return self.is_local or self._is_on_s3

    @property
    def has_exact_versions(self) -> bool:
        """Tells whether `stat` shows every change. A web server or archive may give only a date, which can be kept."""
        return self.is_local or self._is_on_s3

    def absolute(self) -> "Location":
        """Returns a location that does not depend on the working folder. Links are not followed."""
        url = os.path.normpath(self._path) if self.is_local else self.url.removesuffix("/")
        return Location(url, self.retry)

    def read(self, start: int | None = None, end: int | None = None) -> bytes:
        """Returns the file's bytes, or those that it has in a range. Raises `FileNotFoundError` if it is absent."""

        def fetch() -> bytes:
            try:
                return self._fs.cat_file(self._path, start=start, end=end)
            except OSError:
                if start is not None and start >= self._fs.size(self._path):  # S3 calls this an error, a disk does not
                    return b""
                raise

        return self._with_retries("read", fetch)

    def read_if_present(self) -> bytes | None:
        with suppress(FileNotFoundError):
            return self.read()
        return None

    def size(self) -> int:
        return self._with_retries("read", lambda: self._fs.size(self._path))

    def stat(self) -> Stat | None:
        """Returns the size and version, or None for a pipe or anything else that may differ when opened again."""
        if self.is_local and self._path.startswith(("/dev/std", "/dev/fd/", "/proc/")):  # each process has its own
            return None
        path = self.real_path
        try:
            info = self._with_retries("read", lambda: self._fs.info(path))
        except FileNotFoundError:  # a link to a pipe, or to nothing
            return None
        if info["type"] != "file" or info.get("size") is None:
            return None
        if self.is_local:  # `cp -p` and `rsync -t` can keep a changed file's mtime, but not its ctime
            return Stat(info["size"], f"{info['mtime']} {Path(path).stat().st_ctime_ns}")
        return Stat(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None))

    def stream(self, block_bytes: int | None = None) -> io.BufferedReader:
        """Opens the file for reading. `block_bytes` is how far a remote file is read ahead."""
        return open_stream(self._fs, self._path, partial(self._with_retries, "read"), block_bytes)

    def is_folder(self) -> bool:
        """Tells a folder from a file. Raises `FileNotFoundError` if there is neither."""
        return self._with_retries("read", lambda: self._fs.info(self._path))["type"] == "directory"

    def entries(self) -> list[Entry]:
        """Returns the folder's files and subfolders, sorted. Raises `FileNotFoundError` if it is absent."""
        listing = self._with_retries("list", lambda: self._fs.ls(self._path, detail=True))
        return sorted(
            Entry(PurePosixPath(item["name"]).name, item["type"] == "directory" or _is_linked_folder(item))
            for item in listing
            if item["name"].rstrip("/") != self._path.rstrip("/")
        )

    def children(self) -> list[str]:
        """Returns the names in the folder, sorted. An absent folder has none."""
        try:
            paths = self._with_retries("list", lambda: self._fs.ls(self._path, detail=False))
        except FileNotFoundError:
            return []
        return sorted(PurePosixPath(path).name for path in paths if path.rstrip("/") != self._path.rstrip("/"))

    def publish(self, content: bytes | Path) -> None:
        """Writes the file atomically: readers see all of it or none. A path's content is streamed."""
        self._write(content, exclusive=False)

    def publish_if_absent(self, content: bytes) -> bool:
        """Makes one conditional write and returns whether it succeeded. `exclusive.py` also handles stores without."""
        try:
            self._write(content, exclusive=True)
        except FileExistsError:
            return False
        return True

    def grow(self, content: bytes) -> None:
        """Extends a log file to `content`, which must begin with what was written before. It does not retry."""
        if not self.is_local:
            self._upload(content, "overwrite")
            return
        # In place, because a live reader keeps the file open and would never see a new one renamed over it.
        Path(self._path).parent.mkdir(parents=True, exist_ok=True)
        with Path(self._path).open("ab") as file:
            file.write(content[file.tell() :])

    def delete(self) -> None:
        with suppress(FileNotFoundError):
            self._with_retries("delete", lambda: self._fs.rm_file(self._path))

    def delete_folder(self) -> None:
        """Deletes a folder that has no subfolders, with its files. It stays if another writer adds one meanwhile."""

        def remove_if_empty() -> None:
            try:
                self._fs.rmdir(self._path)
            except OSError as error:
                if error.errno != errno.ENOTEMPTY:
                    raise

        for name in self.children():
            (self / name).delete()
        if not self._fs.async_impl:
            with suppress(FileNotFoundError):
                self._with_retries("delete", remove_if_empty)

    def probe(self) -> None:
        """Writes, lists, reads and deletes a file in this folder. Logs it if the store has no conditional writes."""
        name = f"probe-{uuid.uuid4().hex}"
        (self / name).publish(name.encode())
        try:
            if name not in self.children() or (self / name).read() != name.encode():
                raise UserError(f"{self} does not give back a file that was just written to it")
        finally:
            (self / name).delete()
        if not (self / name).has_conditional_writes():
            logger.info("The store of %s refuses or ignores If-None-Match, so jobs vote on who holds an attempt", self)

    def has_conditional_writes(self) -> bool:
        """Tests whether the store obeys `If-None-Match`, by writing and deleting this file, which must be unused."""
        try:
            self.publish_if_absent(b"first")
            is_refused = not self.publish_if_absent(b"second")
        except Unsupported:
            is_refused = False
        self.delete()
        return is_refused

    def copy_to(self, target: "Location") -> None:
        """Publishes the file under another name in the same store. On a disk that is a hard link, and needs no room."""
        if self._fs.async_impl:
            target._with_retries("write", lambda: self._fs.cp_file(self._path, target._path))
        elif not self.is_local:
            target.publish(self.read())
        else:
            source, path = Path(self._path).resolve(strict=True), Path(target._path)
            link = path.with_name(f".{path.name}.partial")
            target.retry.check_fence()
            try:
                path.parent.mkdir(exist_ok=True)
                link.unlink(missing_ok=True)
                link.hardlink_to(source)
                link.replace(path)
                link.unlink(missing_ok=True)  # a rename leaves both names if they are links to one file
            except OSError:  # some file systems have no hard links, and Linux allows none to another user's file
                target.publish(source)

    @cached_property
    def _resolved(self) -> tuple[fsspec.AbstractFileSystem, str]:
        return open_filesystem(self.url, self.retry)

    @property
    def _fs(self) -> fsspec.AbstractFileSystem:
        return self._resolved[0]

    @property
    def _path(self) -> str:
        return self._resolved[1]

    @property
    def is_local(self) -> bool:
        return isinstance(self._fs, LocalFileSystem)

    @property
    def _is_on_s3(self) -> bool:
        return self.url.partition("://")[0] in S3_SCHEMES and "::" not in self.url

    def _write(self, content: bytes | Path, exclusive: bool) -> None:
        try:
            if self.is_local:
                self._with_retries("write", lambda: write_atomically(Path(self._path), content, exclusive))
            else:
                self._with_retries("write", lambda: self._upload(content, "create" if exclusive else "overwrite"))
        except FileNotFoundError as error:
            raise UserError(f"cannot write {self}: {one_line(error)}") from error

    def _upload(self, content: bytes | Path, mode: str) -> None:
        # Object stores are the async ones. They have no folders, and s3fs would create a misspelt bucket.
        if not self._fs.async_impl:
            self._fs.makedirs(str(PurePosixPath(self._path).parent), exist_ok=True)
        # Not `open`: s3fs publishes the partial object when an exception leaves its `with`.
        with plain_write_errors():
            if isinstance(content, Path):
                self._fs.put_file(str(content), self._path, mode=mode)
            else:
                self._fs.pipe_file(self._path, content, mode=mode)

    def _with_retries(self, verb: str, action: Callable[[], T]) -> T:
        return self.retry.call(verb, self.url, action, self.is_local)


def _is_linked_folder(item: dict[str, Any]) -> bool:
    return item.get("islink", False) and Path(item["name"]).is_dir()
