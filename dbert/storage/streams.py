"""Streams a file of any size, and retries reads through outages."""

import io
from collections.abc import Callable
from pathlib import Path
from typing import Any

import aiohttp
from fsspec import AbstractFileSystem
from fsspec.implementations.http import HTTPFile, HTTPStreamFile
from fsspec.implementations.local import LocalFileSystem

from dbert.console.credentials import without_credentials
from dbert.errors import one_line

WithRetries = Callable[[Callable[[], Any]], Any]

_BUFFER_BYTES = 2**20


def open_stream(
    fs: AbstractFileSystem, path: str, with_retries: WithRetries, block_bytes: int | None
) -> io.BufferedReader:
    if isinstance(fs, LocalFileSystem) and Path(path).is_fifo():
        return io.BufferedReader(io.FileIO(path), _BUFFER_BYTES)
    file = with_retries(lambda: fs.open(path, "rb", block_size=block_bytes))
    if isinstance(file, HTTPFile) and not with_retries(lambda: _serves_ranges(file)):
        file = with_retries(lambda: fs.open(path, "rb", block_size=0))
    return io.BufferedReader(_RetryingReader(file, with_retries), _BUFFER_BYTES)


class _RetryingReader(io.RawIOBase):
    def __init__(self, file: Any, with_retries: WithRetries) -> None:
        self._file, self._with_retries = file, with_retries

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return self._file.seekable() and not isinstance(self._file, HTTPStreamFile)

    def seek(self, offset: int, whence: int = 0) -> int:
        return self._file.seek(offset, whence)

    def readinto(self, buffer: Any) -> int:
        if not isinstance(self._file, HTTPStreamFile):
            return self._with_retries(lambda: self._file.readinto(buffer))
        try:
            return self._file.readinto(buffer)
        except aiohttp.ClientError as error:  # a retry could not go on from here
            raise OSError(without_credentials(one_line(error), self._file.url)) from None

    def close(self) -> None:
        self._file.close()
        super().close()


def _serves_ranges(file: HTTPFile) -> bool:
    """Tells whether the server answers range requests, or need not because the file fits in one block."""
    try:
        return file.size <= file.blocksize or bool(file._fetch_range(file.size - 1, file.size))
    except ValueError:
        return False
