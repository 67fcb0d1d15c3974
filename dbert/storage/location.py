"""A file or folder on a disk or in an object store, and all that dbert does with one."""

import io
import logging
import os
import re
import uuid
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import aiohttp
import fsspec
from fsspec.implementations.local import LocalFileSystem

from dbert.console.credentials import links, user_in, without_credentials
from dbert.errors import UserError, one_line
from dbert.storage.disk import write_atomically
from dbert.storage.election import create_by_election
from dbert.storage.retry import RetryPolicy, Unsupported
from dbert.storage.s3 import plain_write_errors, s3_options
from dbert.storage.streams import open_stream

logger = logging.getLogger(__name__)
T = TypeVar("T")

_S3_SCHEMES = ("s3", "s3a")
_VERSION_KEYS = ("ETag", "etag", "CRC", "mtime", "LastModified", "Last-Modified")  # fsspec's backends differ


class Entry(NamedTuple):
    name: str
    is_folder: bool


class Stat(NamedTuple):
    size: int
    version: str | None  # changes when the file is written; None if the store does not say


@dataclass(frozen=True)
class Location:
    """A file or folder, by local path or fsspec URL. Prints without credentials."""

    url: str
    retry: RetryPolicy = field(default_factory=RetryPolicy, compare=False)

    def __truediv__(self, name: str) -> "Location":
        path, chained, outer = self.url.partition("::")  # zip://folder::s3://bucket/all.zip
        return Location(f"{path.removesuffix('/')}/{name}{chained}{outer}", self.retry)

    def beside(self, name: str) -> "Location":
        """In the same folder."""
        return Location("".join(self.url.rpartition("/")[:2]) + name, self.retry)

    def __str__(self) -> str:
        return without_credentials(self.url, self.url)

    def __repr__(self) -> str:
        return f"Location({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """Without the file system, which another process opens with its own keys."""
        return Location, (self.url, self.retry)

    @property
    def real_path(self) -> str:
        return os.path.realpath(self._path) if self.is_local else self._path

    @property
    def serves_ranges(self) -> bool:
        """Surely, and at no great cost: a web server may not, and a file in an archive is read from its start."""
        return self.is_local or self._is_on_s3

    @property
    def has_exact_versions(self) -> bool:
        """Whether `stat` shows every change. A web server or an archive may give only a date, which can be kept."""
        return self.is_local or self._is_on_s3

    def absolute(self) -> "Location":
        """The same place from any working folder. Links are not followed."""
        url = os.path.normpath(self._path) if self.is_local else self.url.removesuffix("/")
        return Location(url, self.retry)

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

    def stat(self) -> Stat | None:
        """None for a pipe, or whatever else may not be the same when it is opened again."""
        if self.is_local and self._path.startswith(("/dev/std", "/dev/fd/", "/proc/")):  # each process has its own
            return None
        path = self.real_path
        try:
            info = self._persist("read", lambda: self._fs.info(path))
        except FileNotFoundError:  # a link to a pipe, or to nothing
            return None
        if info["type"] != "file" or info.get("size") is None:
            return None
        if self.is_local:  # `cp -p` and `rsync -t` can keep a changed file's mtime, but not its ctime
            return Stat(info["size"], f"{info['mtime']} {Path(path).stat().st_ctime_ns}")
        return Stat(info["size"], next((str(info[key]) for key in _VERSION_KEYS if info.get(key)), None))

    def stream(self, block_bytes: int | None = None) -> io.BufferedReader:
        """`block_bytes` is how far a store is read ahead."""
        return open_stream(self._fs, self._path, partial(self._persist, "read"), block_bytes)

    def is_folder(self) -> bool:
        """Raises `FileNotFoundError` if it is absent."""
        return self._persist("read", lambda: self._fs.info(self._path))["type"] == "directory"

    def entries(self) -> list[Entry]:
        """What a folder holds, sorted. Raises `FileNotFoundError` if it is absent."""
        listing = self._persist("list", lambda: self._fs.ls(self._path, detail=True))
        return sorted(
            Entry(PurePosixPath(item["name"]).name, item["type"] == "directory" or _is_linked_folder(item))
            for item in listing
            if item["name"].rstrip("/") != self._path.rstrip("/")
        )

    def children(self) -> list[str]:
        """The names in a folder, sorted; none if it is absent."""
        try:
            paths = self._persist("list", lambda: self._fs.ls(self._path, detail=False))
        except FileNotFoundError:
            return []
        return sorted(PurePosixPath(path).name for path in paths if path.rstrip("/") != self._path.rstrip("/"))

    def publish(self, content: bytes | Path) -> None:
        """Readers see the whole file or none of it. A path's content is streamed."""
        self._write(content, exclusive=False)

    def claim(self, content: bytes) -> bool:
        """Publishes the file unless it exists, and says whether it did. Rivals must differ in their content."""
        if self.is_local or self._hidden_beside(uuid.uuid4().hex)._has_conditional_writes():
            with suppress(Unsupported):  # a disk without hard links
                return self._create(content)
        return create_by_election(self, self._hidden_beside("votes"), content)

    def grow(self, content: bytes) -> None:
        """Brings a log up to `content`, which extends what was given before. Tries once."""
        if not self.is_local:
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
        """Writes, lists, reads and deletes a file in this folder. Says so if the store has no conditional writes."""
        name = f"probe-{uuid.uuid4().hex}"
        (self / name).publish(name.encode())
        try:
            if name not in self.children() or (self / name).read() != name.encode():
                raise UserError(f"{self} does not give back a file that was just written to it")
        finally:
            (self / name).delete()
        if not (self / name)._has_conditional_writes():
            logger.info("The store of %s refuses or ignores If-None-Match, so jobs vote on who holds an attempt", self)

    def _has_conditional_writes(self) -> bool:
        """Tried on this spare name. Some stores refuse `If-None-Match`, and some ignore it and overwrite."""
        try:
            self._create(b"first")
            is_refused = not self._create(b"second")
        except Unsupported:
            is_refused = False
        self.delete()
        return is_refused

    def _create(self, content: bytes) -> bool:
        try:
            self._write(content, exclusive=True)
        except FileExistsError:
            return False
        return True

    def _hidden_beside(self, suffix: str) -> "Location":
        return self.beside(f".{self.url.rpartition('/')[2]}.{suffix}")

    def copy_to(self, target: "Location") -> None:
        """Publishes the file under another name in the same store. On a disk that is a hard link, and needs no room."""
        if self._fs.async_impl:
            target._persist("write", lambda: self._fs.cp_file(self._path, target._path))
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
        # A cached listing would hide what other processes have written since. Archives do not take the option.
        options: dict[str, Any] = {} if "::" in self.url else {"use_listings_cache": False}
        if self.url.startswith(("http:", "https:")):  # a long download is no fault, and a silent one is
            options = {"client_kwargs": {"timeout": aiohttp.ClientTimeout(sock_connect=30, sock_read=300)}}
        for link in links(self.url):
            scheme, _, path = link.partition("://")
            # Libraries would take a piece of the password for a bucket or a port, and quote it.
            if scheme in _S3_SCHEMES and user_in(link):
                raise UserError(f"{self} has keys in its URL; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
            if re.search(r"[/?#\[\]\\]", user_in(link)):
                raise UserError(f"{self} has a password with one of / ? # [ ] \\ in it; percent-encode the password")
            if scheme in _S3_SCHEMES and path:
                options[scheme] = self.retry.persist("reach", self.url, partial(s3_options, path))
        try:
            return fsspec.url_to_fs(self.url, **options)
        except FileNotFoundError:
            raise FileNotFoundError(str(self)) from None
        except Exception as error:  # archives and some backends connect here, and each has its own exceptions
            problem = without_credentials(one_line(error), self.url)
            raise UserError(f"{self} is not a URL that can be opened: {problem}") from None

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
        return self.url.partition("://")[0] in _S3_SCHEMES and "::" not in self.url

    def _write(self, content: bytes | Path, exclusive: bool) -> None:
        try:
            if self.is_local:
                self._persist("write", lambda: write_atomically(Path(self._path), content, exclusive))
            else:
                self._persist("write", lambda: self._upload(content, "create" if exclusive else "overwrite"))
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

    def _persist(self, verb: str, action: Callable[[], T]) -> T:
        return self.retry.persist(verb, self.url, action, self.is_local)


def _is_linked_folder(item: dict[str, Any]) -> bool:
    return item.get("islink", False) and Path(item["name"]).is_dir()
