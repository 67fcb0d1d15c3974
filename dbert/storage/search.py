"""Finds the files that a file's name, a folder or a glob stands for."""

import math
import re
from collections.abc import Iterator

from fsspec.utils import glob_translate

from dbert.storage.location import Location

_GLOB = re.compile(r"(?P<folder>[^*?\[]*/)?(?P<pattern>[^/]*[*?\[].*?)(?P<outer>::.*)?")


def files_at(source: Location) -> list[Location]:
    """Returns the files that a name, folder or glob stands for: sorted, none hidden, and each once despite links.

    A name is a glob only if nothing has that very name. Raises `FileNotFoundError` if nothing matches either.
    """
    try:
        found = _files_in(source)
    except FileNotFoundError:
        if not (matches := _glob_matches(source)):
            raise
        found = [file for match in matches for file in _files_in(match)]
    return list({file.real_path: file for file in found}.values())


def _files_in(source: Location) -> list[Location]:
    return [source / name for name in _names_below(source, math.inf)] if source.is_folder() else [source]


def _glob_matches(source: Location) -> list[Location]:
    if not (glob := _GLOB.fullmatch(source.url.removesuffix("/"))):
        return []
    folder = Location((glob["folder"] or ".") + (glob["outer"] or ""), source.retry)
    pattern = re.compile(glob_translate(glob["pattern"]))
    depth = math.inf if "**" in glob["pattern"] else glob["pattern"].count("/") + 1
    return [folder / name for name in _names_below(folder, depth) if pattern.match(name)]


def _names_below(folder: Location, depth: float, above: tuple[str, ...] = ()) -> Iterator[str]:
    """Yields the relative paths of the files down to `depth` levels, and of the folders at that level."""
    if folder.real_path in above:  # a link back up
        return
    for name, is_folder in folder.entries():
        if name.startswith(".") or name == "__MACOSX":
            continue
        if is_folder and depth > 1:
            below = _names_below(folder / name, depth - 1, (*above, folder.real_path))
            yield from (f"{name}/{path}" for path in below)
        else:
            yield name
