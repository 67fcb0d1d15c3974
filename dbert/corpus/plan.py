"""Plans the reading of a corpus: it lists the files, and has the layout of each detected, once."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, fields

from dbert.corpus import names
from dbert.corpus.detect import neighbours
from dbert.corpus.detect.detection import Detected, detect, offers
from dbert.corpus.detect.sample import Doubt, Purpose, Sample
from dbert.corpus.dialogue import Turn
from dbert.corpus.extract.expressions import fields_in
from dbert.corpus.files import File
from dbert.corpus.label_files import is_label_file
from dbert.corpus.layout import FileLayout, Layout
from dbert.corpus.reading import NoDialogues, encodable
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import files_in, locations_in
from dbert.corpus.statistics import LayoutCount, Statistics
from dbert.errors import Outage, UserError
from dbert.storage import Location
from dbert.storage.location import Stat

_NAME_OF_SPLIT = re.compile(r"(?<![a-z])(train|val(?:id(?:ation)?)?|dev|test)(?![a-z])[^/]*$", re.IGNORECASE)
_EXAMPLES, _EXAMPLE_TURNS, _EXAMPLE_CHARACTERS = 3, 8, 200
_REQUESTS_AT_ONCE = 32


@dataclass(frozen=True)
class Input:
    """A file or an archive, and the source that led to it."""

    source: Location
    location: Location
    is_among_others: bool


def inputs_of(sources: Sequence[Location]) -> list[Input]:
    return [Input(source, location, len(sources) > 1) for source in sources for location in locations_in(source)]


def planned_files(
    each: Input, settings: ReadSettings, purpose: Purpose, statistics: Statistics
) -> Iterator[tuple[File, FileLayout]]:
    """Yields the files that hold dialogues. Each is open, and can be read once, until the next is asked for."""
    for file in files_in(each.location, each.location == each.source, settings):
        if settings.label_column and is_label_file(file):
            continue
        try:
            found = _detected(Sample(file, settings, purpose), each.is_among_others)
        except NoDialogues as reason:
            if file.is_chosen:
                raise
            statistics.leave_out("files without dialogues", str(reason))
            continue
        file.is_sampled = False
        _note(file, found, settings, statistics)
        statistics.sources.add(encodable(str(each.source)))
        if purpose != Purpose.ANSWERING and (named := _NAME_OF_SPLIT.search(file.name)):
            statistics.named_for_splits[named[1].lower().replace("dev", "val")[:3]] = file.name
        yield file, found.layout


def _detected(sample: Sample, is_among_others: bool) -> Detected:
    file, settings = sample.file, sample.settings
    asked = FileLayout(**{field.name: getattr(settings, field.name) for field in fields(Layout)})
    is_found = not (file.is_chosen or settings.files or settings.reader)
    try:
        found = _settled(sample, asked, is_among_others or not file.is_chosen)
    except UserError as error:
        if is_found and neighbours.may_be_unreadable(file) and not isinstance(error, Outage):
            raise NoDialogues(f"{file.name} holds no dialogues that dbert can read by itself") from None
        raise
    if is_found and not asked.format and neighbours.only_looks_like_dialogues(file, found.layout):
        raise NoDialogues(f"{file.name} is prose, code or metadata, by its name; --files would choose it")
    return found


def _settled(sample: Sample, asked: FileLayout, is_among_others: bool) -> Detected:
    """Turns a doubt into a refusal that offers flags."""
    name = sample.file.name
    try:
        return detect(sample, asked)
    except Doubt as doubt:
        if is_among_others and neighbours.POSTS.search(name):  # their replies may be in another file
            with suppress(Doubt, UserError):
                roots = detect(sample, asked.filled(parent_column="parent_id"))
                if roots.layout.has_linked_rows and roots.layout.id_column in names.MESSAGE_ID:
                    return roots
        choices = "; or ".join(readings := offers(doubt, sample, asked))
        if len(readings) > 1:
            message = f"{name} can be read in more than one way, since {doubt}. Choose: {choices}"
        elif readings:
            message = f"{name} was not read, since {doubt}. It can be read {choices}"
        else:
            message = f"{name} was not read, since {doubt}. If it holds dialogues, your own --reader can read it"
        if doubt.has_dialogues is not False and (readings or (doubt.has_dialogues and neighbours.DATA.search(name))):
            raise UserError(message) from None
        raise NoDialogues(message) from None


def _note(file: File, found: Detected, settings: ReadSettings, statistics: Statistics) -> None:
    examples = [
        [Turn(turn.text[:_EXAMPLE_CHARACTERS], turn.speaker) for turn in turns[:_EXAMPLE_TURNS]]
        for turns in found.dialogues[:_EXAMPLES]
    ]
    statistics.count(str(found.layout), LayoutCount(file.name, examples, files=1))
    named = fields_in(found.layout.where) | found.layout.awaited_keys
    statistics.found_keys |= named - found.layout.awaited_keys
    statistics.awaited_keys |= dict.fromkeys(sorted(found.layout.awaited_keys), file.name)
    for key in sorted(fields_in(found.layout.where) & found.layout.awaited_keys):
        statistics.warn("no field for --where", f"the first records of {file.name} have no {key} for --where")
    if settings.join_turns and not any(turn.speaker for turns in found.dialogues for turn in turns):
        statistics.warn("no speakers", f"{file.name} names no speakers, so --join_turns joins nothing")


def stats_of(locations: list[Location]) -> list[Stat | None]:
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(Location.stat, locations))


def id_list_files(settings: ReadSettings) -> list[Location]:
    lists = filter(None, [settings.validation_ids, settings.test_ids])
    return [file for name in lists for file in locations_in(Location(name))]


def stamp(sources: Sequence[Location], settings: ReadSettings) -> str | None:
    """Changes with the settings, and with the size or version of any file. It is None if one has none, as a pipe."""
    files = [each.location for each in inputs_of(sources)] + id_list_files(settings)
    stats = stats_of(files)
    if not all(stat and stat.version for stat in stats):
        return None
    return hashlib.sha256(repr((list(sources), settings, files, stats)).encode()).hexdigest()
