"""Finds how replies make trees: nested, or as rows that name their parents."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import product
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import Doubt
from dbert.corpus.detect.structure import is_post_with_replies, post_text_keys, reply_keys
from dbert.corpus.extract.expressions import path_to, selection
from dbert.corpus.layout import NONE, FileLayout, joined, listed
from dbert.corpus.values import filled, label_of, share
from dbert.messages.names import canonical

_SURE_ID = 5  # characters: shorter numbers may be equal by chance


def with_nesting(values: list[Any], asked: FileLayout) -> FileLayout:
    if asked.replies_column == NONE or (not asked.replies_column and asked.says_where_turns_are):
        return asked
    if not asked.select and not any(map(is_post_with_replies, values)):
        records = Columns(values)
        inner = [key for key in records.keys if any(map(_holds_posts, records[key]))]
        asked = asked.filled(select=path_to(inner[0])) if inner else asked
    roots = [root for value in values for root in _as_list(selection(asked.select or "@")(value))]
    keys = listed(asked.replies_column)
    posts = list(_posts_in(roots, keys))
    keys = keys or list({key: None for post in posts for key in reply_keys(post)})
    if not any(post.get(key) for post in posts for key in keys):
        return asked
    texts = list({key: None for post in posts for key in post_text_keys(post)})
    if not asked.replies_column and sum(map(is_post_with_replies, posts)) <= len(roots) and not asked.select:
        post, replies = path_to(texts[0]), path_to(keys[0])
        if not any(key in names.PARENT or key in names.REPLY_TO for post in posts for key in post):
            nested = {"replies_column": joined(keys)}
            raise Doubt(
                f"its {replies} may answer the post, or each other", nested, {"select": f"[{post}, {replies}][]"}
            )
        return asked.filled(select=f"[@, {replies}][]")
    speakers = Columns(posts).speakers(beside=texts)
    return asked.filled(
        replies_column=joined(keys),
        text_column=_after_title(Columns(roots), Columns(posts), texts),
        speaker_column=joined(speakers) or None,
    )


def _after_title(roots: Columns, posts: Columns, texts: list[str]) -> str:
    """A title that only roots have is the start of what they say."""
    titles = [key for key in roots.keys if canonical(key) == "title" and key not in texts]
    if titles and 0 < len(filled(roots[titles[0]])) == len(filled(posts[titles[0]])):
        return joined([joined([titles[0], text], "+") for text in texts[:1]] + texts[1:])
    return joined(texts)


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
    """`--order_by` says that rows are a chain, whatever their links."""
    if layout.parent_column == NONE or (layout.order_by and not layout.parent_column):
        return layout
    ids = [layout.id_column] if layout.id_column else [key for key in posts.keys if key in names.MESSAGE_ID]
    named = (
        [layout.parent_column]
        if layout.parent_column
        else names.PARENT.among(posts.keys) or names.REPLY_TO.among(posts.keys)
    )
    if not named:
        _refuse_unnamed_links(posts, ids)
        return layout
    parent = named[0]
    ids = [key for key in ids or posts.keys if key != parent and key not in listed(layout.text_column)]
    own = max(
        ids, key=lambda key: (posts.is_unique(key), _share_found(posts, parent, key), posts.runs([key])), default=""
    )
    if not (layout.parent_column or _are_links(posts, own, parent, is_list=bool(layout.select))):
        return layout
    parents = list(map(label_of, filled(posts[parent])))
    root_parent = (
        "0" if "0" in parents and len(parents) == len(posts.rows) and "0" not in map(label_of, posts[own]) else None
    )
    roots = Columns([row for row in posts.rows if label_of(row.get(parent)) in (None, "", root_parent)])
    thread = None if layout.select else _thread(posts, own, parent)
    layout = replace(layout, text_column=_after_title(roots, posts, listed(layout.text_column)) or None)
    return layout.filled(id_column=own or None, parent_column=parent, dialogue_column=thread, root_parent=root_parent)


def _are_links(posts: Columns, own: str, parent: str, is_list: bool) -> bool:
    """Tells them from those of a chat, in which a few messages quote another."""
    is_found, linked = _share_found(posts, parent, own), len(filled(posts[parent]))
    if not is_found and (own not in names.MESSAGE_ID or canonical(parent) == "pid"):
        return False
    chats = names.DIALOGUE_ID.among(posts.keys)[:1]
    if not linked:  # the roots may come first
        return not is_list and (posts.is_unique(chats[0]) if chats else parent in names.PARENT or not posts.has_speaker)
    starts = len(posts.groups(chats)) if chats else 1 if parent in names.REPLY_TO else len(posts.rows)
    if 2 * linked >= len(posts.rows) - starts:
        return True
    if not is_list:
        raise Doubt(f"few of its rows have a {parent}", {"parent_column": parent}, {"parent_column": NONE})
    return False


def _thread(posts: Columns, own: str, parent: str) -> str | None:
    """Finds a column that every post shares with its parent."""
    ids = set(map(label_of, posts[own]))
    restarts = [key for key in names.MESSAGE_ID.among(posts.keys) if not posts.is_unique(own)]
    for key in (key for key in names.THREAD.among(posts.keys) + restarts if key not in (own, parent)):
        threads = list(map(label_of, posts[key]))
        known = set(zip(threads, map(label_of, posts[own]), strict=True))
        links = [link for link in zip(threads, map(label_of, posts[parent]), strict=True) if link[1] in ids]
        is_shared = known.issuperset(links) or len(ids) < len(known)
        if all(threads) and is_shared:
            return joined([key])
    return None


def refuse_linked_exchanges(rows: Columns, layout: FileLayout) -> None:
    for key in names.PARENT.among(rows.keys) if not layout.parent_column else ():
        if any(
            _share_found(rows, key, own) > 0.5 for own in rows.keys if own in names.MESSAGE_ID and rows.is_unique(own)
        ):
            raise Doubt(
                f"by its {key}, some rows answer other rows",
                {"text_column": layout.reply_column},
                {"parent_column": NONE},
            )


def _refuse_unnamed_links(posts: Columns, ids: list[str]) -> None:
    for own, key in product(ids, posts.keys):
        is_telling = "repl" in key.lower() and "count" not in key.lower() and "id" in key.lower()
        is_sure = is_telling or (posts.is_unique(own) and min(map(len, filled(posts[own]))) >= _SURE_ID)
        if is_sure and key not in names.THREAD and posts[key] != posts[own] and _share_found(posts, key, own) >= 0.5:
            linked = {"id_column": own, "parent_column": key}
            raise Doubt(f"its {key} holds the ids of other rows", linked, {"parent_column": NONE})


def _share_found(posts: Columns, parent: str, own: str) -> float:
    ids = set(map(label_of, filled(posts[own])))
    return share(lambda value: label_of(value) in ids, filled(posts[parent]))
