"""Reddit's comments and submissions. Their ids overlap, so each gets its full name: t1_ or t3_, and its id."""

import html
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache
from typing import Any

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.notices import is_placeholder
from dbert.corpus.reading import Reading
from dbert.corpus.values import filled, share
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
def _keys(keys: tuple[str, ...]) -> dict[str, str]:
    return {name: found[0] for name, spellings in _COLUMNS.items() if (found := spellings.among(keys))}


def _recognises(head: list[dict[str, Any]]) -> bool:
    rows = [{name: row[key] for name, key in _keys(tuple(row)).items()} for row in head]
    parents = [str(row["parent_id"]).strip().lower() for row in rows if row.get("parent_id")]
    are_posts = share(lambda row: "id" in row and ("body" in row or "title" in row), rows) >= 0.75
    are_submissions = share(lambda row: "title" in row and "selftext" in row, rows) >= 0.75
    return are_posts and (
        share(lambda parent: parent.startswith(_KINDS), parents) >= 0.75 if parents else are_submissions
    )


def _unescaped(text: Any) -> Any:
    has_entities = isinstance(text, str) and "&" in text
    return _ENTITY.sub(lambda entity: html.unescape(f"&{entity[1]}").strip("\u200b"), text) if has_entities else text


def _full_name(name: Any, kind: str) -> str:
    text = "" if name is None else str(name).strip()
    return text[:3].lower() + text[3:] if text[:3].lower() in _KINDS else text and kind + text


def _rewrite(row: dict[str, Any]) -> None:
    """Writes the post under the dumps' names, and under the row's own."""
    keys = _keys(tuple(row))
    own, parent, body, link, title, selftext = [row.get(keys.get(name, name)) for name in _COLUMNS]
    link = _full_name(link, "t3_")
    if parent or (link and own and not title and _full_name(own, "t3_") != link):
        own, parent = _full_name(own, "t1_"), _full_name(parent, "t3_" if f"t3_{parent}" == link else "t1_")
    else:
        own = link = _full_name(own or row.get("id") or link, "t3_")
        body = "\n".join(text for text in filled([title, selftext or body]) if not is_placeholder(text))
    for name, value in {"id": own, "parent_id": parent or None, "body": _unescaped(body), "link_id": link}.items():
        row[name] = row[keys.get(name, name)] = value


def _records(records: Iterable[Record], reading: Reading) -> Iterator[Record]:
    for record in records:
        if isinstance(record.value, dict):
            _rewrite(record.value)
        yield record


DIALECT = Dialect(
    _recognises, _records, {"id_column": "id", "parent_column": "parent_id", "text_column": "body"}, is_stateless=True
)
