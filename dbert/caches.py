"""Finds the user's cache, where dbert keeps what it has compiled and its notes of where corpora are."""

import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dbert", name)
