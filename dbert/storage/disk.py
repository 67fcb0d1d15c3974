"""Writes a local file atomically, which fsspec does not."""

import errno
import os
import shutil
import uuid
from pathlib import Path

_NO_HARD_LINKS = (errno.EPERM, errno.EOPNOTSUPP, errno.ENOSYS)


def write_atomically(path: Path, content: bytes | Path, exclusive: bool) -> None:
    """Writes the whole file or none of it. If `exclusive`, an existing file raises `FileExistsError`."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except FileExistsError as error:
        raise NotADirectoryError(f"{error.filename} is a file, not a folder") from error
    draft = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with draft.open("wb") as file:
            if isinstance(content, Path):
                with content.open("rb") as source:
                    shutil.copyfileobj(source, file)
            else:
                file.write(content)
            file.flush()
            os.fsync(file.fileno())
        if exclusive:
            _link_exclusively(draft, path)
        else:
            draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)  # so that a power cut cannot keep a manifest and lose the name of a file that it lists
    finally:
        os.close(folder)


def _link_exclusively(draft: Path, path: Path) -> None:
    """Gives `draft` the name `path`. This fails if the name is taken, where a rename would replace the file."""
    try:
        path.hardlink_to(draft)
    except OSError as error:
        if error.errno in _NO_HARD_LINKS:
            raise NotImplementedError("the file system has no hard links") from error
        raise
