"""Keeps the speech of a dialogue as it was extracted, and chooses the replies that are trained."""

from itertools import groupby

from dbert.corpus.dialogue import Context, Dialogue, Turn
from dbert.corpus.extract.turns import HEADING
from dbert.corpus.layout import FileLayout, column
from dbert.corpus.notices import NOTICE, NOTICE_ENDINGS, is_notice, is_placeholder
from dbert.corpus.reading import Reading
from dbert.messages.names import canonical
from dbert.messages.roles import are_speakers

_UNNAMED = ("first", "second")
_MOST_SPEAKERS_SHOWN = 20


class Speech:
    def __init__(self, layout: FileLayout, reading: Reading) -> None:
        self._layout, self._settings, self._statistics = layout, reading.settings, reading.statistics
        self._is_notice = is_placeholder if column(layout.type_column) else is_notice
        self._dropped = reading.statistics.dropped

    def context(self, dialogue: Dialogue) -> Context:
        kept = self.turns(dialogue)
        turns = [kept.get(place) or turn._replace(text="") for place, turn in enumerate(dialogue.turns)]
        return Context(
            turns, dialogue.places or tuple(range(len(turns))), dialogue.split, dialogue.group or dialogue.id
        )

    def dialogue(self, dialogue: Dialogue) -> Dialogue | None:
        """Gives None if no reply is left."""
        turns, role = dialogue.turns, self._settings.reply_role
        for text, speaker, _, _ in turns:  # the largest corpora have only bare speech, which needs no sifting
            if speaker or role or not text or (text[-1] in NOTICE_ENDINGS and self._is_notice(text)):
                turns = self._by_role(self.turns(dialogue), role) if role else list(self.turns(dialogue).values())
                break
        if len(turns) < 2:
            self._dropped["dialogues of fewer than two turns"] += 1
        elif not (turns[-1].is_reply or any(turn.is_reply for turn in turns[1:])):
            reason = "by --reply_role" if role else "to train"
            self._dropped.update({f"dialogues with no reply {reason}": 1, "turns in those": len(turns)})
        else:
            return dialogue if turns is dialogue.turns else dialogue._replace(turns=turns, places=())
        return None

    def turns(self, dialogue: Dialogue) -> dict[int, Turn]:
        """Gives the turns that are speech, by their places."""
        kept, has_speakers = {}, False
        for place, turn in enumerate(dialogue.turns):
            if turn.speaker == NOTICE or (turn.text[-1:] in NOTICE_ENDINGS and self._is_notice(turn.text)):
                self._dropped["notices and attachments"] += 1
            elif turn.speaker == HEADING:
                self._dropped["lines before the first speaker"] += 1
            elif turn.speaker:
                kept[place], has_speakers = turn, True
            elif turn.text:
                kept[place] = turn
            else:
                self._dropped["empty turns"] += 1
        return self._of_speakers(kept) if has_speakers else kept

    def _of_speakers(self, turns: dict[int, Turn]) -> dict[int, Turn]:
        do_speak = are_speakers([turn.speaker or "" for turn in turns.values()], self._layout.system_speaks)
        kept = {}
        for (place, turn), speaks in zip(turns.items(), do_speak, strict=True):
            if speaks and turn.text:
                kept[place] = turn
            else:
                self._dropped["empty turns" if speaks else "system prompts and tool turns"] += 1
        if not self._settings.join_turns:
            return kept
        runs = [list(run) for _, run in groupby(kept, lambda place: _plain(kept[place].speaker or "") or place)]
        self._dropped["turns joined to the one before"] += len(kept) - len(runs)
        return {run[-1]: kept[run[-1]]._replace(text=" ".join(kept[place].text for place in run)) for run in runs}

    def _by_role(self, turns: dict[int, Turn], role: str) -> list[Turn]:
        are_named = any(turn.speaker for turn in turns.values())
        speakers = [_plain(turn.speaker or "") if are_named else _UNNAMED[place % 2] for place, turn in turns.items()]
        if len(self._statistics.speakers) < _MOST_SPEAKERS_SHOWN:
            self._statistics.speakers.update(speakers)
        spoken = zip(turns.values(), speakers, strict=True)
        return [turn if speaker == _plain(role) else turn._replace(is_reply=False) for turn, speaker in spoken]


def _plain(speaker: str) -> str:
    return canonical(speaker) or speaker
