"""Shares a corpus's files among parts, by their sizes and by a look at a few of them."""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import TypeVar

from dbert.corpus.apply.transcripts import groups_rows
from dbert.corpus.files import Files, is_wrapped, locations_in, reporting_damage
from dbert.corpus.findings import Inseparable, NoDialogues
from dbert.corpus.pieces import BLOCK_BYTES, Piece, allows_cuts
from dbert.corpus.read import Reader, look_ahead
from dbert.corpus.settings import ReadSettings
from dbert.errors import Outage, UserError
from dbert.storage import Location
from dbert.storage.location import Stat

T = TypeVar("T")

_MOST_KINDS_TRIED = 8
_REQUESTS_AT_ONCE = 32


def pieces_by_part(sources: Sequence[Location], settings: ReadSettings, part_bytes: int) -> list[list[Piece]]:
    """Fewer than two if the corpus is best read as a whole."""
    listed = [locations_in(source) for source in sources]
    files = [Piece(source, each, len(sources) > 1) for source, own in zip(sources, listed, strict=True) for each in own]
    stats = stats_of([file.location for file in files] + id_list_files(settings))
    if not (all(listed) and all(stats)):
        return []
    sizes = {file.location: stat.size for file, stat in zip(files, stats, strict=False) if stat}
    if sum(sizes[file.location] for file in files) <= part_bytes:
        return []
    try:
        uncut = _kinds_without_cuts(files, sizes, settings)
        large = [each for each, size in sizes.items() if size > part_bytes and _kind_of(each) not in uncut]
        to_cut = {each for each, may in zip(large, _for_each(_may_allow_cuts, large), strict=True) if may}
        parts = list(_grouped(files, sizes, to_cut, part_bytes))
        if len(parts) > 1:
            look_ahead(files, settings)
    except Outage:
        raise
    except UserError:  # `Inseparable`, or a fault so early that one task will soon report it
        return []
    return parts


def id_list_files(settings: ReadSettings) -> list[Location]:
    return [
        file for name in (settings.validation_ids, settings.test_ids) if name for file in locations_in(Location(name))
    ]


def stats_of(locations: list[Location]) -> list[Stat | None]:
    return _for_each(Location.stat, locations)


def _for_each(request: Callable[[Location], T], locations: list[Location]) -> list[T]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(request, locations))


def _grouped(
    files: list[Piece], sizes: dict[Location, int], to_cut: set[Location], part_bytes: int
) -> Iterator[list[Piece]]:
    group, held = list[Piece](), 0
    for file in files:
        size = sizes[file.location]
        if group and held + size > part_bytes:
            yield group
            group, held = [], 0
        if file.location in to_cut:
            count = math.ceil(size / part_bytes)
            yield from ([replace(file, index=index, count=count)] for index in range(count))
        else:
            group.append(file)
            held += size
    if group:
        yield group


def _kind_of(location: Location) -> str:
    """The shards of one table differ only in their numbers."""
    return re.sub(r"\d+", "", str(location))


def _kinds_without_cuts(files: list[Piece], sizes: dict[Location, int], settings: ReadSettings) -> set[str]:
    """By the largest file of each. A wrong guess costs only time, since each part checks its own files."""
    largest: dict[str, Piece] = {}
    for file in sorted(files, key=lambda file: -sizes[file.location]):
        largest.setdefault(_kind_of(file.location), file)
    tried = list(largest.items())[:_MOST_KINDS_TRIED]
    return {kind for kind, file in tried if not _try_file(file, settings, is_first=file == files[0])}


def _try_file(piece: Piece, settings: ReadSettings, is_first: bool) -> bool:
    """Whether it allows cuts. Raises `Inseparable`."""
    reader = Reader(settings, is_part=True)
    try:
        with reader.running():
            for file in Files(settings.files).at(piece.location, piece.is_chosen, BLOCK_BYTES):
                with suppress(NoDialogues), reporting_damage(file.name):
                    opened = reader.open(file, piece)
                    if not (is_first or groups_rows(opened.layout)):  # rows give no dialogue until all are read
                        look_ahead([piece], settings)
                    return allows_cuts(opened)
    except (Inseparable, Outage):
        raise
    except UserError:
        pass  # its part will say so, unless an earlier one fails too
    return False


def _may_allow_cuts(location: Location) -> bool:
    with reporting_damage(str(location)):
        return location.serves_ranges and not is_wrapped(location.read(0, 512))
