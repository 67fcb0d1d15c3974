"""Stands in for `bundle.py` in the module that it writes."""

from pathlib import Path


def portable_code() -> str:
    return Path(__file__).read_text("utf-8")
