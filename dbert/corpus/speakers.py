"""Transcripts to dialogues: who speaks, what is no speech, and whose replies are trained."""

import re
from collections import Counter
from collections.abc import Sequence
from itertools import groupby
from typing import NamedTuple

from dbert.corpus.dialogue import Dialogue, Transcript
from dbert.corpus.findings import Reading
from dbert.corpus.roles import are_speakers, system_answers
from dbert.corpus.schema import names
from dbert.corpus.schema.values import share

_LABEL = re.compile(r"\s*(#?[^\W\d_][\w.'-]{0,19}(?: [\w.'-]{1,20})?#?) ?(?:：|:(?![/)(]|\d\d))\s*")  # A: or #Person1#:
_HEADING = "(heading)"
_UNNAMED = ("first", "second")


class Spoken(NamedTuple):
    speaker: str
    text: str
    is_trained: bool
    place: int  # in its transcript


def unnamed_turns(transcripts: Sequence[Transcript]) -> list[str]:
    return [turn for transcript in transcripts if not transcript.speakers for turn in transcript.turns if turn.strip()]


def are_labelled(lines: Sequence[str]) -> bool:
    """Lines start like "A: hello": nearly all, with labels that come again; or many, with roles such as Human."""
    labels = [label[1] for line in lines if (label := _LABEL.match(line))]
    come_again = len(set(labels)) > 1 and (all(map(names.is_role, labels)) or len(set(labels)) <= 0.7 * len(labels))
    return (come_again and len(labels) >= 0.8 * len(lines)) or _have_roles(lines)


def _have_roles(lines: Sequence[str]) -> bool:
    labels = [label[1] for line in lines if (label := _LABEL.match(line))]
    roles = [label for label in labels if len(label) > 1 and names.is_role(label)]
    return len(set(roles)) > 1 and len(roles) >= max(0.8 * len(labels), 0.2 * len(lines))


class Speakers:
    """Its first transcripts show whether labels are roles, and whether "system" is one of them."""

    def __init__(self, head: list[Transcript], reading: Reading, seen: Counter[str], are_in_text: bool = False) -> None:
        self._settings, self._dropped, self._seen = reading.settings, reading.findings.dropped, seen
        self._are_in_text, self._are_roles = are_in_text, are_in_text and _have_roles(unnamed_turns(head))
        self._keeps_all = not (self._settings.reply_role or self._settings.join_turns)
        casts = [speakers for transcript in head if (speakers := self.named(transcript).speakers)]
        if self._settings.join_turns and not casts:
            reading.findings.warn("no speakers", f"{reading.name} names no speakers, so --join_turns joins nothing")
        with_system = [speakers for speakers in casts if any(speaker in names.SYSTEM_ROLE for speaker in speakers)]
        self._system_speaks = share(system_answers, with_system) > 0.5

    def named(self, transcript: Transcript) -> Transcript:
        """Among mere lines, one with no label goes on from the one before, or else is a heading."""
        if transcript.speakers or not self._are_in_text:
            return transcript
        speakers, turns, labels = list[str](), list[list[str]](), dict[int, str]()
        for line, its_label in zip(transcript.turns, transcript.each_label(), strict=True):
            if (label := _LABEL.match(line)) and (not self._are_roles or names.is_role(label[1])):
                speakers.append(label[1])
                turns.append([line[label.end() :]])
            elif turns and transcript.is_lines:
                turns[-1].append(line)
            else:
                speakers.append(_HEADING if transcript.is_lines else "")
                turns.append([line])
            if its_label:
                labels.setdefault(len(turns) - 1, its_label)
        if set(speakers) <= {"", _HEADING}:
            return transcript
        texts, own_labels = list(map("\n".join, turns)), tuple(map(labels.get, range(len(turns)))) if labels else ()
        return transcript._replace(turns=texts, speakers=speakers, labels=own_labels)

    def context(self, transcript: Transcript, split: str | None) -> Dialogue:
        named = self.named(transcript)
        texts = {turn.place: turn.text for turn in self._speech(named)}
        given = named._replace(turns=[texts.get(place, "") for place in range(len(named.turns))])
        return Dialogue(list(texts.values()), (), split, named.family or named.id, given)

    def dialogue(self, transcript: Transcript, split: str | None) -> Dialogue | None:
        """None if no reply is left."""
        transcript = self.named(transcript)
        texts, speakers, _, _, context_only, family, *_ = transcript
        if self._keeps_all and not (
            speakers and (speakers[0] == _HEADING or names.DROPPED_ROLE.occur_in(" ".join(speakers)))
        ):
            turns = list(map(str.strip, texts))  # as in most corpora, and the largest
            if all(turns) and len(context_only) < len(turns) - 1:
                return Dialogue(turns, context_only and tuple(filter(None, context_only)), split, family)
        spoken = self._speech(transcript)
        turns = [turn.text for turn in spoken]
        if not self._is_long_enough(turns):
            return None
        context_only = self._context_only(spoken)
        if len(context_only) == len(turns) - 1:
            reason = "by --reply_role" if self._settings.reply_role else "to train"
            self._dropped.update({f"dialogues with no reply {reason}": 1, "turns in those": len(turns)})
            return None
        return Dialogue(turns, context_only, split, family)

    def _speech(self, named: Transcript) -> list[Spoken]:
        """The turns that are kept."""
        speakers = named.speakers or [_UNNAMED[index % 2] for index in range(len(named.turns))]
        do_speak = are_speakers(speakers, self._system_speaks)
        spoken, context_only = [], set(named.context_only)
        for index, (speaker, text) in enumerate(zip(speakers, named.turns, strict=True)):
            if not do_speak[index]:
                self._dropped["system prompts and tool turns"] += 1
            elif speaker == _HEADING:
                self._dropped["lines before the first speaker"] += 1
            elif text.strip():
                spoken.append(Spoken(speaker, text.strip(), index not in context_only, index))
            else:
                self._dropped["empty turns"] += 1
        return self._joined(spoken) if self._settings.join_turns and named.speakers else spoken

    def _joined(self, spoken: list[Spoken]) -> list[Spoken]:
        runs = (list(run) for _, run in groupby(spoken, lambda turn: _plain(turn.speaker)))
        joined = [run[-1]._replace(text=" ".join(turn.text for turn in run)) for run in runs]
        self._dropped["turns joined to the one before"] += len(spoken) - len(joined)
        return joined

    def _is_long_enough(self, turns: list[str]) -> bool:
        if len(turns) < 2:
            self._dropped["dialogues of fewer than two turns"] += 1
        return len(turns) >= 2

    def _context_only(self, spoken: list[Spoken]) -> tuple[int, ...]:
        role = self._settings.reply_role
        if role and len(self._seen) < 20:
            self._seen.update(_plain(turn.speaker) for turn in spoken)
        return tuple(
            index
            for index, turn in enumerate(spoken)
            if index and (not turn.is_trained or (role and _plain(turn.speaker) != _plain(role)))
        )


def _plain(speaker: str) -> str:
    return names.plain(speaker) or speaker
