"""An exclusive create, for a store that has no conditional writes.

Rivals vote in rounds, as in Aspnes's lean consensus, until all hold the same content, and any of them then writes it.
Nobody waits for anybody and no clock is read, so a rival may stall or die at any point. The store need only list and
give back what it has just been given.
"""

import hashlib
import itertools
from contextlib import suppress
from typing import TYPE_CHECKING

from dbert.errors import UserError

if TYPE_CHECKING:
    from dbert.storage.location import Location


def create_by_election(file: "Location", votes: "Location", content: bytes) -> bool:
    """Says whether the file, absent at first, came to hold this content. `votes` is a folder for this file alone."""
    if _exists(file):
        return False
    # Votes are cleared only once the file exists. So an election that has lost some is never acted on.
    with suppress(FileNotFoundError):
        winner = _elect(votes, content)
        if not _exists(file):
            file.publish(winner)
    if not _exists(file):
        raise UserError(f"{votes} does not give back a file that was just written to it")
    votes.delete_folder()
    return file.read() == content


def _elect(votes: "Location", choice: bytes) -> bytes:
    """Who votes in a round, and then finds no other choice in the round before, has won.

    Any other choice reaches that earlier round too late: its voter will find this round begun, and follow it.
    """

    def cast_in(number: int) -> list[str]:
        return [name.partition("-")[2] for name in votes.children() if name.startswith(f"{number}-")]

    def first_of(number: int, default: bytes) -> bytes:
        return (votes / f"{number}-{cast[0]}").read() if (cast := cast_in(number)) else default

    for number in itertools.count():
        choice = first_of(number, choice)
        digest = hashlib.sha256(choice).hexdigest()
        (votes / f"{number}-{digest}").publish(choice)
        if digest not in cast_in(number):
            raise FileNotFoundError(digest)
        if cast_in(number - 1) == [digest]:
            break
        choice = first_of(number, choice)  # so that rivals who keep in step come to agree
    return choice


def _exists(file: "Location") -> bool:
    try:
        file.read()
    except FileNotFoundError:
        return False
    return True
