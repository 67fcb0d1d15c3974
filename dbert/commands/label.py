"""Labels each dialogue in some files: a JSON list each, in order."""

import json
from argparse import Namespace
from dataclasses import replace

from dbert.commands.output import print_lines
from dbert.corpus.corpus import Corpus
from dbert.corpus.settings import ReadSettings
from dbert.flags import settings_from
from dbert.labelling.labeller import Labeller
from dbert.storage import Location


def main(flags: Namespace) -> None:
    labeller = Labeller.from_pretrained(flags.model, flags.batch)
    # So that a file which has the true labels too is read as it was for training.
    label_column = getattr(labeller.model.config, "label_column", None)
    reading = replace(settings_from(vars(flags), ReadSettings), label_column=label_column)
    corpus = Corpus([Location(source) for source in flags.sources], reading)
    labels = labeller.labels(corpus.contexts())
    print_lines(json.dumps(own, ensure_ascii=False) for own in labels)
