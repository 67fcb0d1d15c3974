import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbert.tokenizer.loops import without_loops
from tests.corpus.layouts import corpus_of, turns_in

NUMBER = re.compile(r"\d+(?:[.,:]\d+)*")


@pytest.mark.parametrize(
    ("text", "shorter"),
    [
        ("I'm sorry. I'm sorry. I'm sorry.", "I'm sorry."),
        ("i'm afraid i'm afraid i'm afraid i'm afraid you're late", "i'm afraid you're late"),
        ("We shut at noon on Sundays. We shut at noon on Sundays.", "We shut at noon on Sundays."),
        ("It is 1000000 pounds, 1000000 pounds, 1000000 pounds, sir.", "It is 1000000 pounds, sir."),
        ("at 10. It is 20. It is 20. It is 20. It is 25", "at 10. It is 20. It is 25"),
        ("哈" * 12 + "太好了", "哈哈太好了"),
        ("好的，好的，好的，好的，好的，明天见", "好的，明天见"),
        ("电话是13800000000，" * 3, "电话是13800000000"),
        ("我很想去，我很想去，我很想去，我很", "我很想去"),
        ("Well. It is a fine day. It is a fine day. It is a f", "Well. It is a fine day."),
        ("tea and cake and cake and cake and cake and ca", "tea and cake and ca"),
        ("Ring 01223356354. " * 3 + "Ring 0122", "Ring 01223356354."),
        ("电话是13800000000，" * 2 + "电话是1380", "电话是13800000000"),
        ("ping 10.10.10.10 " * 3 + "ping 10.10.", "ping 10.10.10.10 ping "),
        ("😂" * 9 + "😭", "😂😂😭"),
        ("ha" * 20, "hahaha"),
        ("Yes" + "!" * 30, "Yes!!!!!!"),
        (("嗯" * 9 + "好吧") * 4, "嗯嗯好吧"),
    ],
)
def test_a_loop_is_said_once(text, shorter):
    assert without_loops(text) == shorter


@pytest.mark.parametrize(
    "text",
    [
        "",
        "no no no",
        "Bye now. Bye now.",
        "哈哈哈哈哈哈哈",
        "王鑫和李鑫",
        "1" + "0" * 40,
        "1" + ",000" * 12,
        "10." * 15 + "10",
        "0 " * 20 + "1",
        "07:44, 01:44, " * 4,
        "０" * 12,
        "一三八" + "零" * 12,
        "壹佰零" + "捌" * 9 + "元",
        "0x" + "f" * 32,
        "ffff:" * 7 + "ffff",
        "2 x " * 7 + "2 = 256",
        "nine " + "one " * 9,
        "Eight, " + "zero, " * 8,
    ],
)
def test_numbers_and_the_repeats_that_people_write_are_no_loops(text):
    assert without_loops(text) == text


@settings(derandomize=True, deadline=None, max_examples=300, database=None)
@given(st.lists(st.tuples(st.text("01., a好😂", min_size=1, max_size=8), st.integers(1, 12)), max_size=4))
def test_no_number_or_character_is_changed_or_wholly_lost(runs):
    text = "".join(piece * times for piece, times in runs)
    shorter = without_loops(text)
    numbers = NUMBER.findall(text)
    assert set(numbers[:-1]) <= set(NUMBER.findall(shorter)) <= set(numbers)  # the last may be the start of another
    assert set(text) - set(", ") <= set(shorter) <= set(text)
    assert without_loops(shorter) == shorter


@pytest.mark.parametrize(
    ("name", "most"),
    [("weibo/train_1w.txt.gz", 0.005), ("dailydialog/dialogues_test.txt", 0.005), ("multiwoz/val.json.zip", 0)],
)
def test_hardly_any_real_reply_is_changed(corpora, name, most):
    replies = [reply for turns in turns_in(corpus_of(corpora / name)) for reply in turns[1:]]
    assert sum(without_loops(reply) != reply for reply in replies) <= most * len(replies)
