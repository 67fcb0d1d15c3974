"""Decides which roles speak. "system" is a speaker in some corpora, and a prompt in most."""

from itertools import groupby

from dbert.messages.names import Names

SYSTEM_ROLE = Names("system sys 系统")
NO_SPEAKER_ROLE = Names("developer (tool|function)s?(calls?|response|result|output)? observation action ipython 工具")
ASSISTANT_ROLE = Names("assistant gpt chatgpt bot model ai 助手")
OTHER_ROLE = Names(
    r"user usr human prompter customer agent (speaker|person|user|spk|agent)\w [a-h] [甲乙] 用户 客[服户]"
)


def is_role(label: str) -> bool:
    return any(label in names for names in (SYSTEM_ROLE, NO_SPEAKER_ROLE, ASSISTANT_ROLE, OTHER_ROLE))


def are_speakers(roles: list[str], system_usually_speaks: bool = False) -> list[bool]:
    """Returns a flag for each turn of a dialogue, given the turns' roles: False for system prompts and tool turns."""
    if not (SYSTEM_ROLE.occur_in(joined := " ".join(roles)) or NO_SPEAKER_ROLE.occur_in(joined)):
        return [True] * len(roles)
    system_speaks = system_answers(roles) or (system_usually_speaks and _has_room_for_system(roles))
    return [role not in NO_SPEAKER_ROLE and (system_speaks or role not in SYSTEM_ROLE) for role in roles]


def system_answers(roles: list[str]) -> bool:
    """Tells whether "system" replies to a user in this dialogue, as in MultiWOZ 2.2."""
    runs = [is_system for is_system, _ in groupby(role in SYSTEM_ROLE for role in roles)]
    return True in runs[1:] and _has_room_for_system(roles)


def _has_room_for_system(roles: list[str]) -> bool:
    """Tells whether the dialogue lacks a second speaker, and an assistant, unless "system" is counted."""
    others = {role.lower() for role in roles if role not in SYSTEM_ROLE}
    people = [role for role in others if role not in NO_SPEAKER_ROLE]
    return len(people) <= 1 and not any(role in ASSISTANT_ROLE for role in people)
