"""Detects whether turns start with their speakers' names, and whether "system" is a speaker."""

from collections.abc import Sequence
from dataclasses import replace

from dbert.corpus.dialogue import Dialogue, Turn
from dbert.corpus.extract.turns import SPEAKER_LABEL
from dbert.corpus.layout import NONE, FileLayout
from dbert.corpus.values import fraction
from dbert.messages.roles import SYSTEM_ROLE, is_role, system_answers


def with_speaker_labels(dialogues: Sequence[Dialogue], layout: FileLayout) -> FileLayout:
    """Sets `speaker_labels` if turns start like "A: hello". The dialogues must still have such labels in their text."""
    lines = [turn.text for each in dialogues for turn in each.turns if turn.text and not turn.speaker]
    if layout.speaker_column != NONE and have_speaker_labels(lines):
        layout = layout.with_defaults(speaker_labels=True)
    return replace(layout, labels_are_roles=_have_role_labels(lines))


def with_system_role(dialogues: Sequence[Dialogue], layout: FileLayout) -> FileLayout:
    speaker_lists = ([turn.speaker or "" for turn in each.turns] for each in dialogues)
    having_system = [speakers for speakers in speaker_lists if any(speaker in SYSTEM_ROLE for speaker in speakers)]
    return replace(layout, system_speaks=fraction(system_answers, having_system) > 0.5)


def have_speaker_labels(lines: Sequence[str]) -> bool:
    """Tells whether lines start like "A: hello": nearly all with recurring labels, or many with roles such as Human."""
    labels = [label[1] for line in lines if (label := SPEAKER_LABEL.match(line))]
    recur = len(set(labels)) > 1 and (all(map(is_role, labels)) or len(set(labels)) <= 0.7 * len(labels))
    return (recur and len(labels) >= 0.8 * len(lines)) or _have_role_labels(lines)


def _have_role_labels(lines: Sequence[str]) -> bool:
    labels = [label[1] for line in lines if (label := SPEAKER_LABEL.match(line))]
    roles = [label for label in labels if len(label) > 1 and is_role(label)]
    return len(set(roles)) > 1 and len(roles) >= max(0.8 * len(labels), 0.2 * len(lines))


def with_monologues(spoken: list[list[Turn]], layout: FileLayout) -> FileLayout:
    """Notes speakers that hardly ever change within a dialogue, as when a column names the user whose chat it is."""
    names = [{turn.speaker for turn in turns} for turns in spoken if len(turns) > 1 and turns[0].speaker]
    return replace(layout, has_monologues=len(names) >= 3 and fraction(lambda own: len(own) == 1, names) >= 0.9)
