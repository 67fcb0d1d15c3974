"""A corpus as parts that other processes can read, each without the others.

Their dialogues, in order, are those of `Corpus`, and their findings merge into its findings. Planning looks into only a
few files, so a part may meet one that cannot be read alone. `merged` then raises `Inseparable`, and the caller
starts again with `[whole(sources, settings)]`.
"""

import hashlib
from collections.abc import Generator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace

from dbert.corpus.account import Account
from dbert.corpus.dialogue import Dialogue
from dbert.corpus.files import locations_in
from dbert.corpus.findings import Findings, Inseparable
from dbert.corpus.id_lists import IdLists
from dbert.corpus.pieces import Piece
from dbert.corpus.planning import id_list_files, pieces_by_part, stats_of
from dbert.corpus.read import Corpus, Reader
from dbert.corpus.schema.negatives import LabelWatch
from dbert.corpus.settings import ReadSettings
from dbert.storage import Location

__all__ = ["Inseparable", "Part", "PartFindings", "merged", "plan_parts", "read_part", "stamp", "whole"]

PartFindings = Account


@dataclass(frozen=True)
class Part:
    """Some files, or a piece of one; or else all of the `sources`."""

    settings: ReadSettings
    pieces: tuple[Piece, ...] = ()
    sources: tuple[Location, ...] = ()


def whole(sources: Sequence[Location], settings: ReadSettings) -> Part:
    """It warns as it is read, and checks the corpus at its end, which leaves `merged` nothing to do."""
    return Part(settings, sources=tuple(sources))


def plan_parts(sources: Sequence[Location], settings: ReadSettings, part_bytes: int = 2**25) -> list[Part]:
    groups = pieces_by_part(sources, settings, part_bytes)
    return [Part(settings, tuple(pieces)) for pieces in groups] if len(groups) > 1 else [whole(sources, settings)]


def read_part(part: Part) -> Generator[Dialogue, None, PartFindings]:
    """It may have no dialogues. Of several parts that raise, the first has the error that `Corpus` would raise."""
    if not part.pieces:
        corpus = Corpus(part.sources, part.settings)
        yield from corpus.dialogues()
        return Account(corpus.findings)
    reader = Reader(part.settings, is_part=True)
    with reader.running():
        try:
            for piece in part.pieces:
                for dialogue in reader.of_piece(piece):
                    reader.account.has_dialogues = True
                    yield dialogue
        except Inseparable as reason:
            return Account(ties=str(reason))
        return replace(reader.account, labels=reader.labels.samples())


def merged(parts: Sequence[Part], found: Sequence[PartFindings]) -> Findings:
    """Logs the parts' warnings, and checks the corpus as a whole."""
    if not parts[0].pieces:
        return found[0].findings
    _check_apart(found)
    total, settings = Account(), parts[0].settings
    for place, (part, account) in enumerate(zip(parts, found, strict=True)):
        if not (first := part.pieces[0]).index:
            if account.piece:
                _add_cut_file(total, first, found[place : place + first.count])
            else:
                total.add(account)
    sources = list(dict.fromkeys(piece.source for part in parts for piece in part.pieces))
    for source in sources:
        total.check_source(source, settings)
    total.check_corpus(sources, settings, IdLists(settings))
    return total.findings


def stamp(sources: Sequence[Location], settings: ReadSettings) -> str | None:
    """Changes with the settings, and with the size or version of any file. It is None if one has none, as a pipe."""
    files = [file for source in sources for file in locations_in(source)] + id_list_files(settings)
    stats = stats_of(files)
    if not all(stat and stat.version for stat in stats):
        return None
    return hashlib.sha256(repr((list(sources), settings, files, stats)).encode()).hexdigest()


def _check_apart(found: Sequence[Account]) -> None:
    ties = [account.ties for account in found if account.ties]
    with closing(LabelWatch()) as labels:
        labels.add(sample for account in found for sample in account.labels)
        ties += [f"the corpus has a {key} that may mark wrong replies" for key in labels.suspects()]
    if ties:
        raise Inseparable(f"{ties[0]}, so one task must read all the files")


def _add_cut_file(total: Account, first: Piece, accounts: Sequence[Account]) -> None:
    pieces, lines = [account.piece for account in accounts if account.piece], 0
    for account, piece in zip(accounts, pieces, strict=True):
        total.add(account, lines)
        lines += piece.lines
    layout, tallies = pieces[0].layout, [piece.tally for piece in pieces]
    tally = replace(
        tallies[0], dialogues=sum(each.dialogues for each in tallies), turns=sum(each.turns for each in tallies)
    )
    with total.passing_over_other_files(first.is_chosen):
        tally.check(layout)
        total.count_file(first.source, layout, tally)
