import numpy as np
import pytest

from tests.inference.toys import lossless_responder, random_contexts, toy_responder

CONTEXTS = random_contexts(5)


def test_one_context_gives_one_result_and_several_a_list(responder):
    assert [responder.reply(context) for context in CONTEXTS] == responder.reply(CONTEXTS)
    assert responder.reply("tea please") == responder.reply(["tea please"])
    np.testing.assert_allclose([responder.embed(context) for context in CONTEXTS], responder.embed(CONTEXTS), atol=1e-5)
    assert (responder.reply([]), responder.embed([]).shape, responder.score(["tea"], [])) == ([], (0, 20), [])


def test_chat_messages_go_wherever_strings_do(responder):
    turns, processor = ["tea please", "it is good", "thanks"], responder.processor
    chat = [
        {"role": "system", "content": "no soup"},
        {"role": "user", "content": "tea please"},
        {"role": "assistant", "content": None, "tool_calls": [{"name": "rice"}]},
        {"role": "tool", "content": "10"},
        {"role": "assistant", "content": [{"type": "text", "text": "it is good"}, {"type": "image", "url": "x"}]},
        {"role": "user", "content": "thanks"},
    ]
    assert responder.reply(chat) == responder.reply(turns)
    assert responder.reply([chat, chat[:2]]) == responder.reply([turns, turns[:1]])
    np.testing.assert_array_equal(responder.embed(chat), responder.embed(turns))
    assert responder.score(chat, [chat[-1], "no"]) == responder.score(turns, ["thanks", "no"])
    assert str(processor(chat, chat[-1])) == str(processor(turns, "thanks"))
    assert str(processor.collate([chat])) == str(processor.collate([turns]))
    messages = [{"role": "user", "content": turn} for turn in turns]
    assert [message["content"] for message in responder.order(messages)] == responder.order(turns)


def test_a_system_that_answers_is_a_speaker(responder):
    chat = [{"role": "user", "content": "tea"}, {"role": "system", "content": "yes"}]
    assert responder.processor.seen_turns(chat) == responder.processor.seen_turns(np.array(["tea", "yes"]))


@pytest.mark.parametrize(
    "context",
    [
        {"role": "user", "content": "tea"},
        [{"messages": ["tea"]}],
        [{"role": "user", "text": "tea"}],
        [{"role": "user", "content": 5}],
        {"tea", "soup"},
        [{"tea", "soup"}],
        b"tea",
        ["tea", 5],
        None,
    ],
)
def test_any_other_type_of_context_is_refused(responder, context):
    calls = responder.reply, responder.embed, responder.order, responder.processor
    for call in (*calls, lambda context: responder.score(context, ["tea"])):
        with pytest.raises(TypeError, match=r"a string|list of strings"):
            call(context)


def test_a_candidate_past_the_limit_is_refused_unless_it_may_be_truncated(responder):
    longest = "tea " * responder.model.config.longest_reply
    candidates = [longest, longest + "yes", longest + "no"]
    with pytest.raises(ValueError, match=r"candidates\[1\] is longer .* truncate=True"):
        responder.score(["tea"], candidates)
    whole, yes, no = responder.score(["tea"], candidates, truncate=True)
    assert yes == pytest.approx(no) != whole == pytest.approx(responder.score(["tea"], [longest])[0])


def test_a_long_candidate_pads_few_others_and_each_keeps_its_score():
    responder, rows = lossless_responder(max_turn_tokens=512), []
    candidates = [str(number) for number in range(255)]
    candidates.insert(100, "x" * 500)
    with responder.model.decoder.head.register_forward_hook(lambda *call: rows.append(call[2].shape[:2].numel())):
        scores = responder.score(["tea"], candidates)
    assert max(rows) <= 1024
    assert scores[::20] == pytest.approx([responder.score(["tea"], [one])[0] for one in candidates[::20]], abs=1e-5)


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
