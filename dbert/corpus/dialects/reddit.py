"""Reads Reddit's comments and submissions. Their ids overlap, so each id gets its prefix, t1_ or t3_."""

import html
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.notices import is_placeholder
from dbert.corpus.reading import ReadState
from dbert.corpus.values import fraction, non_empty
from dbert.messages.names import Names

_COLUMNS = {
    "id": Names("commentid", "id", "(full)?name", "(post|submission)id"),
    "parent_id": Names("(comment)?parent(comment)?(id|fullname)", "parent (in)?replyto(id)?"),
    "body": Names("(comment)?body commenttext", "text comment content message"),
    "link_id": Names("(comment)?linkid", "(submission|post|thread)id"),
    "title": Names("(post|submission)?title"),
    "selftext": Names("(post|submission)?selftext"),
}
_KINDS = ("t1_", "t3_")
_ENTITY = re.compile(r"&(?:amp;(?=#|nbsp;))?(#?\w{1,8};)")  # the editor's own are escaped twice: &amp;#x200B;


@lru_cache(256)
def _keys_by_standard_name(keys: tuple[str, ...]) -> dict[str, str]:
    return {name: found[0] for name, spellings in _COLUMNS.items() if (found := spellings.among(keys))}


def _looks_like_reddit(head: list[dict[str, Any]]) -> bool:
    rows = [{name: row[key] for name, key in _keys_by_standard_name(tuple(row)).items()} for row in head]
    parents = [str(row["parent_id"]).strip().lower() for row in rows if row.get("parent_id")]
    are_posts = fraction(lambda row: "id" in row and ("body" in row or "title" in row), rows) >= 0.75
    are_submissions = fraction(lambda row: "title" in row and "selftext" in row, rows) >= 0.75
    have_prefixes = fraction(lambda parent: parent.startswith(_KINDS), parents) >= 0.75
    return are_posts and (have_prefixes if parents else are_submissions)


def _unescape_html(text: Any) -> Any:
    has_entities = isinstance(text, str) and "&" in text
    return _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}").strip("\u200b"), text) if has_entities else text


def _prefixed_id(name: Any, kind: str) -> str:
    text = "" if name is None else str(name).strip()
    return text[:3].lower() + text[3:] if text[:3].lower() in _KINDS else text and kind + text


def _standardize_row(row: dict[str, Any]) -> None:
    """Rewrites a post's ids and text in place, under both the dumps' column names and the row's own."""
    keys = _keys_by_standard_name(tuple(row))
    own, parent, body, link, title, selftext = [row.get(keys.get(name, name)) for name in _COLUMNS]
    link = _prefixed_id(link, "t3_")
    if parent or (link and own and not title and _prefixed_id(own, "t3_") != link):
        own, parent = _prefixed_id(own, "t1_"), _prefixed_id(parent, "t3_" if f"t3_{parent}" == link else "t1_")
    else:
        own = link = _prefixed_id(own or row.get("id") or link, "t3_")
        body = "\n".join(text for text in non_empty([title, selftext or body]) if not is_placeholder(text))
    for name, value in {"id": own, "parent_id": parent or None, "body": _unescape_html(body), "link_id": link}.items():
        row[name] = row[keys.get(name, name)] = value


def _read_records(records: Iterable[Record], state: ReadState) -> Iterator[Record]:
    for record in records:
        if isinstance(record.value, dict):
            _standardize_row(record.value)
        yield record


_FLAGS = {"id_column": "id", "parent_column": "parent_id", "text_column": "body"}
DIALECT = Dialect(_looks_like_reddit, _read_records, _FLAGS, is_stateless=True)
