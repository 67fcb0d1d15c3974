"""The well-known dialects of the field, each a small reader of its own. The first that recognises a file reads it."""

from typing import Any

from dbert.corpus.dialects import (
    convai2,
    dialogpt,
    e_m,
    empathetic,
    human_assistant,
    irc,
    label_first,
    messenger,
    numbered_columns,
    parlai,
    reddit,
    slack,
    subtitles,
    whatsapp,
)
from dbert.corpus.dialects.dialect import Dialect

TEXT_DIALECTS: dict[str, Dialect[str]] = {
    "parlai": parlai.DIALECT,
    "dialogpt": dialogpt.DIALECT,  # its weights and keys can look like ConvAI2's numbers, or like labels
    "convai2": convai2.DIALECT,
    "label_first": label_first.DIALECT,
    "e_m": e_m.DIALECT,
    "subtitles": subtitles.DIALECT,
    "irc": irc.DIALECT,
    "whatsapp": whatsapp.DIALECT,
}
RECORD_DIALECTS: dict[str, Dialect[dict[str, Any]]] = {
    "empathetic": empathetic.DIALECT,
    "slack": slack.DIALECT,
    "messenger": messenger.DIALECT,
    "reddit": reddit.DIALECT,
    "human_assistant": human_assistant.DIALECT,
    "numbered_columns": numbered_columns.DIALECT,
}
