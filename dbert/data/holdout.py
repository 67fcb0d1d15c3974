"""Which dialogues `--holdout` takes. Those that the model would see as the same fall on one side."""

from collections.abc import Iterable
from contextlib import closing

from dbert.errors import UserError
from dbert.scratch import scratch_database


def draw_holdout(hashes: Iterable[int], size: int) -> set[int]:
    """Places among shuffled dialogues, given the hash of each. Fewer than `size`, if repeats leave no exact fit."""
    with closing(scratch_database()) as database:
        database.execute("CREATE TABLE dialogues (place INTEGER PRIMARY KEY, hash INTEGER)")
        database.execute("CREATE TABLE taken (hash INTEGER PRIMARY KEY)")
        total = database.executemany("INSERT INTO dialogues VALUES (?, ?)", enumerate(hashes)).rowcount
        # The first of n copies comes n times as early, and validation would fill with what is repeated most.
        groups = database.execute(
            "SELECT hash, count(*) FROM dialogues GROUP BY hash ORDER BY (min(place) + 1) * count(*), min(place)"
        )
        taken = _filling(groups, size, total)
        database.executemany("INSERT INTO taken VALUES (?)", zip(taken))
        return {place for (place,) in database.execute("SELECT place FROM dialogues WHERE hash IN taken")}


def _filling(groups: Iterable[tuple[int, int]], room: int, total: int) -> list[int]:
    """The groups that fit, in their order, or else the smallest."""
    taken, smallest = [], (total, 0)
    for group, copies in groups:
        smallest = min(smallest, (copies, group))
        if copies <= room:
            taken.append(group)
            if not (room := room - copies):
                break
    if not taken and smallest[0] == total:
        raise UserError(f"all {total:,} dialogues are the same to the model, so none can be held out; drop --holdout")
    return taken or [smallest[1]]
