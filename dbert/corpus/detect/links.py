"""Detects trees of replies, either nested or as rows that name their parents."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import UnclearLayout
from dbert.corpus.detect.structure import is_post_with_replies, post_text_keys, reply_keys
from dbert.corpus.extract.expressions import compile_select, path_to
from dbert.corpus.layout import NONE, FileLayout, join_names, split_names
from dbert.corpus.values import as_name, fraction, non_empty
from dbert.messages.names import canonical

_SURE_ID = 5  # characters: shorter numbers may be equal by chance


def with_nesting(values: list[Any], asked: FileLayout) -> FileLayout:
    """Sets `replies_column`, and the posts' text and speaker columns, if posts hold their replies in nested lists."""
    if asked.replies_column == NONE or (not asked.replies_column and asked.says_where_turns_are):
        return asked
    if not asked.select and not any(map(is_post_with_replies, values)):
        records = Columns(values)
        inner = [key for key in records.keys if any(map(_holds_posts, records[key]))]
        asked = asked.with_defaults(select=path_to(inner[0])) if inner else asked
    roots = [root for value in values for root in _as_list(compile_select(asked.select or "@")(value))]
    keys = split_names(asked.replies_column)
    posts = list(_posts_in(roots, keys))
    keys = keys or list({key: None for post in posts for key in reply_keys(post)})
    if not any(post.get(key) for post in posts for key in keys):
        return asked
    texts = list({key: None for post in posts for key in post_text_keys(post)})
    if not asked.replies_column and sum(map(is_post_with_replies, posts)) <= len(roots) and not asked.select:
        post, replies = path_to(texts[0]), path_to(keys[0])
        if not any(key in names.PARENT or key in names.REPLY_TO for post in posts for key in post):
            options = {"replies_column": join_names(keys)}, {"select": f"[{post}, {replies}][]"}
            raise UnclearLayout(f"its {replies} may answer the post, or each other", *options)
        return asked.with_defaults(select=f"[@, {replies}][]")
    speakers = join_names(Columns(posts).speaker_keys(beside=texts))
    text = _text_flag_with_title(Columns(roots), Columns(posts), texts)
    return asked.with_defaults(replies_column=join_names(keys), text_column=text, speaker_column=speakers or None)


def _text_flag_with_title(roots: Columns, posts: Columns, texts: list[str]) -> str:
    """Returns `--text_column` for the posts. A title that only root posts have becomes the start of their text."""
    titles = [key for key in roots.keys if canonical(key) == "title" and key not in texts]
    if titles and 0 < len(non_empty(roots[titles[0]])) == len(non_empty(posts[titles[0]])):
        return join_names([join_names([titles[0], text], "+") for text in texts[:1]] + texts[1:])
    return join_names(texts)


def _holds_posts(value: Any) -> bool:
    return any(map(is_post_with_replies, _as_list(value)))


def _as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _posts_in(posts: list[Any], keys: list[str]) -> Iterator[dict[str, Any]]:
    for post in posts:
        if isinstance(post, dict):
            yield post
            for key in keys or reply_keys(post):
                yield from _posts_in(_as_list(post.get(key)), keys)


def with_links(posts: Columns, layout: FileLayout) -> FileLayout:
    """Sets the id, parent and thread columns if rows name their parents. `--order_by` makes the rows a chain."""
    if layout.parent_column == NONE or (layout.order_by and not layout.parent_column):
        return layout
    ids = [layout.id_column] if layout.id_column else [key for key in posts.keys if key in names.MESSAGE_ID]
    named = names.PARENT.among(posts.keys) or names.REPLY_TO.among(posts.keys)
    if not (layout.parent_column or named):
        _refuse_unnamed_links(posts, ids)
        return layout
    parent = layout.parent_column or named[0]
    ids = [key for key in ids or posts.keys if key != parent and key not in split_names(layout.text_column)]
    fitness = {key: (posts.is_unique(key), _link_rate(posts, parent, key), posts.count_runs([key])) for key in ids}
    own = max(ids, key=fitness.__getitem__, default="")
    if not (layout.parent_column or _links_form_trees(posts, own, parent, is_list=bool(layout.select))):
        return layout
    parents = list(map(as_name, non_empty(posts[parent])))
    has_zero_for_roots = "0" in parents and len(parents) == len(posts.rows) and "0" not in map(as_name, posts[own])
    root = "0" if has_zero_for_roots else None
    roots = Columns([row for row in posts.rows if as_name(row.get(parent)) in (None, "", root)])
    thread = None if layout.select else _find_thread_column(posts, own, parent)
    layout = replace(layout, text_column=_text_flag_with_title(roots, posts, split_names(layout.text_column)) or None)
    return layout.with_defaults(id_column=own or None, parent_column=parent, dialogue_column=thread, root_parent=root)


def _links_form_trees(posts: Columns, own: str, parent: str, is_list: bool) -> bool:
    """Tells a tree's parent links from those of a chat, in which only a few messages quote another."""
    is_found, linked = _link_rate(posts, parent, own), len(non_empty(posts[parent]))
    if not is_found and (own not in names.MESSAGE_ID or canonical(parent) == "pid"):
        return False
    chats = names.DIALOGUE_ID.among(posts.keys)[:1]
    if not linked:  # the roots may come first
        return not is_list and (posts.is_unique(chats[0]) if chats else parent in names.PARENT or not posts.has_speaker)
    starts = len(posts.groups(chats)) if chats else 1 if parent in names.REPLY_TO else len(posts.rows)
    if 2 * linked >= len(posts.rows) - starts:
        return True
    if not is_list:
        raise UnclearLayout(f"few of its rows have a {parent}", {"parent_column": parent}, {"parent_column": NONE})
    return False


def _find_thread_column(posts: Columns, own: str, parent: str) -> str | None:
    """Finds a column whose value every post shares with its parent."""
    ids = set(map(as_name, posts[own]))
    restarts = [key for key in names.MESSAGE_ID.among(posts.keys) if not posts.is_unique(own)]
    for key in (key for key in names.THREAD.among(posts.keys) + restarts if key not in (own, parent)):
        threads = list(map(as_name, posts[key]))
        known = set(zip(threads, map(as_name, posts[own]), strict=True))
        links = [link for link in zip(threads, map(as_name, posts[parent]), strict=True) if link[1] in ids]
        is_shared = known.issuperset(links) or len(ids) < len(known)
        if all(threads) and is_shared:
            return join_names([key])
    return None


def refuse_linked_exchanges(rows: Columns, layout: FileLayout) -> None:
    for key in names.PARENT.among(rows.keys) if not layout.parent_column else ():
        ids = [own for own in rows.keys if own in names.MESSAGE_ID and rows.is_unique(own)]
        if any(_link_rate(rows, key, own) > 0.5 for own in ids):
            options = {"text_column": layout.reply_column}, {"parent_column": NONE}
            raise UnclearLayout(f"by its {key}, some rows answer other rows", *options)


def _refuse_unnamed_links(posts: Columns, ids: list[str]) -> None:
    """Raises `UnclearLayout` if a column without a usual name for parents holds the ids of other rows."""
    for own, key in product(ids, posts.keys):
        is_named_as_link = "repl" in key.lower() and "count" not in key.lower() and "id" in key.lower()
        is_sure = is_named_as_link or (posts.is_unique(own) and min(map(len, non_empty(posts[own]))) >= _SURE_ID)
        if is_sure and key not in names.THREAD and posts[key] != posts[own] and _link_rate(posts, key, own) >= 0.5:
            linked = {"id_column": own, "parent_column": key}
            raise UnclearLayout(f"its {key} holds the ids of other rows", linked, {"parent_column": NONE})


def _link_rate(posts: Columns, parent: str, own: str) -> float:
    """Returns the fraction of the values in column `parent` that occur in the id column `own`."""
    ids = set(map(as_name, non_empty(posts[own])))
    return fraction(lambda value: as_name(value) in ids, non_empty(posts[parent]))
