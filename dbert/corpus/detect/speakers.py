"""Finds out whether turns start with their speakers, and whether "system" is one of those."""

from collections.abc import Sequence
from dataclasses import replace

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.extract.turns import LABEL
from dbert.corpus.layout import NONE, FileLayout
from dbert.corpus.values import share
from dbert.messages.roles import SYSTEM_ROLE, is_role, system_answers


def with_labels_in_text(dialogues: Sequence[Dialogue], layout: FileLayout) -> FileLayout:
    """The dialogues have been read with any labels left in their text."""
    lines = [turn.text for each in dialogues for turn in each.turns if turn.text and not turn.speaker]
    if layout.speaker_column != NONE and are_labelled(lines):
        layout = layout.filled(speaker_labels=True)
    return replace(layout, labels_are_roles=_have_roles(lines))


def with_system(dialogues: Sequence[Dialogue], layout: FileLayout) -> FileLayout:
    casts = ([turn.speaker or "" for turn in each.turns] for each in dialogues)
    with_it = [speakers for speakers in casts if any(speaker in SYSTEM_ROLE for speaker in speakers)]
    return replace(layout, system_speaks=share(system_answers, with_it) > 0.5)


def are_labelled(lines: Sequence[str]) -> bool:
    """Lines start like "A: hello": nearly all, with labels that come again; or many, with roles such as Human."""
    labels = [label[1] for line in lines if (label := LABEL.match(line))]
    come_again = len(set(labels)) > 1 and (all(map(is_role, labels)) or len(set(labels)) <= 0.7 * len(labels))
    return (come_again and len(labels) >= 0.8 * len(lines)) or _have_roles(lines)


def _have_roles(lines: Sequence[str]) -> bool:
    labels = [label[1] for line in lines if (label := LABEL.match(line))]
    roles = [label for label in labels if len(label) > 1 and is_role(label)]
    return len(set(roles)) > 1 and len(roles) >= max(0.8 * len(labels), 0.2 * len(lines))
