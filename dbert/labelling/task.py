"""Labelled dialogues as a task: what a label is of, its classes, and splits that share no dialogue."""

import logging
import random
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, Self

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.findings import glimpse
from dbert.corpus.read import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.corpus.splits import SPLITS
from dbert.errors import UserError
from dbert.labelling.settings import LabelSettings, Level
from dbert.storage import Location
from dbert.storage.scratch import DisjointSets

logger = logging.getLogger(__name__)

_MOST_CLASSES = 1000
_MOST_HELD_OUT = 1000  # by default


class Labelled(NamedTuple):
    """A dialogue's speech."""

    turns: list[str]
    labels: dict[int, str]  # by turn
    family: str | None


class Example(NamedTuple):
    context: list[str]
    label: int


def read_labelled(sources: Mapping[str, Sequence[Location]], reading: ReadSettings) -> dict[str, list[Labelled]]:
    """By split. Among the sources for train, a file may mark dialogues for the others."""
    splits: dict[str, list[Labelled]] = {name: [] for name in SPLITS}
    for name, locations in sources.items():
        found = 0
        for dialogue in (
            Corpus(locations, reading, as_contexts=True, needs_labels=True).dialogues() if locations else ()
        ):
            if (labelled := _speech_of(dialogue)).labels:
                splits[dialogue.split or name if name == "train" else name].append(labelled)
                found += 1
        if locations and not found:
            names = ", ".join(map(str, locations))
            raise UserError(f"no turn of {names} has a label in --label_column {reading.label_column}")
    return splits


def _speech_of(dialogue: Dialogue) -> Labelled:
    spoken = [place for place, text in enumerate(dialogue.turns) if text]
    labels = {turn: label for turn, place in enumerate(spoken) if dialogue.labels and (label := dialogue.labels[place])}
    return Labelled([dialogue.turns[place] for place in spoken], labels, dialogue.family)


@dataclass(frozen=True)
class Task:
    level: Level
    classes: list[str]
    splits: dict[str, list[Labelled]]  # those that have dialogues

    @classmethod
    def of(cls, given: Mapping[str, list[Labelled]], settings: LabelSettings) -> Self:
        splits = _with_validation(given, settings.holdout, settings.schedule.seed)
        everything = [dialogue for split in splits.values() for dialogue in split]
        mixed = next((each for each in everything if len(set(map(_folded, each.labels.values()))) > 1), None)
        if mixed and settings.level == "dialogue":
            raise UserError(f"--level dialogue needs one label for each, and {glimpse(mixed.turns)} has several")
        level = settings.level or ("turn" if mixed or not all(map(_may_label_whole, everything)) else "dialogue")
        return cls(level, _classes_in(everything), splits)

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
    """A table repeats a dialogue's label on each row, or has it on the first or the last."""
    return len(dialogue.labels) == len(dialogue.turns) or list(dialogue.labels) in ([0], [len(dialogue.turns) - 1])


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


def _with_validation(given: Mapping[str, list[Labelled]], holdout: int | None, seed: int) -> dict[str, list[Labelled]]:
    train, validation, test = (given.get(name, []) for name in SPLITS)
    if validation and holdout:
        raise UserError("--holdout makes a validation split, and there is one already")
    held_out = {tuple(dialogue.turns) for dialogue in (*validation, *test)}
    kept = [dialogue for dialogue in train if tuple(dialogue.turns) not in held_out]
    if len(kept) < len(train):
        logger.info(f"Left out of train: {len(train) - len(kept):,} dialogues that are also in validation or test")
    if not validation:
        wanted, validation = holdout or min(_MOST_HELD_OUT, max(1, len(kept) // 10)), []
        groups, kept = _groups(kept), []
        random.Random(seed).shuffle(groups)
        groups.sort(key=lambda group: len(group) > wanted)  # one that is too large comes last
        for group in groups:
            (validation if len(validation) < wanted else kept).extend(group)
    if not kept:
        raise UserError(f"no dialogue is left to train on, beside the {len(validation) + len(test):,} held out")
    return {name: split for name, split in zip(SPLITS, (kept, validation, test), strict=True) if split}


def _groups(dialogues: list[Labelled]) -> list[list[Labelled]]:
    """Those that share a family or an id, are copies, or go on from one another by a turn or two."""
    kin = DisjointSets(len(dialogues))
    first_of: dict[object, int] = {}
    for number, (turns, _, family) in enumerate(dialogues, 1):
        for key in filter(None, (tuple(turns), family)):
            kin.join(number, first_of.setdefault(key, number))
    for number, (turns, _, _) in enumerate(dialogues, 1):
        for start in (tuple(turns[:-1]), tuple(turns[:-2])):
            kin.join(number, first_of.get(start, number))
    groups = defaultdict[int, list[Labelled]](list)
    for number, dialogue in enumerate(dialogues, 1):
        groups[kin.find(number)].append(dialogue)
    return list(groups.values())
