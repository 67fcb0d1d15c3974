"""A file or folder on a disk or in an object store, and all that dbert does with one."""

import io
import os
import tarfile
import uuid
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple, TypeVar

import aiohttp
import fsspec
from fsspec.config import apply_config
from fsspec.implementations.local import LocalFileSystem

from dbert.errors import UserError, one_line
from dbert.patience import patience, without_credentials
from dbert.storage.disk import write_atomically
from dbert.storage.streams import open_stream

T = TypeVar("T")

_S3FS_PARTS_AT_ONCE = 10  # its default `max_concurrency`
_SPARE_CONNECTIONS = 32


class Entry(NamedTuple):
    name: str
    is_folder: bool


@dataclass(frozen=True)
class Location:
    """A file or folder, by local path or fsspec URL. Prints without credentials."""

    url: str

    def __truediv__(self, name: str) -> "Location":
        path, chained, outer = self.url.partition("::")  # zip://folder::s3://bucket/all.zip
        return Location(f"{path.removesuffix('/')}/{name}{chained}{outer}")

    def __str__(self) -> str:
        return without_credentials(self.url)

    @property
    def real_path(self) -> str:
        return os.path.realpath(self._path) if self._is_local else self._path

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
        return open_stream(self._fs, self._path, partial(self._persist, "read"))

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

    def copy_to(self, target: "Location") -> None:
        """Publishes the file under another name in the same store. On a disk that is a hard link, and needs no room."""
        if self._fs.async_impl:
            target._persist("write", lambda: self._fs.cp_file(self._path, target._path))
        elif not self._is_local:
            target.publish(self.read())
        else:
            source, path = Path(self._path).resolve(strict=True), Path(target._path)
            link = path.with_name(f".{path.name}.partial")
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
        try:
            if self.url.startswith(("http:", "https:")):  # a long download is no fault, and a silent one is
                timeout = aiohttp.ClientTimeout(sock_connect=30, sock_read=300)
                return fsspec.url_to_fs(self.url, client_kwargs={"timeout": timeout})
            # A cached listing would hide what other processes have written since. Archives do not take the option.
            options: dict[str, Any] = {} if "::" in self.url else {"use_listings_cache": False}
            if self.url.startswith(("s3://", "s3a://")):
                options["config_kwargs"] = _s3_client_config()
            return fsspec.url_to_fs(self.url, **options)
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

    def _write(self, content: bytes | Path, exclusive: bool) -> None:
        try:
            if self._is_local:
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
        if isinstance(content, Path):
            self._fs.put_file(str(content), self._path, mode=mode)
        else:
            self._fs.pipe_file(self._path, content, mode=mode)

    def _persist(self, verb: str, action: Callable[[], T]) -> T:
        return patience.persist("file" if self._is_local else str(self._fs.protocol), verb, str(self), action)


def _s3_client_config() -> dict[str, Any]:
    """A process has one client, and an upload's parts would take all of its ten connections from the loader."""
    users = apply_config(fsspec.get_filesystem_class("s3"), {})  # fsspec would replace their `config_kwargs` with ours
    connections = users.get("max_concurrency", _S3FS_PARTS_AT_ONCE) + _SPARE_CONNECTIONS
    return {"max_pool_connections": connections} | (users.get("config_kwargs") or {})


def _is_linked_folder(item: dict[str, Any]) -> bool:
    return item.get("islink", False) and Path(item["name"]).is_dir()
