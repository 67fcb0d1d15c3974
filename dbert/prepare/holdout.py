"""Chooses the dialogues that `--holdout` takes. Those with the same group id or the same tokens fall on one side.

Links join the hash of a dialogue's tokens to that of its text, and the hash of a text to its group ids. The candidates
are the first dialogues, which are a random sample, and all that is linked to them.
"""

from functools import partial
from pathlib import Path

import numpy as np

from dbert.errors import UserError
from dbert.packing.hashing import isin_sorted
from dbert.prepare.tables import Concatenation, Rows, read_table, write_table
from dbert.prepare.tasks import Tasks
from dbert.storage.scratch import DisjointSets

_CANDIDATES_EACH, _MORE_CANDIDATES = 4, 2**14  # so that small groups are left to make an exact fit
_LINKS_A_TASK, _MOST_TASKS = 2**18, 256

_Links = tuple[Path, int | None]  # a table, and the row number of its first dialogue; None for a table of group ids


def hold_out(
    tokenised: Concatenation, groups: list[Path], size: int, tasks: Tasks
) -> tuple[Concatenation, Concatenation]:
    """Returns the dialogues that stay, and the about `size` that are held out."""
    held = draw_holdout(*_candidates(tokenised, groups, size, tasks), size)
    by_part = np.split(held, held.searchsorted(tokenised.offsets[1:-1]))
    parts = zip(tokenised.parts, tokenised.offsets, by_part, strict=False)
    items = [(rows, places - first) for rows, first, places in parts if len(places)]
    rest, holdout = {rows: rows for rows in tokenised.parts}, []
    for (rows, places), (folder, _) in zip(items, tasks.run("holding out", _split_off_holdout, items), strict=True):
        rest[rows] = Rows(folder / "rest.arrow", 0, len(rows) - len(places))
        holdout.append(Rows(folder / "held.arrow", 0, len(places)))
    return Concatenation(rest.values()), Concatenation(holdout)


def groups_of(keys: np.ndarray, links: np.ndarray) -> np.ndarray:
    """Returns [keys]: the connected component of each key, in the graph whose edges are `links` [links, 2]."""
    names = np.union1d(keys, links)
    joined = DisjointSets(len(names))
    for one, other in np.unique(names.searchsorted(links) + 1, axis=0).tolist():
        joined.join(one, other)
    return np.array([joined.find(key) for key in (names.searchsorted(keys) + 1).tolist()])


def draw_holdout(places: np.ndarray, groups: np.ndarray, size: int) -> np.ndarray:
    """Returns about `size` of the ascending row numbers `places`, never splitting a group. `groups` has each row's."""
    names, firsts, copies = np.unique(groups, return_index=True, return_counts=True)
    if len(names) == 1:
        raise UserError(
            f"all {len(places):,} dialogues are the same to the model, or of one tree or thread, or overlap, so none "
            "can be held out; drop --holdout, or pass --windows false if they overlap only by chance"
        )
    # The first of n copies comes n times as early, and validation would fill with what is repeated most.
    order = np.lexsort((firsts, (places[firsts] + 1) * copies))
    taken = []
    for group, count in zip(order.tolist(), copies[order].tolist(), strict=True):
        if count <= size:
            taken.append(group)
            size -= count
    smallest = order[copies[order].argmin()]  # taken if no group fits
    return places[np.isin(groups, names[taken or [smallest]])]


def _candidates(tokenised: Concatenation, groups: list[Path], size: int, tasks: Tasks) -> tuple[np.ndarray, np.ndarray]:
    """Returns the row numbers of the candidates for the holdout, and the connected component of each."""
    files: list[_Links] = [(rows.file, first) for rows, first in zip(tokenised.parts, tokenised.offsets, strict=False)]
    files += [(file, None) for file in groups]
    shares = min(len(files), -(-len(tokenised) // _LINKS_A_TASK), _MOST_TASKS)
    items = [files[share::shares] for share in range(shares)]
    first = tokenised.between(0, _CANDIDATES_EACH * size + _MORE_CANDIDATES).read()
    reached = np.union1d(first["tokens_hash"].to_numpy(), first["hash"].to_numpy())
    while True:
        found = list(tasks.map("drawing the holdout", partial(_links_touching, reached), items))
        places, links = (np.concatenate(column) for column in zip(*found, strict=True))
        if len(further := np.unique(links)) == len(reached):
            break
        reached = further
    dialogues = np.argsort(places)[(places < 0).sum() :]
    return places[dialogues], groups_of(links[dialogues, 0], links)


def _links_touching(reached: np.ndarray, files: list[_Links]) -> tuple[np.ndarray, np.ndarray]:
    """Finds the links with an end in `reached`. Returns each one's dialogue's row number or -1, and [links, 2] ends."""
    places, links = [], []
    for file, first in files:
        table = read_table(file).select(["hash", "group" if first is None else "tokens_hash"])
        ones, others = (column.to_numpy() for column in table.columns)
        rows = np.flatnonzero(isin_sorted(reached, ones) | isin_sorted(reached, others))
        places.append(np.full(len(rows), -1) if first is None else first + rows)
        links.append(np.stack([ones[rows], others[rows]], axis=1))
    return np.concatenate(places), np.concatenate(links)


def _split_off_holdout(item: tuple[Rows, np.ndarray], folder: Path) -> None:
    rows, held = item
    table, is_held = rows.read(), np.isin(np.arange(len(rows)), held)
    write_table(folder / "held.arrow", [table.filter(is_held)])
    write_table(folder / "rest.arrow", [table.filter(~is_held)])
