"""Finds the user's cache, where dbert keeps what it has compiled and its notes of where corpora are."""

import hashlib
import os
from pathlib import Path


def cache_folder(name: str) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "dbert", name)


def cache_key(*parts: object) -> str:
    """Returns a short hash of the parts, to name what is kept for them."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]
