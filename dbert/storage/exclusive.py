"""Creates a file exclusively: by a conditional write if the store has them, and otherwise by an election.

In an election, the writers vote in rounds, as in Aspnes's lean consensus, until all hold the same content, and any of
them then writes it. Nobody waits for anybody and no clock is read, so a writer may stall or die at any point. The
store only has to list and return a file that was just written.
"""

import hashlib
import itertools
import uuid
from contextlib import suppress

from dbert.errors import UserError
from dbert.storage.location import Location
from dbert.storage.retry import Unsupported


def create_exclusively(file: Location, content: bytes) -> bool:
    """Publishes the file unless it exists, and returns whether it did. Competing writers must differ in `content`."""
    hidden = f".{file.url.rpartition('/')[2]}"
    if file.is_local or file.beside(f"{hidden}.{uuid.uuid4().hex}").has_conditional_writes():
        with suppress(Unsupported):  # a disk without hard links
            return file.publish_if_absent(content)
    return create_by_election(file, file.beside(f"{hidden}.votes"), content)


def create_by_election(file: Location, votes: Location, content: bytes) -> bool:
    """Returns whether the file was absent and now holds `content`. `votes` is a folder for this file alone."""
    if file.read_if_present() is not None:
        return False
    try:
        winner = _elect(votes, content)
        if file.read_if_present() is None:
            file.publish(winner)
    except FileNotFoundError:
        pass  # Votes are cleared only once the file exists. So an election that has lost some is never acted on.
    except UserError:  # on a disk, a vote fails if it is cleared while it is written
        if file.read_if_present() is None:
            raise
    if (elected := file.read_if_present()) is None:
        raise UserError(f"{votes} does not give back a file that was just written to it")
    votes.delete_folder()
    return elected == content


def _elect(votes: Location, choice: bytes) -> bytes:
    """Returns the agreed content. A writer has won if it votes in a round, and the round before has no other choice.

    Any other choice reaches that earlier round too late: its voter will find this round begun, and follow it.
    """

    def votes_in(number: int) -> list[str]:
        return [name.partition("-")[2] for name in votes.children() if name.startswith(f"{number}-")]

    def first_vote_in(number: int, default: bytes) -> bytes:
        return (votes / f"{number}-{cast[0]}").read() if (cast := votes_in(number)) else default

    for number in itertools.count():
        choice = first_vote_in(number, choice)
        digest = hashlib.sha256(choice).hexdigest()
        (votes / f"{number}-{digest}").publish(choice)
        if digest not in votes_in(number):
            raise FileNotFoundError(digest)
        if votes_in(number - 1) == [digest]:
            break
        choice = first_vote_in(number, choice)  # so that writers in lockstep come to agree
    return choice
