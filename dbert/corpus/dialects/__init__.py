"""Lists the dialects, each of which is a module here. The first one that recognises a file reads it."""

from importlib import import_module
from typing import Any

from dbert.corpus.dialects.dialect import Dialect


def _load(*names: str) -> dict[str, Dialect[Any]]:
    return {name: import_module(f"{__name__}.{name}").DIALECT for name in names}


# DialoGPT comes early, since its weights and keys can look like ConvAI2's numbers, or like labels.
TEXT_DIALECTS = _load("parlai", "dialogpt", "convai2", "label_first", "e_m", "subtitles", "irc", "whatsapp")
RECORD_DIALECTS = _load("empathetic", "slack", "messenger", "reddit", "human_assistant", "numbered_columns")
