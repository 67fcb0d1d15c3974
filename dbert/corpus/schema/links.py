"""Proposes how replies make trees: nested, or as rows that name their parents."""

from collections.abc import Iterator
from typing import Any

from dbert.corpus.apply.expressions import path_to, selection
from dbert.corpus.findings import Doubt
from dbert.corpus.layout import NONE, Layout, column, joined, listed
from dbert.corpus.schema import names
from dbert.corpus.schema.columns import Columns
from dbert.corpus.schema.structure import is_post_with_replies, post_text_keys, reply_keys
from dbert.corpus.schema.values import filled, label_of, share

_SURE_ID = 5  # characters: shorter numbers may be equal by chance


def with_nesting(values: list[Any], asked: Layout) -> Layout:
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
    texts += [key for key in Columns(roots).keys if names.plain(key) == "title" and key not in texts]
    if not asked.replies_column and sum(map(is_post_with_replies, posts)) <= len(roots) and not asked.select:
        post, replies = path_to(texts[0]), path_to(keys[0])
        if not any(key in names.PARENT or key in names.REPLY_TO for post in posts for key in post):
            nested = {"replies_column": joined(keys)}
            raise Doubt(
                f"its {replies} may answer the post, or each other", nested, {"select": f"[{post}, {replies}][]"}
            )
        return asked.filled(select=f"[@, {replies}][]")
    speakers = Columns(posts).speakers(beside=texts)
    return asked.filled(replies_column=joined(keys), text_column=joined(texts), speaker_column=joined(speakers) or None)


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


def with_links(posts: Columns, layout: Layout) -> Layout:
    """`--order_by` says that rows are a chain, whatever their links."""
    if layout.parent_column == NONE or (layout.order_by and not layout.parent_column):
        return layout
    parent = layout.parent_column or next(
        iter(names.PARENT.among(posts.keys) or names.REPLY_TO.among(posts.keys)), None
    )
    ids = [layout.id_column] if layout.id_column else [key for key in posts.keys if key in names.MESSAGE_ID]
    if not parent:
        _refuse_unnamed_links(posts, ids)
        return layout
    ids = [key for key in ids or posts.keys if key != parent and key not in listed(layout.text_column)]
    own = max(ids, key=lambda key: (len(set(filled(posts[key]))), _share_found(posts, parent, key)), default=None)
    if not own or not (layout.parent_column or own in names.MESSAGE_ID or _share_found(posts, parent, own)):
        return layout
    parents = filled(posts[parent])
    if not layout.parent_column and parent in names.REPLY_TO and len(parents) < len(posts.rows) / 2:
        is_chat = len(parents) < (len(posts.rows) - 1) / 3  # in which a few messages quote another
        if (is_chat and layout.select) or (not parents and (posts.has_speaker or names.DIALOGUE_ID.among(posts.keys))):
            return layout
        if is_chat and parents:
            raise Doubt(f"few of its rows have a {parent}", {"parent_column": parent}, {"parent_column": NONE})
    threads = [
        key for key in names.THREAD.among(posts.keys) if key != own and len(filled(posts[key])) == len(posts.rows)
    ]
    is_zero_root = "0" in map(label_of, parents) and "0" not in map(label_of, posts[own])
    return layout.filled(
        id_column=own,
        parent_column=parent,
        dialogue_column=joined(threads[:1]) or None if column(layout.select) is None else None,
        root_parent="0" if is_zero_root and len(parents) == len(posts.rows) else None,
    )


def _refuse_unnamed_links(posts: Columns, ids: list[str]) -> None:
    for own in (key for key in ids if posts.is_unique(key) and min(map(len, filled(posts[key]))) >= _SURE_ID):
        for key in posts.keys:
            if key not in names.THREAD and posts[key] != posts[own] and _share_found(posts, key, own) >= 0.5:
                linked = {"id_column": own, "parent_column": key}
                raise Doubt(f"its {key} holds the ids of other rows", linked, {"parent_column": NONE})


def _share_found(posts: Columns, parent: str, own: str) -> float:
    ids = set(map(label_of, filled(posts[own])))
    return share(lambda value: label_of(value) in ids, filled(posts[parent]))
