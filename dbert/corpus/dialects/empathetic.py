"""Reads EmpatheticDialogues: one turn per row, `_comma_` for commas, and an emotion in the column `context`."""

from collections.abc import Iterable, Iterator
from typing import Any

from dbert.corpus.dialects.dialect import Dialect
from dbert.corpus.formats.records import Record
from dbert.corpus.reading import ReadState
from dbert.corpus.values import are_speech
from dbert.messages.names import canonical


def _looks_like_empathetic(head: list[dict[str, Any]]) -> bool:
    keys = {canonical(key): key for row in head for key in row}
    if not keys.keys() >= {"convid", "utteranceidx", "utterance"}:
        return False
    has_escapes = any("_comma_" in value.lower() for row in head for value in row.values() if isinstance(value, str))
    has_emotions = "context" in keys and not are_speech(row.get(keys["context"]) for row in head)
    return has_escapes or (has_emotions and "prompt" in keys)


def _restore_commas(records: Iterable[Record], state: ReadState) -> Iterator[Record]:
    for record in records:
        for key, value in record.value.items() if isinstance(record.value, dict) else ():
            if isinstance(value, str):
                record.value[key] = value.replace("_comma_", ",").replace("_COMMA_", ",")
        yield record


_FLAGS = {"text_column": "utterance", "dialogue_column": "conv_id", "order_by": "utterance_idx"}
DIALECT = Dialect(_looks_like_empathetic, _restore_commas, _FLAGS)
