import numpy as np
import pytest
import torch

from dbert import Responder
from dbert.inference.decoding import sample_contexts
from tests.inference.toys import lossless_responder, random_contexts, toy_responder

CONTEXTS = random_contexts(5)


def test_one_context_gives_one_result_and_several_a_list(responder):
    assert [responder.reply(context) for context in CONTEXTS] == responder.reply(CONTEXTS)
    assert responder.reply("tea please") == responder.reply(["tea please"])
    np.testing.assert_allclose([responder.embed(context) for context in CONTEXTS], responder.embed(CONTEXTS), atol=1e-5)
    assert (responder.reply([]), responder.embed([]).shape, responder.score(["tea"], [])) == ([], (0, 20), [])


def test_chat_messages_go_wherever_strings_do(responder):
    responder = toy_responder(model={"speakers": False})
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
    assert responder.processor.seen(chat).texts == responder.processor.seen(np.array(["tea", "yes"])).texts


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


@pytest.mark.parametrize("form", ["improved", "paper"])
@pytest.mark.parametrize("pmi", [False, True])
def test_many_contexts_get_the_scores_of_the_padded_model_one_pair_at_a_time(form, pmi):
    responder = toy_responder(form)
    model, processor = responder.model, responder.processor
    pool = [turn for context in random_contexts(110, seed=1) for turn in context]
    candidates = [pool, pool[:3], [], pool[:1] * 2, pool[5:40]]  # the first take several passes
    scores = Responder(model, processor, batch=3).score(CONTEXTS, candidates, truncate=True, pmi=pmi)

    @torch.no_grad()
    def plain(context, reply):
        inputs = processor(context, reply)
        loss, tokens = model(**inputs).loss.double(), (inputs.labels >= 0).sum()
        if not pmi:
            return float(-loss)
        elsewhere = torch.stack([model(other[None], labels=inputs.labels).loss.double() for other in unrelated])
        return float(-loss * tokens - (-elsewhere * tokens).exp().mean().log())

    with torch.no_grad():
        unrelated = sample_contexts(model, 8, responder._constraints)
    assert len(unrelated.unique(dim=0)) == 8
    assert ((unrelated == model.config.eos_token_id).sum(-1) == 1).all()

    assert list(map(len, scores)) == list(map(len, candidates))
    for context, own, found in zip(CONTEXTS, candidates, scores, strict=True):
        assert found[::-9] == pytest.approx([plain(context, reply) for reply in own[::-9]], abs=1e-4)


def test_contexts_may_share_their_candidates_and_each_is_encoded_once(responder):
    calls = []
    with responder.model.context_encoder.register_forward_hook(lambda *call: calls.append(len(call[2]))):
        shared = responder.score(CONTEXTS, ["tea", "no thanks"])
    assert calls == [len(CONTEXTS)]
    assert shared == responder.score(CONTEXTS, [["tea", "no thanks"]] * len(CONTEXTS))
    assert responder.score([], ["tea"]) == responder.score(["tea"], [], pmi=True) == []
    with pytest.raises(ValueError, match="5 contexts, and 1 lists"):
        responder.score(CONTEXTS, [["tea"]])


def test_a_scoring_pass_has_at_most_1024_rows_and_a_long_candidate_changes_no_score():
    responder, rows = lossless_responder(max_turn_tokens=512), []
    candidates = [str(number) for number in range(255)]
    candidates.insert(100, "x" * 500)
    with responder.model.decoder.head.register_forward_hook(lambda *call: rows.append(call[2].shape[:2].numel())):
        scores = responder.score(["tea"], candidates)
    assert max(rows) <= 1024 < sum(rows)
    assert scores[::20] == pytest.approx([responder.score(["tea"], [one])[0] for one in candidates[::20]], abs=1e-5)


def test_the_first_cut_turn_and_the_first_cut_reply_are_told_of(caplog):
    responder = toy_responder()
    responder.embed(["tea " * 6])
    assert not caplog.messages
    for _ in range(2):
        responder.reply(["soup " * 7], min_tokens=99)
    assert caplog.messages == [
        'turns are cut to the 6 tokens that this model reads, such as "soup soup soup soup soup soup soup"',
        "replies are cut at the 6 tokens that this model writes",
    ]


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
