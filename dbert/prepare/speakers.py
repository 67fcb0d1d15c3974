"""Turns speakers' names into what a shard stores: a role's code, or a number within the dialogue."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Self

from pydantic_core import from_json, to_json

from dbert.data.shard import FIRST_ROLE_CODE, LAST_ROLE_CODE
from dbert.errors import UserError
from dbert.messages.speech import KNOWN_ROLES, speaker_key, with_unnamed_filled


def serialize_speakers(names: Sequence[str | None]) -> bytes:
    """Returns a row's `speakers` column. It is apart from `dialogue`, so a copy by other speakers is still a copy."""
    return to_json(names) if any(names) else b""


def speakers_in(column: bytes, turns: int) -> list[str | None]:
    return from_json(column) if column else [None] * turns


@dataclass(frozen=True)
class SpeakerCoder:
    listed: tuple[str, ...] = ()  # the keys of --roles

    @classmethod
    def of(cls, listed: tuple[str, ...], inherited: Iterable[str]) -> Self:
        """Adds the inherited roles after the listed ones, whose codes then do not depend on them."""
        coder = cls((*listed, *sorted(set(inherited).difference(listed, KNOWN_ROLES))))
        if max(coder.role_codes.values()) > LAST_ROLE_CODE:
            raise UserError(f"--roles and the roles of --tokenizer and --out come to {len(coder.listed)}; list fewer")
        return coder

    @cached_property
    def role_codes(self) -> dict[str, int]:
        return {role: code for code, role in enumerate(dict.fromkeys([*KNOWN_ROLES, *self.listed]), FIRST_ROLE_CODE)}

    def codes(self, names: Sequence[str | None]) -> list[int]:
        """Returns a byte for each turn. In a crowd, a newcomer gets the number of whoever has been silent longest."""
        codes, numbers = [], dict[str, int]()  # the latest speaker is last
        for key in with_unnamed_filled([name and speaker_key(name, self.listed) for name in names], tuple(KNOWN_ROLES)):
            if key not in self.role_codes:
                freed = key if key in numbers or len(numbers) < FIRST_ROLE_CODE else next(iter(numbers))
                numbers[key] = numbers.pop(freed, len(numbers))
            codes.append(self.role_codes.get(key) or numbers[key])
        return codes
