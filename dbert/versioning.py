"""Brings what an earlier dbert stored up to today's version of its format, in memory. No file is rewritten."""

from collections.abc import Callable, Sequence
from typing import Any

from dbert.errors import UserError

Fields = dict[str, Any]
# The first step takes the fields of version 1 and returns those of version 2, and so on. A step states what its version
# did in that version's own numbers, and never by today's defaults, which will change.
Migrations = Sequence[Callable[[Fields], Fields]]


def current_version(steps: Migrations) -> int:
    return len(steps) + 1


def migrate(steps: Migrations, version: int, fields: Fields, name: object) -> Fields:
    """Returns the fields of a stored version as the current one has them. Errors call the stored thing `name`."""
    if version > current_version(steps):
        raise UserError(
            f"{name} has format version {version}, and this dbert reads up to {current_version(steps)}: upgrade dbert"
        )
    for step in steps[version - 1 :]:
        fields = step(fields)
    return fields
