"""Vectors of contexts and replies, and the search over them."""

import io
import json
import sys

import numpy as np
import pytest

from dbert import Responder
from dbert.errors import UserError
from dbert.evaluation.vectors import SampleVectors
from dbert.packing.pack import Flag, Pack
from tests.harness import printed, refusal
from tests.inference.toys import random_contexts, toy_responder

CONTEXTS = [turns for turns in random_contexts(9) if not any(":" in turn for turn in turns)]
REPLIES = ["yes please", "no thanks", "it is good", "你好吗", "10 - 30", "Tea?", "soup", "rice please."]


def replies_of(suggestions):
    return [each["reply"] for each in suggestions]


def test_inference_gives_the_unit_vectors_that_training_scores(responder):
    dialogue = ["tea please", "it is good", "thanks", "no", "你好"]
    turns = responder.processor.frame(dialogue)
    pack = Pack(turns.tokens, turns.turn_lengths, np.array([Flag.FIRST, *[Flag.REPLY] * 4]), turns.turn_speakers)
    trained = SampleVectors.compute(responder.model, [pack], 1, lambda: None)
    contexts, replies = responder.embed([dialogue[:end] for end in range(1, 5)]), responder.embed_replies(dialogue[1:])
    np.testing.assert_allclose([contexts, replies], [trained.contexts, trained.replies], atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm([contexts, replies], axis=-1), 1, atol=1e-5)
    np.testing.assert_allclose(responder.embed_replies({"role": "user", "content": "no"}), replies[2], atol=1e-5)
    assert responder.embed_replies([]).shape == (0, 20)


def test_without_the_head_embed_is_the_mean_state_and_search_is_refused():
    responder = toy_responder(contrast=0.0)
    mean_states = responder.model.encode(**responder.processor(CONTEXTS)).pooler_output
    np.testing.assert_allclose(responder.embed(CONTEXTS), mean_states.detach(), atol=1e-5)
    for call in (responder.embed_replies, responder.index, lambda replies: responder.suggest("tea", replies)):
        with pytest.raises(ValueError, match=r"--objectives\.contrast"):
            call(REPLIES)


@pytest.mark.parametrize(("top", "rerank"), [(3, 0), (2, 5), (4, 1), (99, 99)])
def test_suggestions_are_the_nearest_replies_reranked_by_pmi(responder, top, rerank):
    in_pairs = Responder(responder.model, responder.processor, batch=2)
    found = in_pairs.suggest(CONTEXTS, in_pairs.index(REPLIES * 2), top=top, rerank=rerank)
    for context, own in zip(CONTEXTS, found, strict=True):
        cosines = responder.embed_replies(REPLIES) @ responder.embed(context)
        scores = cosines + 0.03 * bool(rerank) * np.array(responder.score(context, REPLIES, pmi=True))
        best = sorted(np.argsort(-cosines)[: max(top, rerank)], key=lambda place: -scores[place])[:top]
        assert replies_of(own) == [REPLIES[place] for place in best]
        assert [each["score"] for each in own] == pytest.approx(scores[best], abs=1e-4)
    assert replies_of(responder.suggest(CONTEXTS[0], REPLIES, top=top, rerank=rerank)) == replies_of(found[0])


def test_an_index_encodes_its_replies_once(responder):
    index, turns = responder.index(REPLIES), []
    with responder.model.utterance_encoder.register_forward_hook(lambda *call: turns.append(len(call[2][0]))):
        responder.suggest(["tea", "yes"], index, rerank=0)
    assert turns == [2]


def test_bad_searches_are_refused(responder):
    for replies, search, error, cause in [
        ([], {}, ValueError, "no replies"),
        ([" "], {}, ValueError, "empty"),
        ("yes", {}, TypeError, "list of replies"),
        (REPLIES, {"top": 0}, UserError, "top"),
        (REPLIES, {"rerank": -1}, UserError, "rerank"),
    ]:
        with pytest.raises(error, match=cause):
            responder.suggest("tea", replies, **search)


@pytest.fixture
def files(tmp_path):
    (tmp_path / "contexts.jsonl").write_text("\n".join(map(json.dumps, [[], *CONTEXTS])))
    (tmp_path / "replies.txt").write_text("\n".join(REPLIES))
    return tmp_path / "contexts.jsonl", "--replies", tmp_path / "replies.txt"


def test_the_command_prints_a_list_for_each_dialogue(responder, model_folder, files, capsys):
    output = printed(capsys, "suggest", model_folder, *files, "--top", 8, "--rerank", 0)
    assert list(map(json.loads, output.splitlines())) == [[], *responder.suggest(CONTEXTS, REPLIES, top=8, rerank=0)]
    assert "你好吗" in output


def test_a_reply_with_control_characters_is_printed_as_json_that_holds_it(model_folder, files, capsys):
    files[2].write_text(json.dumps([reply := "tea\n\x1b[2J\x9b\u202e\u2028\U000e0041 yes"]))
    assert replies_of(json.loads(printed(capsys, "suggest", model_folder, *files).splitlines()[-1])) == [reply]


def test_chat_answers_from_the_replies(responder, model_folder, files, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"tea please\nsoup\n")))
    first, second = printed(capsys, "chat", model_folder, *files[1:]).splitlines()
    found = responder.suggest([["tea please"], ["tea please", first, "soup"]], REPLIES, top=1)
    assert list(map(replies_of, found)) == [[first], [second]]


def test_the_commands_refuse_a_model_without_the_head(files, tmp_path, capsys):
    responder, folder = toy_responder(contrast=0.0), tmp_path / "model"
    responder.model.save_pretrained(folder)
    responder.processor.save_pretrained(folder)
    assert "--objectives.contrast" in refusal(capsys, "suggest", folder, *files)
    assert "--objectives.contrast" in refusal(capsys, "chat", folder, *files[1:])
