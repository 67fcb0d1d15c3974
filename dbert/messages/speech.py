"""Works out who says each turn, in the same way for a corpus and for a call.

A speaker is known by a key. That is a role such as "agent", which a model may learn, or else only tells the speakers of
one dialogue apart.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from typing import Self

from dbert.errors import UserError
from dbert.messages.names import Names, name_key
from dbert.packing.speakers import speaker_id

KNOWN_ROLES = {
    "user": Names("user usr human prompter 用户"),
    "assistant": Names("assistant gpt chatgpt bot model ai 助手 system sys 系统"),  # where "system" is no prompt
    "customer": Names("customer client 客户 顾客"),
    "agent": Names("agent 客服"),
    "patient": Names("patient 患者 病人"),
    "doctor": Names("doctor 医生"),
    "student": Names("student 学生"),
    "teacher": Names("teacher tutor 老师"),
}
ANSWERING_ROLES = {"user": "assistant", "customer": "agent", "patient": "doctor", "student": "teacher"}
UNNAMED_SPEAKERS = ("first", "second")  # what --reply_role calls them

_PARTNERS = ANSWERING_ROLES | {answering: asking for asking, answering in ANSWERING_ROLES.items()}
# A model that lacks a role takes the one that stands in for it, so chat messages suit a model of support chats.
_STAND_IN_ROLES = {"user": "customer", "customer": "user", "assistant": "agent", "agent": "assistant"}
_MOST_LISTED_ROLES = 100
_STRANGERS = ("(one)", "(another)")  # no name has such a key


@dataclass(frozen=True)
class Speech:
    """Holds turns that were spoken, with their speakers' names where those are known, and who replies."""

    texts: Sequence[str]
    speakers: Sequence[str | None]
    replier: str | None = None

    def __getitem__(self, turns: slice) -> Self:
        return type(self)(self.texts[turns], self.speakers[turns], self.replier)

    def without_roles(self, roles: Sequence[str]) -> Self:
        """Returns the same turns, by speakers who are told apart as before, but whose names are none of `roles`."""
        keys = (name and f"speaker {speaker_key(name, tuple(roles))}" for name in self.speakers)
        return type(self)(self.texts, list(keys))


def listed_roles(names: Iterable[str]) -> tuple[str, ...]:
    """Returns the keys of the names that --roles lists, which may be separated by commas too."""
    keys = sorted({name_key(name.strip()) for each in names for name in each.split(",") if name.strip()})
    if len(keys) > _MOST_LISTED_ROLES:
        raise UserError(f"--roles lists {len(keys):,} names, and the limit is {_MOST_LISTED_ROLES}")
    return tuple(keys)


@lru_cache(4096)
def speaker_key(name: str, listed: tuple[str, ...] = ()) -> str:
    """Returns the role that a name stands for, or else its canonical form. A `listed` name is a role of its own."""
    key = name_key(name)
    return key if key in listed else next((role for role, names in KNOWN_ROLES.items() if key in names), key)


def key_for_model(name: str, roles: Sequence[str]) -> str:
    """Returns a name's key for a model that knows these roles, one of which may stand in for the name's own."""
    key = speaker_key(name, tuple(roles))
    return _STAND_IN_ROLES[key] if key not in roles and _STAND_IN_ROLES.get(key) in roles else key


def role_numbers(roles: Sequence[str]) -> dict[int, int]:
    """Maps the `speaker_id` of each of a model's roles, and of any that one stands in for, to its place in `roles`."""
    keys = {name: key_for_model(name, roles) for name in (*KNOWN_ROLES, *roles)}
    return {speaker_id(name): roles.index(key) for name, key in keys.items() if key in roles}


def with_unnamed_filled(known: Sequence[str | None], roles: Sequence[str] = ()) -> list[str]:
    """Returns the key of each turn's speaker, given those that are `known`.

    An unnamed turn goes to the nearest speaker other than its neighbour's, so unnamed speakers alternate. If there
    is none, it goes to the partner of the neighbour's role among `roles`.
    """
    keys = [key or "" for key in known]
    first = next((place for place, key in enumerate(keys) if key), 0)
    spare = [*filter(None, keys), *_partners(keys[first], roles), *_STRANGERS]
    keys[first] = keys[first] or _STRANGERS[0]
    for place in (*range(first + 1, len(keys)), *reversed(range(first))):
        if not keys[place]:
            nearest = range(place - 1, first - 1, -1) if place > first else range(place + 1, len(keys))
            candidates = chain(map(keys.__getitem__, nearest), spare)
            keys[place] = next(key for key in candidates if key != keys[nearest[0]])
    return keys


def _partners(key: str, roles: Sequence[str]) -> list[str]:
    """Returns the roles that someone would talk to: the usual partner, or else the other of two."""
    if (own := key_for_model(key, roles)) not in roles:
        return []
    return [role for role in roles if role == _PARTNERS.get(own) or (len(roles) == 2 and role != own)]
