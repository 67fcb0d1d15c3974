"""Prepares the synthetic data set of the demo recipe."""

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Split
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer


def ensure_demo_data(out: Location) -> None:
    if Split.find(out, "train"):
        return
    dialogues = list(synthetic_dialogues(4200))
    tokenizer = Tokenizer.of_whole_words(turn for dialogue in dialogues for turn in dialogue)
    prepare(map(Dialogue.from_texts, dialogues), out, tokenizer, PrepareSettings(holdout=200))
