from collections import Counter

import pytest

from dbert import DialogBert
from dbert.data.frequencies import reply_token_counts
from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings
from dbert.storage import Location


def test_a_new_decoder_expects_each_token_as_often_as_replies_hold_it(toy_data, tokenizer):
    split = Split.open(Location(str(toy_data)), "train")
    ids, lengths = tokenizer.encode([reply for dialogue in split.dialogues() for reply in dialogue[1:]])
    counts = Counter(ids.tolist() + [tokenizer.sep_id] * len(lengths))
    decoder = DialogBert(config_for(ModelSettings("tiny"), vocab_size=tokenizer.vocab_size)).decoder
    decoder.start_from_frequencies(reply_token_counts(Mixture.of(split)))
    shares = [counts[token] / counts.total() for token in range(tokenizer.vocab_size)]
    assert decoder.vocabulary_bias.softmax(0).tolist() == pytest.approx(shares, rel=2e-3, abs=2e-5)
