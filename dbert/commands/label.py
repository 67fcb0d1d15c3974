"""Labels each dialogue in some files: a JSON list each, in order."""

import json
from argparse import Namespace
from dataclasses import replace
from itertools import tee
from typing import Any

from dbert.commands.output import print_lines
from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import settings_from
from dbert.labelling.labeller import Labeller
from dbert.storage import Location

_DECIMALS = 6


def main(flags: Namespace) -> None:
    labeller = Labeller.from_pretrained(flags.model, flags.batch)
    # So that a file which has the true labels too is read as it was for training.
    label_column = getattr(labeller.model.config, "label_column", None)
    reading = replace(settings_from(vars(flags), ReadSettings), label_column=label_column)
    corpus = Corpus([Location(source) for source in flags.sources], reading)
    dialogues, ahead = tee(corpus.contexts())
    for_each = zip(dialogues, labeller.predictions(ahead), strict=True)
    print_lines(json.dumps(_output(dialogue.id, own, flags), ensure_ascii=False) for dialogue, own in for_each)


def _output(dialogue_id: str | None, predictions: list[dict[str, float] | None], flags: Namespace) -> Any:
    """Returns a dialogue's labels, in an object if the flags ask for more."""
    labels = [own and max(own, key=own.__getitem__) for own in predictions]
    output: dict[str, Any] = {"id": dialogue_id, "labels": labels} if flags.ids else {"labels": labels}
    if flags.probabilities:
        output["probabilities"] = [own and {name: round(own[name], _DECIMALS) for name in own} for own in predictions]
    return output if flags.ids or flags.probabilities else labels
