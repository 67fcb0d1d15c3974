"""Labelled dialogues as a task: what a label is of, its classes, and its splits."""

import logging
from collections import Counter
from collections.abc import Container, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

from dbert.corpus.corpus import Corpus
from dbert.corpus.dialogue import Context, Turn
from dbert.corpus.reading import glimpse
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import SPLITS
from dbert.errors import UserError
from dbert.labelling.settings import LabelSettings, Level
from dbert.storage import Location

logger = logging.getLogger(__name__)

_MOST_CLASSES = 1000
_NO_TURN = -1  # for a lone label on an empty turn or a system prompt, which can still be its dialogue's


class Labelled(NamedTuple):
    """A dialogue's speech."""

    turns: list[str]
    labels: dict[int, str]  # by turn
    group: str | None


class Example(NamedTuple):
    context: list[str]
    label: int


def read_labelled(
    sources: Mapping[str, Sequence[Location]], reading: ReadSettings, missing: Iterable[str] = ()
) -> dict[str, list[Labelled]]:
    """Gives them by split. Among the sources for train, a file may mark dialogues for the others."""
    splits: dict[str, list[Labelled]] = {name: [] for name in SPLITS}
    no_labels = {"", *map(_folded, missing)}
    for name, locations in sources.items():
        contexts = Corpus(locations, reading).contexts(with_labels=True)
        dialogues = [(context.split, _labelled(context, no_labels)) for context in contexts]
        if (unlabelled := sum(not dialogue.labels for _, dialogue in dialogues)) == len(dialogues):
            names = ", ".join(map(str, locations))
            raise UserError(f"no turn of {names} has a label in --label_column {reading.label_column}")
        if unlabelled:
            logger.info(f"Left out of {name}: {unlabelled:,} dialogues with no label or no speech")
        for marked, dialogue in dialogues:
            if dialogue.labels:
                splits[marked if marked and name == "train" else name].append(dialogue)
    return splits


def _labelled(context: Context, no_labels: Container[str]) -> Labelled:
    def labels_of(turns: Iterable[Turn]) -> dict[int, str]:
        return {
            place: turn.label or "" for place, turn in enumerate(turns) if _folded(turn.label or "") not in no_labels
        }

    labels = labels_of(turn for turn in context.turns if turn.text)
    if context.texts and not labels and (stray := labels_of(context.turns)):
        labels[_NO_TURN] = next(iter(stray.values()))
    return Labelled(context.texts, labels, context.group)


@dataclass(frozen=True)
class Task:
    level: Level
    classes: list[str]
    splits: dict[str, list[Labelled]]  # those that have dialogues

    @classmethod
    def of(cls, given: Mapping[str, list[Labelled]], settings: LabelSettings) -> Self:
        everything = list(chain.from_iterable(given.values()))
        mixed = next((each for each in everything if len(set(map(_folded, each.labels.values()))) > 1), None)
        if mixed and settings.level == "dialogue":
            raise UserError(f"--level dialogue needs one label for each, and {glimpse(mixed.turns)} has several")
        level = settings.level or ("turn" if mixed or not all(map(_may_label_whole, everything)) else "dialogue")
        if level == "turn" and (unusable := sum(_NO_TURN in each.labels for each in everything)):
            logger.info(f"Left out: {unusable:,} dialogues whose labels are all on turns that are no speech")
            given = {name: [each for each in split if _NO_TURN not in each.labels] for name, split in given.items()}
        splits = {name: given[name] for name in SPLITS if given.get(name)}
        if "train" not in splits:
            raise UserError("no dialogue is left to train on: the files mark all of them for validation or test")
        if "validation" in splits and settings.holdout:
            raise UserError("--holdout makes a validation split, and there is one already")
        return cls(level, _classes_in(chain.from_iterable(splits.values())), splits)

    def examples(self, split: str, context_turns: int) -> Iterator[list[Example]]:
        """Those of each dialogue. A turn's context ends in that turn."""
        numbers = {_folded(name): number for number, name in enumerate(self.classes)}
        for turns, labels, _ in self.splits[split]:
            own = labels if self.level == "turn" else {len(turns) - 1: next(iter(labels.values()))}
            yield [
                Example(turns[max(0, turn + 1 - context_turns) : turn + 1], numbers[_folded(label)])
                for turn, label in own.items()
            ]

    def all_examples(self, split: str, context_turns: int) -> list[Example]:
        return list(chain.from_iterable(self.examples(split, context_turns)))

    def labels(self, split: str) -> list[int]:
        return [example.label for example in self.all_examples(split, 0)]


def _may_label_whole(dialogue: Labelled) -> bool:
    """A table repeats a dialogue's label on each row, or has it on the first or the last. A path, on its own end."""
    ending = range(len(dialogue.turns))[-len(dialogue.labels) :]
    return list(dialogue.labels) in ([0], [_NO_TURN], list(ending))


def _folded(label: str) -> str:
    return " ".join(label.casefold().split())


def _classes_in(dialogues: Iterable[Labelled]) -> list[str]:
    """Each in its commonest spelling."""
    spellings = Counter(label for dialogue in dialogues for label in dialogue.labels.values())
    classes = {_folded(label): label for label, _ in reversed(spellings.most_common())}
    if not 2 <= len(classes) <= _MOST_CLASSES:
        raise UserError(
            f"a classifier needs 2 to {_MOST_CLASSES:,} different labels, and --label_column has {len(classes):,}: "
            + glimpse(list(classes.values()))
        )
    return [classes[name] for name in sorted(classes, key=lambda name: (name.isdecimal() and len(name), name))]
