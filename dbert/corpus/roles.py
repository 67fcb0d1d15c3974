"""Which roles speak. "system" does in some corpora, and is a prompt in most."""

from itertools import groupby

from dbert.corpus.names import ASSISTANT_ROLE, NO_SPEAKER_ROLE, SYSTEM_ROLE


def are_speakers(roles: list[str], system_usually_speaks: bool = False) -> list[bool]:
    """Gives False for each system prompt and tool turn of a dialogue."""
    if not (SYSTEM_ROLE.occur_in(cast := " ".join(roles)) or NO_SPEAKER_ROLE.occur_in(cast)):
        return [True] * len(roles)
    system_speaks = system_answers(roles) or (system_usually_speaks and _has_room_for_system(roles))
    return [role not in NO_SPEAKER_ROLE and (system_speaks or role not in SYSTEM_ROLE) for role in roles]


def system_answers(roles: list[str]) -> bool:
    """As in MultiWOZ 2.2, where SYSTEM alternates with USER."""
    runs = [is_system for is_system, _ in groupby(role in SYSTEM_ROLE for role in roles)]
    return True in runs[1:] and _has_room_for_system(roles)


def _has_room_for_system(roles: list[str]) -> bool:
    others = {role.lower() for role in roles if role not in SYSTEM_ROLE}
    people = [role for role in others if role not in NO_SPEAKER_ROLE]
    return len(people) <= 1 and not any(role in ASSISTANT_ROLE for role in people)
