"""Downloads a model's folder, for libraries that cannot read URLs."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from dbert.errors import UserError, one_line
from dbert.storage.location import Location
from dbert.storage.staging import last_complete_copy


@contextmanager
def local_copy(name: str, suffixes: tuple[str, ...], subfolder: str | None = None) -> Iterator[str]:
    """Yields a temporary folder with a URL's files that end in `suffixes`. A local path or hub name is not copied."""
    folder = last_complete_copy(Location(name), "config.json")
    if "://" not in name:
        yield folder.url
        return
    if not (files := [file for file in folder.children() if file.endswith(suffixes)]):
        raise UserError(f"{folder} holds no model or tokenizer; check the URL")
    with TemporaryDirectory() as scratch:
        if subfolder and (subfolder, True) in folder.entries():
            Path(scratch, subfolder).mkdir()
            files += [f"{subfolder}/{file}" for file in (folder / subfolder).children() if file.endswith(suffixes)]
        for file in files:
            try:
                with (folder / file).stream() as source, Path(scratch, file).open("wb") as copy:
                    shutil.copyfileobj(source, copy)
            except OSError as error:
                raise UserError(f"cannot copy {folder / file} to $TMPDIR: {one_line(error)}") from error
        yield scratch
