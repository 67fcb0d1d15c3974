"""Turns trees of posts into dialogues, one per path from root to leaf. Only a reply's first path trains on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import NoReturn

from dbert.corpus.dialogue import Dialogue, Post, Turn
from dbert.corpus.notices import NOTICE
from dbert.corpus.reading import ReadState
from dbert.errors import excerpt
from dbert.messages.content import BadRecord
from dbert.storage.scratch import scratch_database

MAX_CONTEXT_TURNS = 255  # the most turns that a path repeats from an earlier path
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
_BY_TREE = """
SELECT *, scope || ':' || coalesce(thread, (SELECT top FROM tops WHERE scope = posts.scope AND id = posts.id)) AS tree
FROM posts ORDER BY tree, rowid
"""
_IDS_IN_SEVERAL_FILES = """
SELECT group_concat(file), min(text) < max(text) OR min(parent) < max(parent)
FROM posts GROUP BY thread, id HAVING min(file) < max(file)
"""


def paths_in(posts: Sequence[Post], group: str) -> Iterator[Dialogue]:
    """Yields a dialogue for each path through the posts of one record."""

    def refuse(_: Post, problem: str) -> NoReturn:
        raise BadRecord(problem)

    return _Tree(posts, refuse, Counter()).paths(group)


class Forest:
    """Holds the posts of many files on disk, in any order. One thread or tree at a time is in memory."""

    def __init__(self) -> None:
        self._files, self._database = dict[str, int](), scratch_database()
        columns = "id, parent, thread, split, file, line, scope", *Turn._fields
        self._database.execute(f"CREATE TABLE posts ({', '.join(columns)})")

    def add(self, posts: Iterable[Post]) -> None:
        rows = (
            (own, parent, thread, split, self._files.setdefault(file, len(self._files)), line, 0, *turn)
            for own, parent, turn, thread, split, file, line in posts
        )
        self._database.executemany("INSERT INTO posts VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows)

    def paths(self, state: ReadState) -> Iterator[Dialogue]:
        def reject(post: Post, problem: str) -> None:
            replace(state, name=post.file).reject(post.line, problem)

        if len(files := list(self._files)) > 1:
            self._separate_clashing_files()
        self._database.executescript(_FIND_TOPS)
        for group, rows in groupby(self._database.execute(_BY_TREE), itemgetter(-1)):
            posts = [
                Post(own, parent, Turn(text, speaker, label, bool(is_reply)), thread, split, files[file], line)
                for own, parent, thread, split, file, line, _, text, speaker, label, is_reply, _ in rows
            ]
            yield from _Tree(posts, reject, state.statistics.dropped).paths(group or "cycles")

    def close(self) -> None:
        self._database.close()

    def _separate_clashing_files(self) -> None:
        """Gives a file its own id space if its ids name other posts elsewhere, as when each file counts from 1."""
        same, other = Counter[int](), Counter[int]()  # dumps that merely overlap give an id to the same post
        for files, differs in self._database.execute(_IDS_IN_SEVERAL_FILES):
            (other if differs else same).update(map(int, files.split(",")))
        apart = ", ".join(str(file) for file in other if other[file] >= same[file])
        self._database.execute(f"UPDATE posts SET scope = file + 1 WHERE file IN ({apart})")


class _Tree:
    """Links posts in memory by their indices. A bad post goes to `reject`, and is left out if that returns."""

    def __init__(self, posts: Sequence[Post], reject: Callable[[Post, str], None], dropped: Counter[str]) -> None:
        self._posts, self._reject, self._dropped = posts, reject, dropped
        self._roots, self._replies = list[int](), defaultdict[int, list[int]](list)
        self._unvisited: dict[int, int | None] = {}  # each post's parent
        indices: dict[tuple[str | None, str], int] = {}
        for index, post in enumerate(posts):
            if (first := indices.setdefault((post.thread, post.id), index)) == index:
                continue
            if posts[first]._replace(file=post.file, line=post.line) == post:
                dropped["repeated posts"] += 1
            else:
                reject(post, f"another post has the id {excerpt(post.id)} too")
        for (thread, _), index in indices.items():
            answered = posts[index].parent
            parent = None if answered is None else indices.get((thread, answered))
            if parent is None and answered is not None and answered == thread:
                parent = indices.get((None, answered))  # the post that opens a thread may not name it
            self._unvisited[index] = parent
            (self._roots if parent is None else self._replies[parent]).append(index)

    def paths(self, group: str) -> Iterator[Dialogue]:
        yield from self._paths_from(self._roots, group)
        for unreached in filter(self._unvisited.__contains__, list(self._unvisited)):
            index = self._find_ancestor_in_cycle(unreached)
            post = self._posts[index]
            self._reject(post, f"the post {excerpt(post.id)} is its own ancestor: replies form a cycle")
            self._replies[self._unvisited.pop(index) or 0].remove(index)
            yield from self._paths_from(self._replies[index], group)

    def _find_ancestor_in_cycle(self, index: int) -> int:
        seen = set()
        while index not in seen:
            seen.add(index)
            index = self._unvisited[index] or 0
        return index

    def _paths_from(self, roots: list[int], group: str) -> Iterator[Dialogue]:
        for root in roots:
            top = self._posts[root]
            if top.parent is not None:
                self._dropped["links from orphans to missing parents"] += 1
            starts = [root]
            for start in starts:
                yield from self._walk(start, starts, top.thread or top.id, group)

    def _walk(self, start: int, starts: list[int], name: str, group: str) -> Iterator[Dialogue]:
        """Yields the paths below `start`, depth first. Replies whose parent cannot be context go to `starts`."""
        posts, replies_to, unvisited = self._posts, self._replies.get, self._unvisited
        path, stack = list[Post](), [(start, 0)]
        shared = 0  # turns of the path that an earlier one has, or that are of another split
        while stack:
            index, depth = stack.pop()
            del unvisited[index]
            post, replies = posts[index], replies_to(index, ())
            if not post.turn.text:
                self._dropped["notices and attachments" if post.turn.speaker == NOTICE else "empty turns"] += 1
                starts += replies
                continue
            path[depth:] = [post]
            shared = min(shared, depth)
            goes_on, elsewhere = [], []
            for reply in replies:
                if posts[reply].split == post.split and posts[reply].turn.text:
                    goes_on.append((reply, depth + 1))
                elif post.split in _TRAINED_SPLITS:
                    elsewhere.append((reply, depth + 1))
                else:
                    starts.append(reply)
            stack += (goes_on + elsewhere)[::-1]
            if not goes_on:
                yield _path_as_dialogue(path, shared, name, group)
                shared = depth + 1


def _path_as_dialogue(path: list[Post], shared: int, name: str, group: str) -> Dialogue:
    context = [Turn(post.turn.text, post.turn.speaker, None, False) for post in path[:shared][-MAX_CONTEXT_TURNS:]]
    return Dialogue(context + [post.turn for post in path[shared:]], name, path[-1].split, group)
