"""Transcripts to dialogues: who speaks, what is no speech, and whose replies are trained."""

import logging
import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from operator import itemgetter

from dbert.corpus.dialogue import Dialogue, Transcript
from dbert.corpus.findings import Reading
from dbert.corpus.schema import names
from dbert.corpus.schema.values import share
from dbert.corpus.settings import NO_COLUMN

logger = logging.getLogger(__name__)

_LABEL = re.compile(r"\s*(#?[^\W\d_][\w.'-]{0,19}(?: [\w.'-]{1,20})?#?) ?(?:：|:(?![/)(]|\d\d))\s*")  # A: or #Person1#:
_HEADING = "(heading)"
_UNNAMED = ("first", "second")


def are_labelled(lines: Sequence[str]) -> bool:
    """Lines start like "A: hello": nearly all, with labels that come again; or many, with roles such as Human."""
    labels = [label[1] for line in lines if (label := _LABEL.match(line))]
    are_speakers = len(set(labels)) > 1 and (all(map(names.is_role, labels)) or len(set(labels)) <= 0.7 * len(labels))
    return (are_speakers and len(labels) >= 0.8 * len(lines)) or _have_roles(lines)


def _have_roles(lines: Sequence[str]) -> bool:
    labels = [label[1] for line in lines if (label := _LABEL.match(line))]
    roles = [label for label in labels if len(label) > 1 and names.is_role(label)]
    return len(set(roles)) > 1 and len(roles) >= max(0.8 * len(labels), 0.2 * len(lines))


class Speakers:
    """Its first transcripts show how a file marks speakers, and whether "system" is one of them."""

    def __init__(self, head: list[Transcript], reading: Reading, seen: Counter[str]) -> None:
        self._settings, self._dropped, self._seen = reading.settings, reading.findings.dropped, seen
        unnamed = [turn for transcript in head if not transcript.speakers for turn in transcript.turns if turn.strip()]
        self.are_in_text = self._settings.speaker_column != NO_COLUMN and are_labelled(unnamed)
        self._are_roles = _have_roles(unnamed)
        casts = [speakers for transcript in head if (speakers := self.named(transcript).speakers)]
        if self._settings.join_turns and not casts:
            logger.warning("%s names no speakers, so --join_turns joins nothing", reading.name)
        with_system = [speakers for speakers in casts if any(speaker in names.SYSTEM_ROLE for speaker in speakers)]
        self._system_speaks = share(_system_answers, with_system) > 0.5

    def named(self, transcript: Transcript) -> Transcript:
        """A line with no label goes on from the one before, or else is a heading."""
        if transcript.speakers or not self.are_in_text:
            return transcript
        speakers, turns = list[str](), list[list[str]]()
        for line in transcript.turns:
            if (label := _LABEL.match(line)) and (not self._are_roles or names.is_role(label[1])):
                speakers.append(label[1])
                turns.append([line[label.end() :]])
            elif turns:
                turns[-1].append(line)
            else:
                speakers.append(_HEADING)
                turns.append([line])
        if speakers in ([], [_HEADING]):
            return transcript
        return transcript._replace(turns=["\n".join(lines) for lines in turns], speakers=speakers)

    def dialogue(self, transcript: Transcript, split: str | None) -> Dialogue | None:
        """None if no reply is left."""
        texts, speakers, *_ = transcript = self.named(transcript)
        if speakers is None and not self._settings.reply_role:  # most corpora, and the largest
            turns = list(filter(None, map(str.strip, texts)))
            if len(turns) < len(texts):
                self._dropped["empty turns"] += len(texts) - len(turns)
            return Dialogue(turns, (), split) if self._is_long_enough(turns) else None
        spoken = self.speech(transcript)
        turns = [text for _, text in spoken]
        if not self._is_long_enough(turns):
            return None
        context_only = self._context_only([speaker for speaker, _ in spoken])
        if len(context_only) == len(turns) - 1:
            self._dropped.update({"dialogues with no reply by --reply_role": 1, "turns in those": len(turns)})
            return None
        return Dialogue(turns, context_only, split)

    def speech(self, named: Transcript) -> list[tuple[str, str]]:
        """Each turn that is kept, after its speaker."""
        texts, speakers, *_ = named
        spoken = self._spoken(speakers or [_UNNAMED[index % 2] for index in range(len(texts))], texts)
        return self._joined(spoken) if self._settings.join_turns and speakers else spoken

    def _spoken(self, speakers: list[str], texts: list[str]) -> list[tuple[str, str]]:
        system_speaks = _system_answers(speakers) or (self._system_speaks and _has_room_for_system(speakers))
        spoken = []
        for speaker, text in zip(speakers, texts, strict=True):
            if speaker in names.NO_SPEAKER_ROLE or (speaker in names.SYSTEM_ROLE and not system_speaks):
                self._dropped["system prompts and tool turns"] += 1
            elif speaker == _HEADING:
                self._dropped["lines before the first speaker"] += 1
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
