"""Plans how a corpus is read: lists its files, and detects the layout of each one once."""

import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, fields

from dbert.corpus import names
from dbert.corpus.detect import auxiliary
from dbert.corpus.detect.detection import Detection, detect, suggest_flags
from dbert.corpus.detect.sample import FileSample, Purpose, UnclearLayout
from dbert.corpus.dialogue import Turn
from dbert.corpus.extract.expressions import fields_in
from dbert.corpus.files import File
from dbert.corpus.label_files import is_label_file
from dbert.corpus.layout import FileLayout, Layout
from dbert.corpus.reading import NoDialogues, escape_surrogates
from dbert.corpus.settings import ReadSettings
from dbert.corpus.sources import files_in, locations_in
from dbert.corpus.statistics import LayoutCount, Statistics
from dbert.errors import Outage, UserError
from dbert.storage import Location

_NAME_OF_SPLIT = re.compile(r"(?<![a-z])(train|val(?:id(?:ation)?)?|dev|test)(?![a-z])[^/]*$", re.IGNORECASE)
_EXAMPLES, _EXAMPLE_TURNS, _EXAMPLE_CHARACTERS = 3, 8, 200


@dataclass(frozen=True)
class InputFile:
    """Holds the location of a file or an archive, and the user's path, folder or glob that led to it."""

    source: Location
    location: Location
    is_among_others: bool


def inputs_of(sources: Sequence[Location]) -> list[InputFile]:
    return [InputFile(source, location, len(sources) > 1) for source in sources for location in locations_in(source)]


def files_with_layouts(
    each: InputFile, settings: ReadSettings, purpose: Purpose, statistics: Statistics
) -> Iterator[tuple[File, FileLayout]]:
    """Yields each file that holds dialogues, with its layout. It can be read once, before the next is requested."""
    for file in files_in(each.location, each.location == each.source, settings):
        if settings.label_column and is_label_file(file):
            continue
        try:
            found = _detect_or_skip(FileSample(file, settings, purpose), each.is_among_others)
        except NoDialogues as reason:
            if file.is_explicit:
                raise
            statistics.leave_out("files without dialogues", str(reason))
            continue
        file.is_buffering = False
        _add_to_statistics(file, found, settings, statistics)
        statistics.sources.add(escape_surrogates(str(each.source)))
        if purpose != Purpose.INFERENCE and (named := _NAME_OF_SPLIT.search(file.name)):
            statistics.named_for_splits[named[1].lower().replace("dev", "val")[:3]] = file.name
        yield file, found.layout


def _detect_or_skip(sample: FileSample, is_among_others: bool) -> Detection:
    """Detects a file's layout, or raises `NoDialogues` for a README or the like that merely lies beside the corpus."""
    file, settings = sample.file, sample.settings
    asked = FileLayout(**{field.name: getattr(settings, field.name) for field in fields(Layout)})
    is_found = not (file.is_explicit or settings.files or settings.reader)
    try:
        found = _detect_or_refuse(sample, asked, is_among_others or not file.is_explicit)
    except UserError as error:
        if is_found and auxiliary.is_auxiliary(file) and not isinstance(error, Outage):
            raise NoDialogues(f"{file.name} holds no dialogues that dbert can read by itself") from None
        raise
    if is_found and not asked.format and auxiliary.only_looks_like_dialogues(file, found.layout):
        raise NoDialogues(f"{file.name} is prose, code or metadata, by its name; --files would choose it")
    return found


def _detect_or_refuse(sample: FileSample, asked: FileLayout, is_among_others: bool) -> Detection:
    """Detects a file's layout. If the layout is unclear, raises an error that suggests flags."""
    name = sample.file.name
    try:
        return detect(sample, asked)
    except UnclearLayout as unclear:
        if is_among_others and auxiliary.POSTS_FILE.search(name):  # their replies may be in another file
            with suppress(UnclearLayout, UserError):
                roots = detect(sample, asked.with_defaults(parent_column="parent_id"))
                if roots.layout.has_linked_rows and roots.layout.id_column in names.MESSAGE_ID:
                    return roots
        choices = "; or ".join(suggestions := suggest_flags(unclear, sample, asked))
        if len(suggestions) > 1:
            message = f"{name} can be read in more than one way, since {unclear}. Choose: {choices}"
        elif suggestions:
            message = f"{name} was not read, since {unclear}. It can be read {choices}"
        else:
            message = f"{name} was not read, since {unclear}. If it holds dialogues, your own --reader can read it"
        is_data_file = unclear.has_dialogues and auxiliary.DATA_FILE.search(name)
        if unclear.has_dialogues is not False and (suggestions or is_data_file):
            raise UserError(message) from None
        raise NoDialogues(message) from None


def _add_to_statistics(file: File, found: Detection, settings: ReadSettings, statistics: Statistics) -> None:
    firsts = (turns[:_EXAMPLE_TURNS] for turns in found.dialogues[:_EXAMPLES])
    examples = [[Turn(turn.text[:_EXAMPLE_CHARACTERS], turn.speaker) for turn in turns] for turns in firsts]
    statistics.add_layout(str(found.layout), LayoutCount(file.name, examples, files=1))
    statistics.found_keys |= fields_in(found.layout.where) - found.layout.unseen_keys
    statistics.unseen_keys |= dict.fromkeys(sorted(found.layout.unseen_keys), file.name)
    for key in sorted(fields_in(found.layout.where) & found.layout.unseen_keys):
        statistics.warn("no field for --where", f"the first records of {file.name} have no {key} for --where")
    if settings.join_turns and not any(turn.speaker for turns in found.dialogues for turn in turns):
        statistics.warn("no speakers", f"{file.name} names no speakers, so --join_turns joins nothing")
