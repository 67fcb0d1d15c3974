"""The data set that the demo recipe brings with it."""

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.prepare import PrepareSettings, prepare
from dbert.data.split import Split
from dbert.data.tokenizer import Tokenizer
from dbert.storage import Location


def ensure_demo_data(out: Location) -> None:
    if Split.find(out, "train"):
        return
    dialogues = list(synthetic_dialogues(4200))
    tokenizer = Tokenizer.of_whole_words(turn for dialogue in dialogues for turn in dialogue)
    prepare(map(Dialogue, dialogues), out, tokenizer, PrepareSettings(holdout=200))
