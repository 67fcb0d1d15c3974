"""Posts that answer one another, as paths from root to leaf. Each reply is trained by the first path that has it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby
from operator import itemgetter
from typing import NoReturn

from dbert.corpus.dialogue import Post, Transcript
from dbert.corpus.findings import BadRecord, Findings, Reading, glimpse
from dbert.storage.scratch import scratch_database

MOST_CONTEXT_TURNS = 255
_TRAINED_SPLITS = (None, "train")

# A post without a thread gets the id at the top of its tree as one. Those in a cycle have no top, and get NULL.
_FIND_TOPS = """
CREATE TABLE links (scope, id, parent, PRIMARY KEY (scope, id)) WITHOUT ROWID;
INSERT OR IGNORE INTO links SELECT scope, id, parent FROM posts WHERE thread IS NULL ORDER BY scope, id, rowid;
CREATE INDEX replies ON links (scope, parent);
CREATE TABLE tops (scope, id, top, PRIMARY KEY (scope, id)) WITHOUT ROWID;
WITH RECURSIVE below (scope, id, top) AS (
    SELECT scope, id, coalesce(parent, id) FROM links AS post INDEXED BY replies
    WHERE NOT EXISTS (SELECT 1 FROM links WHERE scope = post.scope AND id = post.parent)
    UNION ALL
    SELECT links.scope, links.id, top FROM below
    CROSS JOIN links INDEXED BY replies ON links.scope = below.scope AND links.parent = below.id
)
INSERT INTO tops SELECT * FROM below ORDER BY scope, id;
"""
_BY_FAMILY = """
SELECT id, parent, text, speaker, is_trained, thread, split, label, line, file,
    scope || ':' || coalesce(thread, (SELECT top FROM tops WHERE scope = posts.scope AND id = posts.id)) AS family
FROM posts ORDER BY family, rowid
"""
_IDS_IN_SEVERAL_FILES = """
SELECT group_concat(file), min(text) < max(text) OR min(parent) < max(parent)
FROM posts GROUP BY thread, id HAVING min(file) < max(file)
"""


def paths_in(posts: Sequence[Post], family: str) -> Iterator[Transcript]:
    def refuse(_: int, problem: str) -> NoReturn:
        raise BadRecord(problem)

    return _Family(posts, refuse, Counter()).paths(family)


class Forest:
    """The posts of many files, in any order. One thread or tree at a time is in memory."""

    def __init__(self, findings: Findings) -> None:
        self._findings, self._readings = findings, list[Reading]()
        self._database = scratch_database()
        self._database.execute(f"CREATE TABLE posts ({', '.join(Post._fields)}, file, scope DEFAULT 0)")

    def add(self, posts: Iterable[Post], reading: Reading) -> None:
        self._readings.append(reading)
        self._database.executemany(
            f"INSERT INTO posts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, {len(self._readings) - 1}, 0)", posts
        )

    def paths(self) -> Iterator[Transcript]:
        if len(self._readings) > 1:
            self._part_files_with_ids_of_their_own()
        self._database.executescript(_FIND_TOPS)
        for family, group in groupby(self._database.execute(_BY_FAMILY), itemgetter(-1)):
            rows = list(group)
            posts = [tuple.__new__(Post, row[:-2]) for row in rows]  # as `_make` does, in half the time
            yield from _Family(posts, partial(self._reject, rows), self._findings.dropped).paths(family or "cycles")

    def close(self) -> None:
        self._database.close()

    def _reject(self, rows: list[tuple], place: int, problem: str) -> None:
        *_, line, file, _ = rows[place]
        self._readings[file].reject(line, problem)

    def _part_files_with_ids_of_their_own(self) -> None:
        """Dumps that overlap give an id to the same post. Files that each count from 1 give it to another."""
        same, other = Counter[int](), Counter[int]()
        for files, differs in self._database.execute(_IDS_IN_SEVERAL_FILES):
            (other if differs else same).update(map(int, files.split(",")))
        apart = ", ".join(str(file) for file in other if other[file] >= same[file])
        self._database.execute(f"UPDATE posts SET scope = file + 1 WHERE file IN ({apart})")


class _Family:
    """Posts in memory, by their places. `reject` is given a bad one, which is left out if it returns."""

    def __init__(self, posts: Sequence[Post], reject: Callable[[int, str], None], dropped: Counter[str]) -> None:
        self._posts, self._reject, self._dropped = posts, reject, dropped
        self._roots, self._replies = list[int](), defaultdict[int, list[int]](list)
        self._unvisited: dict[int, int | None] = {}  # each post's parent
        places: dict[tuple[str | None, str], int] = {}
        for place, post in enumerate(posts):
            if (first := places.setdefault((post.thread, post.id), place)) == place:
                continue
            if posts[first]._replace(line=post.line) == post:
                dropped["repeated posts"] += 1
            else:
                reject(place, f"another post has the id {glimpse(post.id)} too")
        for (thread, _), place in places.items():
            answered = posts[place].parent
            parent = None if answered is None else places.get((thread, answered))
            if parent is None and answered is not None and answered == thread:
                parent = places.get((None, answered))  # the post that opens a thread may not name it
            self._unvisited[place] = parent
            (self._roots if parent is None else self._replies[parent]).append(place)

    def paths(self, family: str) -> Iterator[Transcript]:
        yield from self._paths_from(self._roots, family)
        for unreached in filter(self._unvisited.__contains__, list(self._unvisited)):
            place = self._cycle_above(unreached)
            self._reject(place, f"the post {glimpse(self._posts[place].id)} is its own ancestor: replies form a cycle")
            self._replies[self._unvisited.pop(place) or 0].remove(place)
            yield from self._paths_from(self._replies[place], family)

    def _cycle_above(self, place: int) -> int:
        seen = set()
        while place not in seen:
            seen.add(place)
            place = self._unvisited[place] or 0
        return place

    def _paths_from(self, roots: list[int], family: str) -> Iterator[Transcript]:
        for root in roots:
            top = self._posts[root]
            if top.parent is not None:
                self._dropped["links from orphans to missing parents"] += 1
            starts = [root]
            for start in starts:
                yield from self._walk(start, starts, top.thread or top.id, family)

    def _walk(self, start: int, starts: list[int], name: str, family: str) -> Iterator[Transcript]:
        """Depth first. Adds to `starts` the replies that cannot have their parent as context."""
        posts, replies_to, unvisited = self._posts, self._replies.get, self._unvisited
        path, stack = list[Post](), [(start, 0)]
        shared = 0  # turns of the path that an earlier one has, or that are of another split
        while stack:
            place, depth = stack.pop()
            del unvisited[place]
            post, replies = posts[place], replies_to(place, ())
            if not post.text or post.text.isspace():
                self._dropped["empty turns"] += 1
                starts += replies
                continue
            path[depth:] = [post]
            shared = min(shared, depth)
            goes_on, elsewhere = [], []
            for reply in replies:
                text, split = posts[reply].text, posts[reply].split
                if split == post.split and text and not text.isspace():
                    goes_on.append((reply, depth + 1))
                elif post.split in _TRAINED_SPLITS:
                    elsewhere.append((reply, depth + 1))
                else:
                    starts.append(reply)
            stack += (goes_on + elsewhere)[::-1]
            if not goes_on:
                yield _transcript(path, shared, name, family)
                shared = depth + 1


def _transcript(path: list[Post], shared: int, name: str, family: str) -> Transcript:
    start = max(0, shared - MOST_CONTEXT_TURNS)
    _, _, texts, speakers, are_trained, _, splits, labels, _ = zip(*path[start:], strict=True)
    context_only = tuple(range(1, shared - start))
    if not all(are_trained):
        context_only += tuple(turn for turn in range(max(1, shared - start), len(texts)) if not are_trained[turn])
    named = list(speakers) if all(speakers) else [speaker or "" for speaker in speakers] if any(speakers) else None
    labels = (None,) * (shared - start) + labels[shared - start :] if any(labels) else ()
    return Transcript(list(texts), named, name, splits[-1], context_only, family, labels=labels)
