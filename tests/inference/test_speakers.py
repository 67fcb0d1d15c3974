"""Who speaks and who replies reach the model by every way in, and a prefix begins the reply."""

import json
import re

import numpy as np
import pytest
import torch

from dbert import DialogBertProcessor, Responder
from dbert.model.packed_passes import reply_losses
from dbert.packing.collate import collate
from dbert.packing.pack import Flag, Pack
from dbert.packing.samples import Samples
from dbert.packing.speakers import speaker_id
from tests.harness import printed, refusal
from tests.inference.toys import lossless_responder, random_contexts, toy_responder
from tests.model.sources import started, toy_source

TURNS = ["tea please", "it is good", "thanks"]
WAYS = [{}, {"num_beams": 3}, {"temperature": 1.0}, {"no_repeat_ngram_size": 1, "min_tokens": 4}]


def chat(*roles):
    return [{"role": role, "content": text} for role, text in zip(roles, TURNS, strict=False)]


def score(responder, context, **who):
    return responder.score(context, ["yes"], **who)[0]


def test_only_sameness_and_roles_count(responder):
    plain = score(responder, TURNS)
    assert score(responder, chat("Zed", "Xavi", "zed")) == plain
    assert score(responder, chat("Zed", "Xavi", "zed"), reply_role="xavi") == plain
    assert score(responder, chat("Doctor", "assistant", "医生")) == score(responder, TURNS, reply_role="agent")
    different = [
        plain,
        score(responder, chat("Zed", "Zed", "Xavi")),
        score(responder, chat("Zed", "Quux", "Xavi")),
        score(responder, chat("Zed", "Quux", "Xavi"), reply_role="Zed"),
        score(responder, chat("Zed", "Quux", "Xavi"), reply_role="Xavi"),
        score(responder, TURNS, reply_role="agent"),
        score(responder, TURNS, reply_role="doctor"),
    ]
    assert np.diff(sorted(different)).min() > 1e-5


@pytest.mark.parametrize("roles", [("agent", "Zed", "Zed", "doctor"), ("Zed", "assistant", "Xavi", "Xavi")])
def test_training_the_responder_and_the_transformers_class_see_the_same_speakers(responder, roles):
    model, processor, context = responder.model, responder.processor, chat(*roles)
    turns = processor.frame([*TURNS, "yes"])
    speakers = np.array([{"Zed": 0, "Xavi": 1}.get(role, speaker_id(role)) for role in roles])
    pack = Pack(turns.tokens, turns.turn_lengths, np.array([Flag.FIRST, 0, 0, Flag.REPLY]), speakers)
    batch = collate(Samples.of([pack], 4), token_turns=4, roles=model.config.role_numbers)
    expected = reply_losses(model, batch).item() / 2
    assert -score(responder, context, reply_role=roles[-1]) == pytest.approx(expected, abs=1e-5)
    with_reply = processor(context, {"role": roles[-1], "content": "yes"})
    assert model(**with_reply).loss.item() == pytest.approx(expected, abs=1e-5)
    inputs = processor(context, reply_role=roles[-1])
    assert processor.batch_decode(model.generate(**inputs)) == [responder.reply(context, reply_role=roles[-1])]
    assert model.embed(**inputs)[0].tolist() == pytest.approx(responder.embed(context, reply_role=roles[-1]), abs=1e-5)


def test_a_call_without_speaker_ids_has_speakers_who_take_turns(responder):
    inputs = responder.processor([TURNS, TURNS[:2]])
    torch.testing.assert_close(responder.model.embed(inputs.input_ids), responder.model.embed(**inputs))


def test_suggestions_depend_on_who_replies(responder):
    one, other = (responder.suggest(TURNS, ["yes", "no"], reply_role=role) for role in ("agent", "doctor"))
    assert one[0]["score"] != other[0]["score"]


def test_a_reply_role_that_would_be_ignored_is_refused(responder, model_folder, tmp_path, capsys):
    with pytest.raises(ValueError, match=r"agnet is no speaker .* agent, doctor"):
        responder.reply(TURNS, reply_role="agnet")
    with pytest.raises(ValueError, match="does not see speakers"):
        toy_responder("paper").reply(TURNS, reply_role="agent")
    assert "agent, doctor" in refusal(capsys, "chat", model_folder, "--reply_role", "agnet")


def test_generate_takes_speakers_from_the_file_and_the_replier_and_prefix_from_flags(model_folder, tmp_path, capsys):
    responder = Responder.from_pretrained(model_folder)
    roles = ["agent", "agent", "Zed", "doctor", "Zed", "Zed"]
    chats = [
        [{"role": role, "content": text} for role, text in zip(roles, own, strict=False)] for own in random_contexts(30)
    ]
    (tmp_path / "chats.jsonl").write_text("\n".join(map(json.dumps, chats)))
    lines = printed(
        capsys, "generate", model_folder, tmp_path / "chats.jsonl", "--reply_role", "doctor", "--prefix", "It"
    )
    assert lines.splitlines() == responder.reply(chats, reply_role="doctor", prefix="It")
    assert lines.splitlines() != responder.reply(chats, reply_role="agent", prefix="It")


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("prefix", ["No, TEA ", "yes yes yes", "你好", "zebra", "soup soup soup soup soup soup"])
def test_a_reply_begins_with_its_prefix_as_typed(responder, prefix, way):
    assert all(reply.startswith(prefix.strip()) for reply in responder.reply(random_contexts(5), prefix=prefix, **way))


@pytest.mark.parametrize("family", ["bert", "xlm-roberta", "gpt2"])
def test_the_last_word_of_a_prefix_does_not_grow(family, tmp_path):
    replies = Responder(*started(toy_source(tmp_path, family))).reply([["no"]] * 30, prefix="i", temperature=5.0)
    assert not any(re.match("i[a-z0-9]", reply) for reply in replies)


def test_a_rule_against_repeats_lets_gpt2_end_its_reply(tmp_path):
    model, processor = started(toy_source(tmp_path, "gpt2"))
    with torch.no_grad():
        model.decoder.vocabulary_bias[model.config.eos_token_id] += 100
    responder = Responder(model, processor)
    assert responder.reply("no", no_repeat_ngram_size=1, repetition_penalty=1e3) == responder.reply("no")


def test_a_stand_in_role_joins_no_two_speakers_and_a_lone_role_talks_to_its_partner(responder):
    processor = DialogBertProcessor(responder.processor.tokenizer, roles=["agent", "customer", "waiter"])

    def features(*context, **who):
        return processor(*context, **who).speaker_ids[0].tolist()

    assert [turn[:3] for turn in features(chat("bot", "agent", "user"))] == [[3, 0, 10], [2, 9, 10], [1, 0, 12]]
    assert features(TURNS, reply_role="agent") == features(chat("user", "assistant", "user"), reply_role="agent")
    assert features(TURNS, reply_role="first") == features(chat("Zed", "Xavi", "Zed"), reply_role="Zed")
    assert features(TURNS, reply_role="second") == features(TURNS)


def test_a_prefix_is_read_by_the_decoder_and_leaves_the_rest_to_it(responder):
    contexts = random_contexts(20)
    replies = responder.reply(contexts, no_repeat_ngram_size=0)
    for context, reply in zip(contexts, replies, strict=True):
        if (first := reply.split()[0]) in ("tea", "soup", "rice", "yes", "no", "please", "thanks", "it", "is", "good"):
            assert responder.reply(context, prefix=first, no_repeat_ngram_size=0) == reply
    assert len(set(responder.reply(contexts, prefix="tea"))) > 1
    assert lossless_responder(16).reply("tea", prefix="Sí 😀").startswith("Sí 😀")
    with pytest.raises(ValueError, match="the prefix has 7 tokens"):
        responder.reply("tea", prefix="tea " * 7)
