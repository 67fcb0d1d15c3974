import numpy as np
import pytest
import torch

from dbert.data.texts import TextSample
from dbert.evaluation.bits import Bits
from tests.inference.toys import lossless_responder

REPLIES = ["a", "Tea, please.", "abcde", "abcdef", "abcdefg", "Sí, más té 你好, and a long way past any limit."]


def measured(responder):
    turns = responder.processor.frame(REPLIES)
    sums = responder.log_probabilities_of([["tea"]], turns, [np.arange(len(REPLIES))])
    return Bits.measure(responder, [TextSample(["tea"], reply) for reply in REPLIES], -sums)


@pytest.mark.parametrize("limit", [4, 7, 8, 64])
def test_each_token_of_a_reply_and_its_end_count_once_whatever_the_limit(limit):
    responder = lossless_responder(limit)
    decoder, tokenizer = responder.model.decoder, responder.processor.stored_tokenizer
    with torch.no_grad():  # a unigram model, to which a window makes no difference
        decoder.tokens.weight.zero_()
        costs = -decoder.vocabulary_bias.normal_().log_softmax(0).numpy() / np.log(2)
    expected = [costs[tokenizer.encode([reply])[0]].sum() + costs[tokenizer.sep_id] for reply in REPLIES]
    bits = measured(responder)
    assert bits.bits == pytest.approx(expected, rel=1e-5)
    assert bits.per_byte(np.ones(len(REPLIES), bool)) == pytest.approx(sum(expected) / len("".join(REPLIES).encode()))
