"""Filters an extracted dialogue down to its speech, and chooses the replies to train on."""

from itertools import groupby

from dbert.corpus.dialogue import Context, Dialogue, Turn
from dbert.corpus.extract.turns import HEADING
from dbert.corpus.layout import FileLayout, column
from dbert.corpus.notices import NOTICE, NOTICE_ENDINGS, is_notice, is_placeholder
from dbert.corpus.reading import ReadState
from dbert.messages.names import name_key
from dbert.messages.roles import are_speakers
from dbert.messages.speech import UNNAMED_SPEAKERS

_MAX_SPEAKERS_SHOWN = 20


class TurnFilter:
    def __init__(self, layout: FileLayout, state: ReadState) -> None:
        self._layout, self._settings, self._statistics = layout, state.settings, state.statistics
        self._is_notice = is_placeholder if column(layout.type_column) else is_notice
        self._dropped = state.statistics.dropped

    def to_context(self, dialogue: Dialogue) -> Context:
        kept = self.spoken_turns(dialogue)
        turns = [kept.get(index) or turn._replace(text="") for index, turn in enumerate(dialogue.turns)]
        turns = self._without_false_speakers(turns)
        positions = dialogue.positions or tuple(range(len(turns)))
        return Context(turns, positions, dialogue.split, dialogue.group or dialogue.id, dialogue.id)

    def to_training_dialogue(self, dialogue: Dialogue) -> Dialogue | None:
        """Returns the dialogue with only its speech, or None if no reply is left to train on."""
        turns, role = dialogue.turns, self._settings.reply_role
        for text, speaker, _, _ in turns:  # the largest corpora have only bare speech, which needs no filtering
            if speaker or role or not text or (text[-1] in NOTICE_ENDINGS and self._is_notice(text)):
                spoken = self.spoken_turns(dialogue)
                turns = self._apply_reply_role(spoken, role) if role else list(spoken.values())
                turns = self._without_false_speakers(turns)
                break
        if len(turns) < 2:
            self._dropped["dialogues of fewer than two turns"] += 1
        elif not (turns[-1].is_reply or any(turn.is_reply for turn in turns[1:])):
            reason = "by --reply_role" if role else "to train"
            self._dropped.update({f"dialogues with no reply {reason}": 1, "turns in those": len(turns)})
        else:
            return dialogue if turns is dialogue.turns else dialogue._replace(turns=turns, positions=())
        return None

    def spoken_turns(self, dialogue: Dialogue) -> dict[int, Turn]:
        """Returns the turns that are speech, keyed by their indices, and counts the others as dropped."""
        kept, has_speakers = {}, False
        for index, turn in enumerate(dialogue.turns):
            if turn.speaker == NOTICE or self._is_notice(turn.text):
                self._dropped["notices and attachments"] += 1
            elif turn.speaker == HEADING:
                self._dropped["lines before the first speaker"] += 1
            elif turn.speaker:
                kept[index], has_speakers = turn, True
            elif turn.text:
                kept[index] = turn
            else:
                self._dropped["empty turns"] += 1
        return self._filter_by_speaker(kept) if has_speakers else kept

    def _without_false_speakers(self, turns: list[Turn]) -> list[Turn]:
        if not self._layout.has_monologues:
            return turns
        self._dropped["speakers that never change within a dialogue (--speaker_column names others)"] += 1
        return [turn._replace(speaker=None) for turn in turns]

    def _filter_by_speaker(self, turns: dict[int, Turn]) -> dict[int, Turn]:
        """Drops system prompts, tool turns and empty turns, and applies `--join_turns`."""
        do_speak = are_speakers([turn.speaker or "" for turn in turns.values()], self._layout.system_speaks)
        kept = {}
        for (index, turn), speaks in zip(turns.items(), do_speak, strict=True):
            if speaks and turn.text:
                kept[index] = turn
            else:
                self._dropped["empty turns" if speaks else "system prompts and tool turns"] += 1
        if not self._settings.join_turns:
            return kept
        runs = [list(run) for _, run in groupby(kept, lambda index: name_key(kept[index].speaker or "") or index)]
        self._dropped["turns joined to the one before"] += len(kept) - len(runs)
        return {run[-1]: kept[run[-1]]._replace(text=" ".join(kept[index].text for index in run)) for run in runs}

    def _apply_reply_role(self, turns: dict[int, Turn], role: str) -> list[Turn]:
        are_named = any(turn.speaker for turn in turns.values())
        speakers = [
            name_key(turn.speaker or "") if are_named else UNNAMED_SPEAKERS[index % 2] for index, turn in turns.items()
        ]
        if len(self._statistics.speakers) < _MAX_SPEAKERS_SHOWN:
            self._statistics.speakers.update(speakers)
        spoken = zip(turns.values(), speakers, strict=True)
        return [turn if speaker == name_key(role) else turn._replace(is_reply=False) for turn, speaker in spoken]
