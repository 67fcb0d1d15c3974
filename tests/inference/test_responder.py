import numpy as np
import pytest

from tests.inference.toys import random_contexts, toy_responder

CONTEXTS = random_contexts(5)


def test_one_context_gives_one_result_and_several_a_list(responder):
    assert [responder.reply(context) for context in CONTEXTS] == responder.reply(CONTEXTS)
    assert responder.reply("tea please") == responder.reply(["tea please"])
    np.testing.assert_allclose([responder.embed(context) for context in CONTEXTS], responder.embed(CONTEXTS), atol=1e-5)
    assert (responder.reply([]), responder.embed([]).shape, responder.score(["tea"], [])) == ([], (0, 20), [])


def test_a_model_in_training_answers_without_dropout_and_stays_in_training():
    responder = toy_responder()
    expected = responder.embed(CONTEXTS)
    responder.model.train().context_encoder.transformer._dropout = 0.5
    np.testing.assert_array_equal(responder.embed(CONTEXTS), expected)
    assert responder.model.training


def test_order_loses_no_turn_and_refuses_what_it_cannot_order(responder):
    turns = ["tea", " Soup ", "tea", "你好"]
    assert sorted(responder.order(turns)) == sorted(turns)
    with pytest.raises(ValueError, match="up to 4 turns"):
        responder.order([*turns, "rice"])
    with pytest.raises(ValueError, match="without DUOR"):
        toy_responder(duor=0).order(turns)
