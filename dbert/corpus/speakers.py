"""Transcripts to dialogues: who speaks, what is no speech, and whose replies are trained."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from dbert.corpus import names
from dbert.corpus.dialogue import Dialogue, Transcript
from dbert.corpus.findings import Reading
from dbert.corpus.settings import NO_COLUMN
from dbert.corpus.values import share

_LABEL = re.compile(r"\s*(#?[^\W\d_][\w.'-]{0,19}(?: [\w.'-]{1,20})?#?) ?(?:：|:(?![/)(]|\d\d))\s*")  # A: or #Person1#:
_UNNAMED = ("first", "second")


def are_labelled(turns: Sequence[str]) -> bool:
    """Nearly every turn starts like "A: hello", with labels that are roles or that come again."""
    labels = [label[1] for turn in turns if (label := _LABEL.match(turn))]
    are_speakers = len(set(labels)) > 1 and (all(map(names.is_role, labels)) or len(set(labels)) <= 0.7 * len(labels))
    return are_speakers and len(labels) >= 0.8 * len(turns)


class Speakers:
    """Its first transcripts show how a file marks speakers, and whether "system" is one of them."""

    def __init__(self, head: list[Transcript], reading: Reading, seen: Counter[str]) -> None:
        self._settings, self._dropped, self._seen = reading.settings, reading.findings.dropped, seen
        unnamed = [turn for transcript in head if not transcript.speakers for turn in transcript.turns if turn.strip()]
        self.are_in_text = self._settings.speaker_column != NO_COLUMN and are_labelled(unnamed)
        casts = [speakers for transcript in head if (speakers := self.named(transcript).speakers)]
        with_system = [speakers for speakers in casts if any(speaker in names.SYSTEM_ROLE for speaker in speakers)]
        self._system_speaks = share(_system_answers, with_system) > 0.5

    def named(self, transcript: Transcript) -> Transcript:
        if transcript.speakers or not self.are_in_text:
            return transcript
        labels = [_LABEL.match(turn) for turn in transcript.turns]
        turns = [turn[label.end() :] if label else turn for turn, label in zip(transcript.turns, labels, strict=True)]
        return transcript._replace(turns=turns, speakers=[label[1] if label else "" for label in labels])

    def dialogue(self, transcript: Transcript, split: str | None) -> Dialogue | None:
        """None if no reply is left."""
        texts, speakers, *_ = self.named(transcript)
        if speakers is None and not self._settings.reply_role:  # most corpora, and the largest
            turns = list(filter(None, map(str.strip, texts)))
            if len(turns) < len(texts):
                self._dropped["empty turns"] += len(texts) - len(turns)
            return Dialogue(turns, (), split) if self._is_long_enough(turns) else None
        spoken = self._spoken(speakers or [_UNNAMED[index % 2] for index in range(len(texts))], texts)
        if self._settings.join_turns and speakers:
            spoken = self._joined(spoken)
        turns = [text for _, text in spoken]
        if not self._is_long_enough(turns):
            return None
        context_only = self._context_only([speaker for speaker, _ in spoken])
        if len(context_only) == len(turns) - 1:
            self._dropped.update({"dialogues with no reply by --reply_role": 1, "turns in those": len(turns)})
            return None
        return Dialogue(turns, context_only, split)

    def _spoken(self, speakers: list[str], texts: list[str]) -> list[tuple[str, str]]:
        system_speaks = _system_answers(speakers) or (self._system_speaks and _has_room_for_system(speakers))
        spoken = []
        for speaker, text in zip(speakers, texts, strict=True):
            if speaker in names.NO_SPEAKER_ROLE or (speaker in names.SYSTEM_ROLE and not system_speaks):
                self._dropped["system prompts and tool turns"] += 1
            elif text.strip():
                spoken.append((names.plain(speaker) or speaker, text.strip()))
            else:
                self._dropped["empty turns"] += 1
        return spoken

    def _joined(self, spoken: list[tuple[str, str]]) -> list[tuple[str, str]]:
        joined = [(speaker, " ".join(text for _, text in run)) for speaker, run in groupby(spoken, itemgetter(0))]
        self._dropped["turns joined to the one before"] += len(spoken) - len(joined)
        return joined

    def _is_long_enough(self, turns: list[str]) -> bool:
        if len(turns) < 2:
            self._dropped["dialogues of fewer than two turns"] += 1
        return len(turns) >= 2

    def _context_only(self, speakers: list[str]) -> tuple[int, ...]:
        if not (role := self._settings.reply_role):
            return ()
        if len(self._seen) < 20:
            self._seen.update(speakers)
        return tuple(
            index for index, speaker in enumerate(speakers) if index and speaker != (names.plain(role) or role)
        )


def _has_room_for_system(speakers: list[str]) -> bool:
    others = {speaker.lower() for speaker in speakers if speaker not in names.SYSTEM_ROLE}
    people = [speaker for speaker in others if speaker not in names.NO_SPEAKER_ROLE]
    return len(people) <= 1 and not any(speaker in names.ASSISTANT_ROLE for speaker in people)


def _system_answers(speakers: list[str]) -> bool:
    """As in MultiWOZ 2.2, where SYSTEM alternates with USER."""
    runs = [is_system for is_system, _ in groupby(speaker in names.SYSTEM_ROLE for speaker in speakers)]
    return True in runs[1:] and _has_room_for_system(speakers)
