import itertools
import json
import re
import shutil

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from transformers import AutoTokenizer

from dbert.data.split import Split
from dbert.storage import Location
from dbert.tokenizer.pretrained import read_tokenizer, with_added_rules
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.tokenizer.vocabulary import train_tokenizer
from tests.corpus.layouts import corpus_of, turns_in
from tests.harness import ROOT, dbert, prepared

PIECES = [*"你好万aAé31 ,.!。～…“”—_😀\t\n\x0b\x1c\u3000\u0301\u200d㐀", "ok", "[SEP]", "##s", " "]
PIECES += ["👍", "❤️", "'", "▁", "<0xE4>", "\0", "龘", "\ufffd"]
TEXTS = [
    "かぎはかばんのなかです",
    "วันนี้เรือออกไหม",
    "क्या तुम कल आओगे?",
    "Sí, mañana habrá más.",
    "Bạn muốn ăn gì?",
    "Твой чай ещё горячий?",
    "Write to Bob@example.com (5.5%)",
    "  a [SEP] [UNK] <0xE4>   b\r\n\tc ",
    "thanks😀 👩‍👩‍👧",
]
RELEASED = ROOT / "tests/released/e95b082"


@pytest.fixture(scope="module")
def chinese(corpora):
    return read_tokenizer("bert-base-chinese")


@pytest.fixture(scope="module")
def weibo(corpora):
    return [text for turns in turns_in(corpus_of(corpora / "weibo/train_1w.txt.gz"))[:3000] for text in turns]


@pytest.fixture(scope="module", params=[TEXTS, [*TEXTS, "你好 你好", "你 好 万"]], ids=["prefix space", "Chinese"])
def trained(request):
    return train_tokenizer(request.param, 500)


def ids_of(tokenizer, texts):
    ids, counts = tokenizer.encode(texts)
    return [own.tolist() for own in np.split(ids, np.cumsum(counts)[:-1])]


def tokens(tokenizer, text):
    names = {number: token for token, number in json.loads(tokenizer.definition)["model"]["vocab"].items()}
    return [names[number] for number in ids_of(tokenizer, [text])[0]]


def whole_text_encoder(tokenizer):
    backend = tokenizers.Tokenizer.from_buffer(tokenizer.definition)
    backend.encode_special_tokens = True
    return lambda texts: [encoding.ids for encoding in backend.encode_batch(texts, add_special_tokens=False)]


def test_capitals_quotes_and_ellipses_become_tokens_that_chinese_bert_has(chinese):
    assert tokens(chinese, "“OK”…‘É’—好") == ['"', "ok", '"', ".", ".", ".", "'", "e", "'", "-", "好"]


def test_no_id_changes(chinese, weibo):
    stock = AutoTokenizer.from_pretrained("bert-base-chinese")
    assert json.loads(chinese.definition)["model"]["vocab"] == stock.get_vocab()
    words = [token for token in stock.get_vocab() if not re.fullmatch(r"[\[<].+[\]>]", token)]
    texts = [*weibo, *words]
    for text, ours, theirs in zip(texts, ids_of(chinese, texts), stock(texts)["input_ids"], strict=True):
        assert ours == theirs[1:-1] or stock.unk_token_id in theirs, text


def test_english_keeps_its_own_marks_and_its_spaces(corpora):
    assert tokens(read_tokenizer("bert-base-uncased"), "“ 1 2 … ”") == ["“", "1", "2", "…", "”"]


def test_spaces_between_characters_change_no_token(chinese, corpora):
    spaced = [text for turns in turns_in(corpus_of(corpora / "lccc/toy_valid.txt")) for text in turns]
    spaced += ["花 了 3 1 万 ， o k ～ ～", "2 3 3 3"]
    assert ids_of(chinese, spaced) == ids_of(chinese, [text.replace(" ", "") for text in spaced])
    assert tokens(chinese, "比分 3 1") == ["比", "分", "3", "1"]


def check_word_cache(tokenizer):
    encode_whole = whole_text_encoder(tokenizer)

    @settings(derandomize=True, deadline=None, max_examples=300, database=None)
    @given(st.lists(st.lists(st.sampled_from(PIECES), max_size=8), min_size=1, max_size=3), st.sampled_from(["", " "]))
    def check(turns, between):
        texts = [between.join(pieces) for pieces in turns]
        assert ids_of(tokenizer, texts) == encode_whole(texts)

    check()


def test_looking_words_up_gives_what_bert_makes_of_the_whole_text(chinese):
    check_word_cache(chinese)


def test_looking_words_up_gives_what_a_trained_tokenizer_makes_of_the_whole_text(trained):
    check_word_cache(trained)


def test_any_text_decodes_to_itself_here_and_in_transformers(trained, tmp_path):
    trained.for_transformers().save_pretrained(tmp_path)
    saved = AutoTokenizer.from_pretrained(tmp_path)

    def check(text):
        [ids] = ids_of(trained, [text])
        assert saved(text)["input_ids"] == [trained.cls_id, *ids, trained.sep_id]
        assert trained.decode(ids) == saved.decode(ids, skip_special_tokens=True) == text

    for text in TEXTS:
        check(text)
    any_text = st.text() | st.lists(st.sampled_from(PIECES)).map("".join)
    settings(derandomize=True, deadline=None, max_examples=200, database=None)(given(any_text)(check))()


def test_a_turn_that_is_cut_inside_a_character_loses_that_one_alone(trained):
    assert trained.decode(ids_of(trained, ["a 🌙🎉"])[0][:-1]) == "a 🌙"


def test_a_word_has_the_same_tokens_at_the_start_of_a_turn():
    assert tokens(train_tokenizer(["soup please", "one soup"], 300), "soup soup") == [" soup", " soup"]


@pytest.mark.parametrize(("size", "stored"), [(16, 264), (247, 495), (248, 248), (300, 300)])
def test_a_small_vocabulary_loses_nothing_either(size, stored):
    trained = train_tokenizer([*TEXTS, *map(str, range(200))], size)
    assert trained.vocab_size == stored
    assert list(map(trained.decode, ids_of(trained, TEXTS))) == TEXTS


def test_a_split_that_is_added_to_a_released_data_set_has_its_vocabulary(tmp_path):
    data = Location(str(shutil.copytree(RELEASED / "data", tmp_path / "data")))
    train = Split.open(data, "train")
    prepared([["Hello", "Zoë"]], data, None, split="test", train_tokenizer=train.manifest.tokenizer_training.size)
    assert Split.open(data, "test").tokenizer.definition == train.tokenizer.definition


@pytest.mark.parametrize("lowercase", [True, False])
@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("thanks😀 ada", "thanks [UNK] ada"),
        ("😀🎉thanks", "[UNK] thanks"),
        ("thanks❤️ada\U0001faeb", "thanks [UNK] ada [UNK]"),
        ("thanks👍", "thanks ##👍"),
        ("ada+ada™", "ada + ada [UNK]"),
    ],
)
def test_a_bert_keeps_the_word_beside_a_symbol_that_it_lacks(text, expected, lowercase):
    known = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "thanks", "ada", "+", "##+", "##^", "👍", "##👍"]
    bert = tokenizers.BertWordPieceTokenizer({token: index for index, token in enumerate(known)}, lowercase=lowercase)
    assert tokens(with_added_rules(Tokenizer(bert.to_str().encode())), text) == expected.split()


def test_data_from_before_the_symbol_rule_takes_a_split_with_the_same_bert(tokenizer, tokenizer_folder, tmp_path):
    prepared([["i am ada", "hello ada"]], data := Location(str(tmp_path / "data")), tokenizer)
    (tmp_path / "test.jsonl").write_text('["i am ben", "hello ben"]')
    dbert("prepare", tmp_path / "test.jsonl", "--split", "test", "--tokenizer", tokenizer_folder, "--out", data)
    assert Split.open(data, "test").tokenizer.definition == tokenizer.definition
    assert with_added_rules(tokenizer).definition != tokenizer.definition
    assert with_added_rules(tokenizer).without_symbol_rule().definition == tokenizer.definition


def test_a_tokenizer_with_phrases_of_its_own_is_given_whole_texts(tokenizer):
    backend = tokenizers.Tokenizer.from_buffer(tokenizer.definition)
    backend.add_tokens(["hello ada"])
    assert ids_of(Tokenizer(backend.to_str().encode()), ["hello ada"]) == [[tokenizer.vocab_size]]


def test_the_rules_travel_with_a_saved_tokenizer(chinese, tmp_path):
    chinese.for_transformers().save_pretrained(tmp_path)
    texts = ["“OK”…", "花 了 3 1 万", "[SEP]"]
    assert AutoTokenizer.from_pretrained(tmp_path)(texts, add_special_tokens=False)["input_ids"] == ids_of(
        chinese, texts
    )
    assert read_tokenizer(str(tmp_path)).encodes_like(chinese)


@pytest.mark.parametrize("size", [500, 4000])
def test_a_trained_vocabulary_has_the_size_asked_for_even_where_the_alphabet_is_larger(weibo, size, tmp_path):
    trained = train_tokenizer([*weibo, *(f"code{number} is here" for number in range(2000))], size)
    assert 0.95 * size <= trained.vocab_size <= size
    assert tokens(trained, "你好是") == ["你", "好", "是"]
    trained.for_transformers().save_pretrained(tmp_path)
    assert read_tokenizer(str(tmp_path)).encodes_like(trained)


def test_the_same_texts_always_give_the_same_vocabulary():
    """Every pair of letters is as common as any other here, so each merge is a tie."""
    texts = ["".join(letters) for letters in itertools.permutations("abcdefg", 3)]
    assert len({train_tokenizer(texts, 280).definition for _ in range(4)}) == 1
