"""Which dialogues `--holdout` takes. A family falls on one side, as do those that the model sees as the same."""

from collections.abc import Iterable
from contextlib import closing
from itertools import count, groupby, repeat
from operator import itemgetter
from sqlite3 import Connection

from dbert.errors import UserError
from dbert.storage.scratch import DisjointSets, scratch_database


def draw_holdout(
    hashes: Iterable[int], size: int, families: Iterable[int] = repeat(0), kin: Iterable[tuple[int, int]] = ()
) -> set[int]:
    """Places among shuffled dialogues, given the hash and family of each. Fewer than `size`, if there is no exact fit.

    `kin` has the hash and family of dialogues that are left out, and yet bind their families.
    """
    with closing(scratch_database()) as database:
        database.execute("CREATE TABLE dialogues (place INTEGER PRIMARY KEY, hash INTEGER, family INTEGER)")
        database.execute("CREATE TABLE taken (family INTEGER PRIMARY KEY)")
        rows = zip(count(), hashes, families)
        total = database.executemany("INSERT INTO dialogues VALUES (?1, ?2, iif(?3, ?3, ?2))", rows).rowcount
        if database.execute("SELECT 1 FROM dialogues WHERE family != hash").fetchone():
            _join_families(database, kin)
        # The first of n copies comes n times as early, and validation would fill with what is repeated most.
        groups = database.execute(
            "SELECT family, count(*) FROM dialogues GROUP BY family ORDER BY (min(place) + 1) * count(*), min(place)"
        )
        taken = _filling(groups, size, total)
        database.executemany("INSERT INTO taken VALUES (?)", zip(taken))
        return {place for (place,) in database.execute("SELECT place FROM dialogues WHERE family IN taken")}


def _join_families(database: Connection, kin: Iterable[tuple[int, int]]) -> None:
    """Those that share a dialogue become one."""
    database.execute(
        "CREATE TABLE shared AS SELECT hash, family FROM dialogues "
        "WHERE hash IN (SELECT hash FROM dialogues GROUP BY hash HAVING min(family) < max(family))"
    )
    database.executemany("INSERT INTO shared VALUES (?, ?)", kin)
    database.execute("CREATE TABLE bound (number INTEGER PRIMARY KEY, family INTEGER UNIQUE)")
    bound = database.execute("INSERT INTO bound (family) SELECT DISTINCT family FROM shared ORDER BY family").rowcount
    joined = DisjointSets(bound)
    members = database.execute("SELECT hash, number FROM shared JOIN bound USING (family) ORDER BY hash")
    for _, group in groupby(members, itemgetter(0)):
        joined.join_all(map(itemgetter(1), group))
    database.create_function("least", 1, joined.find)
    database.execute(
        "UPDATE dialogues SET family = (SELECT family FROM bound WHERE number = least(own.number)) "
        "FROM bound AS own WHERE own.family = dialogues.family"
    )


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
        raise UserError(
            f"all {total:,} dialogues are the same to the model, or of one tree or thread, so none can be held out; "
            "drop --holdout"
        )
    return taken or [smallest[1]]
