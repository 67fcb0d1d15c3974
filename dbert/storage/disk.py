"""Writes a local file whole or not at all, which fsspec does not."""

import os
import shutil
import uuid
from pathlib import Path


def write_atomically(path: Path, content: bytes | Path, exclusive: bool) -> None:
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
