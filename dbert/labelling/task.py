"""Turns labelled dialogues into a task: its classes, its splits, and whether turns or dialogues are labelled."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

import numpy as np

from dbert.corpus.corpus import Corpus
from dbert.corpus.dialogue import Context, Turn
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import SPLITS
from dbert.errors import UserError, excerpt
from dbert.labelling.settings import LabelSettings, Level
from dbert.messages.speech import Speech
from dbert.storage import Location

logger = logging.getLogger(__name__)

_MOST_CLASSES = 1000
_NO_TURN = -1  # for a lone label on an empty turn or a system prompt, which can still be its dialogue's


class LabelledDialogue(NamedTuple):
    turns: list[str]
    labels: dict[int, str]  # by the turn's index
    group: str | None  # the dialogue's id in its file
    speakers: Sequence[str | None] = ()  # of each turn, if any is known


class Example(NamedTuple):
    context: Speech
    label: int


def read_labelled(
    sources: Mapping[str, Sequence[Location]], reading: ReadSettings, missing: Iterable[str] = ()
) -> dict[str, list[LabelledDialogue]]:
    """Returns labelled dialogues by split. A file among the sources for train may mark dialogues for other splits."""
    splits: dict[str, list[LabelledDialogue]] = {name: [] for name in SPLITS}
    no_labels = {"", *map(_label_key, missing)}
    for name, locations in sources.items():
        contexts = Corpus(locations, reading).contexts(with_labels=True)
        dialogues = [(context.split, _labelled_dialogue(context, no_labels)) for context in contexts]
        if (unlabelled := sum(not dialogue.labels for _, dialogue in dialogues)) == len(dialogues):
            names = ", ".join(map(str, locations))
            raise UserError(f"no turn of {names} has a label in --label_column {reading.label_column}")
        if unlabelled:
            logger.info(f"Left out of {name}: {unlabelled:,} dialogues with no label or no speech")
        for marked, dialogue in dialogues:
            if dialogue.labels:
                splits[marked if marked and name == "train" else name].append(dialogue)
    return splits


def _labelled_dialogue(context: Context, no_labels: Container[str]) -> LabelledDialogue:
    def labels_of(turns: Iterable[Turn]) -> dict[int, str]:
        labels = (turn.label or "" for turn in turns)
        return {place: label for place, label in enumerate(labels) if _label_key(label) not in no_labels}

    labels = labels_of(turn for turn in context.turns if turn.text)
    if context.texts and not labels and (stray := labels_of(context.turns)):
        labels[_NO_TURN] = next(iter(stray.values()))
    return LabelledDialogue(context.texts, labels, context.group, context.speech.speakers)


@dataclass(frozen=True)
class Task:
    level: Level
    classes: list[str]
    splits: dict[str, list[LabelledDialogue]]  # without the empty splits

    @classmethod
    def of(cls, given: Mapping[str, list[LabelledDialogue]], settings: LabelSettings) -> Self:
        everything = list(chain.from_iterable(given.values()))
        mixed = next((each for each in everything if len(set(map(_label_key, each.labels.values()))) > 1), None)
        if mixed and settings.level == "dialogue":
            raise UserError(f"--level dialogue needs one label for each, and {excerpt(mixed.turns)} has several")
        is_by_dialogue = not mixed and all(map(_could_be_dialogue_label, everything))
        level = settings.level or ("dialogue" if is_by_dialogue else "turn")
        if level == "turn" and (unusable := sum(_NO_TURN in each.labels for each in everything)):
            logger.info(f"Left out: {unusable:,} dialogues whose labels are all on turns that are no speech")
            given = {name: [each for each in split if _NO_TURN not in each.labels] for name, split in given.items()}
        splits = {name: given[name] for name in SPLITS if given.get(name)}
        if "train" not in splits:
            raise UserError("no dialogue is left to train on: the files mark all of them for validation or test")
        if "validation" in splits and settings.holdout:
            raise UserError("--holdout makes a validation split, and there is one already")
        return cls(level, _classes_in(chain.from_iterable(splits.values())), splits)

    def examples(self, split: str, context_turns: int | None) -> Iterator[list[Example]]:
        """Yields a list of examples for each dialogue. A labelled turn's context ends in that turn.

        With no limit on its turns, a context begins with its dialogue.
        """
        numbers = {_label_key(name): number for number, name in enumerate(self.classes)}
        for turns, labels, _, speakers in self.splits[split]:
            speech, most = Speech(turns, speakers or [None] * len(turns)), context_turns or len(turns)
            own = labels if self.level == "turn" else {len(turns) - 1: next(iter(labels.values()))}
            yield [
                Example(speech[max(0, turn + 1 - most) : turn + 1], numbers[_label_key(label)])
                for turn, label in own.items()
            ]

    def all_examples(self, split: str, context_turns: int | None) -> list[Example]:
        return list(chain.from_iterable(self.examples(split, context_turns)))

    def labels(self, split: str) -> list[int]:
        return [example.label for example in self.all_examples(split, 1)]

    def class_weights(self, power: float) -> np.ndarray:
        """Returns [classes]: each one's rarity in train to this power, scaled so that the mean label weighs 1."""
        counts = np.bincount(self.labels("train"), minlength=len(self.classes))
        weights = counts.clip(min=1) ** -float(power)
        return weights * counts.sum() / (weights @ counts)


def _could_be_dialogue_label(dialogue: LabelledDialogue) -> bool:
    """Tells whether the labels lie where files put a dialogue's label: on the first turn, or on the last turns."""
    ending = range(len(dialogue.turns))[-len(dialogue.labels) :]
    return list(dialogue.labels) in ([0], [_NO_TURN], list(ending))


def _label_key(label: str) -> str:
    """Returns the form under which labels that differ only in case and spacing are equal."""
    return " ".join(label.casefold().split())


def _classes_in(dialogues: Iterable[LabelledDialogue]) -> list[str]:
    """Returns the sorted class names, each in its commonest spelling."""
    spellings = Counter(label for dialogue in dialogues for label in dialogue.labels.values())
    classes = {_label_key(label): label for label, _ in reversed(spellings.most_common())}
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise UserError(
            f"a classifier needs 2 to {_MOST_CLASSES:,} different labels, and --label_column has {len(classes):,}: "
            + excerpt(list(classes.values()))
        )
    return [classes[name] for name in sorted(classes, key=lambda name: (name.isdecimal() and len(name), name))]
