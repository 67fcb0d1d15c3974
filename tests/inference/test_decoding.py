import re
from collections import Counter

import pytest
import torch

from dbert import Responder
from dbert.errors import UserError
from dbert.evaluation.text import TextScorer
from dbert.tokenizer.detokenizing import detokenize
from dbert.tokenizer.tokenizer import Tokenizer
from tests.inference.toys import TOKENIZER, TOKENS, lossless_responder, random_contexts, toy_responder
from tests.model.sources import started, toy_source

CONTEXTS = random_contexts(24)
WAYS = [{}, {"num_beams": 3}, {"top_k": 5}, {"top_p": 0.8, "temperature": 1.5, "seed": 7}]


@pytest.mark.parametrize("form", ["improved", "paper"])
@pytest.mark.parametrize("beams", [1, 3])
def test_cached_batched_decoding_gives_the_tokens_of_one_sample_at_a_time_with_no_cache(form, beams):
    responder = toy_responder(form)
    model, processor = responder.model, responder.processor
    plain = [model.generate(**processor(context), num_beams=beams, use_cache=False)[0].tolist() for context in CONTEXTS]
    batched = model.generate(**processor(CONTEXTS), num_beams=beams).tolist()
    assert [row[: len(tokens)] for row, tokens in zip(batched, plain, strict=True)] == plain
    assert responder.reply(CONTEXTS, num_beams=beams) == processor.batch_decode(plain)
    assert len(set(map(tuple, plain))) > 3


def test_replies_of_a_batch_end_at_various_lengths(responder):
    """Or the tests here would never see a finished reply leave its batch."""
    tokens = responder.model.generate(**responder.processor(CONTEXTS))
    assert len(set((tokens != TOKENIZER.pad_id).sum(1).tolist())) > 2


@pytest.mark.parametrize("way", WAYS)
def test_the_batch_size_changes_no_reply(responder, way):
    one, five, all_at_once = (Responder(responder.model, responder.processor, batch) for batch in (1, 5, 100))
    assert one.reply(CONTEXTS, **way) == five.reply(CONTEXTS, **way) == all_at_once.reply(CONTEXTS, **way)


def test_beams_count_towards_the_batch(responder):
    rows = []
    with responder.model.decoder.tokens.register_forward_hook(lambda _, inputs, __: rows.append(len(inputs[0]))):
        Responder(responder.model, responder.processor, batch=10).reply(CONTEXTS, num_beams=4)
    assert max(rows) == 8


@pytest.mark.parametrize("beams", [1, 3])
@pytest.mark.parametrize(
    "way", [{"no_repeat_ngram_size": 3}, {"no_repeat_ngram_size": 1}, {"repetition_penalty": 2.0}, {"min_tokens": 4}]
)
def test_repeats_and_lengths_are_limited_as_transformers_would(responder, way, beams):
    theirs = {name.replace("min_", "min_new_"): value for name, value in way.items()}
    tokens = responder.model.generate(**responder.processor(CONTEXTS), num_beams=beams, **theirs)
    replies = responder.reply(CONTEXTS, num_beams=beams, **way)
    assert replies == responder.processor.batch_decode(tokens) != responder.reply(CONTEXTS, num_beams=beams)


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("word", ["a", "tea", "好"])
def test_a_model_that_loves_one_word_does_not_loop_on_it(way, word):
    responder = lossless_responder(max_turn_tokens=30, text=f"{word} {word}")
    [token], _ = responder.processor.stored_tokenizer.encode([word])
    with torch.no_grad():
        responder.model.decoder.vocabulary_bias[token] += 40
    text = TextScorer([word] * len(CONTEXTS), is_chinese=word == "好")
    assert text.scores(responder.reply(CONTEXTS, no_repeat_ngram_size=0, **way))["looping"] == 1
    assert text.scores(responder.reply(CONTEXTS, **way))["looping"] == 0


def test_a_seed_decides_sampled_replies(responder):
    first, again, other = (responder.reply(CONTEXTS, top_k=8, seed=seed) for seed in (1, 1, 2))
    assert first == again != other
    assert responder.reply(CONTEXTS, top_k=1) == responder.reply(CONTEXTS, top_p=1e-6) == responder.reply(CONTEXTS)


@pytest.mark.parametrize("way", [{"top_k": 3}, {"top_p": 0.5}, {"temperature": 0.5}])
def test_first_tokens_are_drawn_as_transformers_would_draw_them(responder, way, monkeypatch):
    monkeypatch.setattr(responder.processor, "batch_decode", lambda tokens: map(str, tokens[:, 0].tolist()))
    drawn = Counter(map(int, responder.reply([CONTEXTS[0]] * 2000, **way)))
    options = {"top_k": 0, "do_sample": True, "output_scores": True, "return_dict_in_generate": True} | way
    chances = responder.model.generate(**responder.processor(CONTEXTS[0]), **options).scores[0][0].softmax(-1)
    assert all(chances[token] > 0 for token in drawn)
    # Four standard deviations of a share of 2,000 draws.
    assert [drawn[token] / 2000 for token in range(len(TOKENS))] == pytest.approx(chances.tolist(), abs=0.045)


@pytest.mark.parametrize("way", WAYS)
def test_a_model_that_loves_awkward_tokens_still_writes_text(way):
    responder = toy_responder()
    with torch.no_grad():
        for token in ["[UNK]", "[MASK]", "[PAD]", "[CLS]", "[unused1]", "<S>", "\u2028", "##", "###"]:
            responder.model.decoder.vocabulary_bias[TOKENS.index(token)] += 20
        for token in ["##s", "##好", "你", "天", "[SEP]"]:
            responder.model.decoder.vocabulary_bias[TOKENS.index(token)] += 2
    replies = responder.reply(CONTEXTS, **way)
    assert all(replies)
    assert not re.search(r"[\[#<]|[你好天] [你好天]", "\n".join(replies))


@pytest.mark.parametrize(
    ("tokens", "text"),
    [
        ("[CLS] 你 好 ， 天 气 ##好 吗 [SEP] [PAD]", "你好，天气好吗"),
        ("你 [UNK] 好 tea please", "你好tea please"),
        ("it ' s good tea ##s . thanks ?", "it's good teas. thanks?"),
        ("##s 10 : 30 [MASK] yes", "s 10:30 yes"),
        ("good - tea is 10 . 30", "good-tea is 10.30"),
    ],
)
def test_tokens_are_spelt_as_people_write(tokens, text):
    assert detokenize(map(TOKENS.index, tokens.split()), TOKENIZER) == text


@pytest.mark.parametrize(
    "text",
    [
        "it's $4.50 (with tax).",
        'she said "later" and "no", and left.',
        'a "second-hand" bike.',
        "i don't know (10:30) [5.5%] {or so}.",
        "he said 'don't go' at five o'clock ('late').",
        "“yes” and ‘no’, it’s «fine»",
        'she said "it was cut',
    ],
)
def test_berts_replies_have_no_space_inside_brackets_or_quotes(text):
    tokenizer = Tokenizer.of_whole_words([text])
    assert detokenize(tokenizer.encode([text])[0].tolist(), tokenizer) == text


def test_the_processor_spells_a_trained_tokenizers_text_as_it_was():
    texts = ["Bob@example.com ( 5.5% )", 'a  " b\n你 好 ##s [SEP] e\u0301😀']
    processor = lossless_responder(max_turn_tokens=64).processor
    assert processor.batch_decode(processor.labels(texts)) == texts


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("family", [None, "gpt2"])
def test_a_model_that_loves_bytes_writes_whole_characters(way, family, tmp_path, monkeypatch):
    responder = Responder(*started(toy_source(tmp_path, family))) if family else lossless_responder()
    tokenizer = responder.processor.stored_tokenizer
    parts = [token for token in range(tokenizer.vocab_size) if not tokenizer.token_bytes(token).isascii()]
    with torch.no_grad():
        responder.model.decoder.vocabulary_bias[parts] += 20
    rows = []
    monkeypatch.setattr(responder.processor, "batch_decode", lambda tokens: rows.extend(tokens.tolist()) or [])
    responder.reply(CONTEXTS, **way)
    texts = [b"".join(map(tokenizer.token_bytes, row)).decode() for row in rows]  # raises on a broken one
    assert sum(not text.isascii() for text in texts) > len(CONTEXTS) / 2


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("limit", [3, 8])
def test_a_model_that_loves_blanks_and_controls_writes_a_line_of_text(way, limit):
    responder = lossless_responder(limit)
    ids = responder.processor.stored_tokenizer.vocabulary
    with torch.no_grad():
        responder.model.decoder.vocabulary_bias[[ids[token] for token in (" ", "\n", "\x1b", "[SEP]", "[UNK]")]] += 20
        responder.model.decoder.vocabulary_bias[ids["a"]] += 18
    assert all(reply and reply.isprintable() for reply in responder.reply(CONTEXTS, **way))


@pytest.mark.parametrize(
    ("way", "cause"),
    [
        ({"num_beams": 2, "top_p": 0.9}, "choose one way"),
        ({"num_beams": 0}, "num_beams"),
        ({"top_p": 90}, "such as 0.9"),
        ({"top_k": 0}, "top_k"),
        ({"temperature": 0}, "temperature"),
        ({"seed": -1}, "seed"),
        ({"no_repeat_ngram_size": -1}, "no_repeat_ngram_size"),
        ({"repetition_penalty": 0}, "repetition_penalty"),
        ({"min_tokens": 0}, "min_tokens"),
    ],
)
def test_a_senseless_way_of_decoding_is_refused(responder, way, cause):
    with pytest.raises(UserError, match=cause):
        responder.reply(["tea"], **way)
