"""Refuses a layout that leaves speech unread."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from dbert.corpus import names
from dbert.corpus.detect.columns import Columns
from dbert.corpus.detect.sample import UnclearLayout
from dbert.corpus.extract.expressions import compile_select, fields_in, path_to
from dbert.corpus.layout import Layout, join_names, keys_in, split_names
from dbert.corpus.values import are_sentences, are_speech, fraction, non_empty
from dbert.messages.content import BadRecord, text_of


def refuse_unread_speech(records: Columns, turns: Columns, read: Sequence[str], layout: Layout, asked: Layout) -> None:
    """Raises `UnclearLayout` if a column has speech that is not among the texts `read`, unless flags chose them."""
    if not (asked.text_column or asked.reply_column):
        for key in _keys_with_unread_speech(turns, read, layout):
            options = [{"text_column": join_names([each])} for each in (*split_names(layout.text_column), key)]
            raise UnclearLayout(f"its turns have speech in {key} too", *options)
    if asked.select or asked.reply_column or asked.context_column or (asked.text_column and not turns.rows):
        return
    for key in _keys_with_unread_speech(records, read, layout):
        raise UnclearLayout(f"it has speech in {key} too", *_options_for_key(records, key, layout))
    if owner := re.fullmatch(r"([\w.]+)\.\w+", layout.select or ""):  # the object that holds the turns
        for key in _keys_with_unread_speech(Columns(list(map(compile_select(owner[1]), records.rows))), read, layout):
            both = f"[{layout.select}, {owner[1]}.{path_to(key)}][]"
            raise UnclearLayout(f"it has speech in {key} too", {"select": layout.select}, {"select": both})


def _keys_with_unread_speech(columns: Columns, read: Sequence[str], layout: Layout) -> Iterator[str]:
    known = {text.strip() for text in read} - {""}
    long = [text for text in known if " " in text or len(text) > 4]
    used = {*keys_in(layout.text_column, layout.context_column), *fields_in(layout.select), layout.reply_column}
    used.update(*map(split_names, (layout.speaker_column, layout.dialogue_column, layout.replies_column)))
    for key in columns.keys:
        if key in used or any(key in kind for kind in (names.METADATA, names.REJECTED, names.SPEAKER, names.TIME)):
            continue
        is_reply = key in names.REPLY or key == "choices"
        texts = non_empty(text for cell in columns[key] for text in _texts_in(cell, is_reply))
        is_varied = len(set(texts)) > len(texts) / 3 and (len(set(texts)) > 1 or len(columns.rows) == 1)
        is_speech = are_speech(texts) if key in names.REPLY else are_sentences(texts) and is_varied
        # A history or a prompt may repeat what is read.
        if is_speech and fraction(lambda text: text in known or any(turn in text for turn in long), texts[:50]) < 0.5:
            yield key


def _texts_in(cell: Any, is_reply: bool) -> Iterator[str]:
    for item in cell if isinstance(cell, list) else [cell]:
        if isinstance(item, str):
            yield item
        elif isinstance(item, dict) and (names.SPEAKER.among(item) or is_reply):
            try:
                yield text_of(item)
            except BadRecord:
                continue


def _options_for_key(records: Columns, key: str, layout: Layout) -> list[dict[str, Any]]:
    """Returns sets of flags that read the records without the column `key`, and with it."""
    if layout.has_turn_per_row:
        texts = split_names(layout.text_column)[:1]
        first, second = sorted([*texts, key], key=records.keys.index)
        exchange = {"context_column": join_names([first]), "reply_column": second}
        return [{"text_column": join_names([each])} for each in (*texts, key)] + [exchange]
    if not layout.select:
        before = {"context_column": f"{join_names([key])},{layout.context_column}", "reply_column": layout.reply_column}
        instead = {"reply_column": key} if key in names.REPLY else {}
        return [{"reply_column": layout.reply_column}, before if layout.reply_column else {}, instead]
    other = path_to(key) + {"candidates": "[-1]", "choices": "[0].message"}.get(key, "")
    is_first = key in names.CONTEXT or (other == key and key not in names.REPLY and key == records.keys[0])
    both = f"[{other}, {layout.select}][]" if is_first else f"[{layout.select}, {other}][]"
    return [{"select": layout.select}, {"select": both}]
