"""What `prepare` drops when asked, and what it must leave."""

import json
import random
import re
from collections import Counter
from itertools import permutations

import pytest

from dbert.corpus.dialogue import Dialogue
from dbert.data.split import Split
from dbert.data.texts import text_samples
from dbert.flags import settings_from
from dbert.prepare.cleaning.filters import Filters
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import CleaningSettings, PrepareSettings
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.corpus.layouts import corpus_of, jsonl, saved, turns_in
from tests.harness import dbert, prepared, printed, refusal

WORDS = [one + other for one in ("ada", "ben", "tea", "red", "go", "sun") for other in "bcdfghklmnprstvz"]
IDEOGRAPHS = list(map(chr, range(0x4E00, 0x4F00)))
GREETING = "thank you for calling the help desk of the city library , how may we help you on this fine day ?"


def chatter(count, seed=0, turns=4, words=10, vocabulary=WORDS, space=" "):
    """Dialogues that share no n-gram."""
    rng = random.Random(seed)
    return [[space.join(rng.choices(vocabulary, k=words)) for _ in range(turns)] for _ in range(count)]


@pytest.fixture
def cleaned(tmp_path, tokenizer):
    """-> the split, which keeps its text, and what was dropped. In several buckets, unless there are few dialogues."""

    def run(dialogues, excluded=None, **settings):
        if excluded:
            (tmp_path / "excluded.jsonl").write_text(jsonl(excluded))
            settings["exclude"] = [f"{tmp_path}/excluded.jsonl"]
        settings |= {"split": "test", "overwrite": True, "workers": 1, "task_megabytes": 0.01}
        source = [each if isinstance(each, Dialogue) else Dialogue.from_texts(each) for each in dialogues]
        report = prepare(
            source, out := Location(f"{tmp_path}/data"), tokenizer, settings_from(settings, PrepareSettings)
        )
        return Split.open(out, "test"), +report.dropped

    return run


@pytest.mark.parametrize(("language", "ngram_length"), [({}, 13), ({"vocabulary": IDEOGRAPHS, "space": ""}, 20)])
def test_exclude_drops_copies_and_long_ngrams_however_they_are_typed(cleaned, language, ngram_length):
    space = language.get("space", " ")
    test, others = [*chatter(5, 1, **language), ["Is it far?", "No, it isn't."]], chatter(100, 2, **language)

    def quoting(number, length):
        words = re.findall("[a-z]+|[^ ]", " ".join(test[number]))
        return [*others.pop(), space.join(["-", *words[5 : 5 + length]])]

    overlapping = [
        test[0],
        [
            " ".join(turn.upper().replace(" ", "  ,")) if not space else turn.upper().replace(" ", " ,")
            for turn in test[1]
        ],
        [turn[: len(turn) // 2] if place == 1 else turn for place, turn in enumerate(test[2])],
        quoting(3, ngram_length),
        ["is it far ？", "no , it isn ' t"],
    ]
    innocent = [quoting(4, ngram_length - 1), ["Is it far?", "Yes."]]
    split, dropped = cleaned(overlapping + innocent + others, test)
    assert sorted(split.dialogues()) == sorted(innocent + others)
    assert dropped == {"dialogues that overlap with --exclude": 5}


def test_boilerplate_is_no_overlap_but_a_test_dialogue_is_one_however_often_it_comes(cleaned):
    test = [[GREETING, *turns] for turns in chatter(3, 1)]
    innocent = [[GREETING, *turns] for turns in chatter(30, 2)]
    variants = [[*test[0], word] for word in WORDS[:30]]
    copies_of_a_quote = [[*test[1][1:3], *chatter(1, 3)[0]]] * 30
    paths_of_a_quote = [Dialogue.from_texts([*test[2][1:3], *turns], group="tree") for turns in chatter(30, 4)]
    split, _ = cleaned(innocent + variants + copies_of_a_quote + paths_of_a_quote, test)
    assert sorted(split.dialogues()) == sorted(innocent)


def test_short_chats_that_share_only_a_long_greeting_stay(cleaned):
    test, *innocent = [[GREETING, GREETING.title(), *turns] for turns in chatter(31, turns=2, words=4)]
    assert sorted(cleaned(innocent, [test])[0].dialogues()) == sorted(innocent)


def test_a_test_dialogue_is_found_within_another(cleaned):
    [long], [chinese] = chatter(1, 1), chatter(1, 1, turns=1, words=40, vocabulary=IDEOGRAPHS, space="")
    short, thanks = ["今天吃什么", "我想吃火锅"], ["Thanks.", "Not at all."]
    going_on = [[*long, *more] for more in chatter(11, 2, turns=8)]
    quoting = [["在吗", *short, "好"], [f"A: {short[0]}", f"B： {short[1]}"], [*chatter(1, 3)[0], chinese[0][5:30]]]
    innocent = [[*turns, *thanks] for turns in chatter(2, 4)]
    split, _ = cleaned(going_on + quoting + innocent, [long, short, thanks, [*chinese, "好"]])
    assert sorted(split.dialogues()) == sorted(innocent)


def test_a_whole_test_dialogue_is_found_wherever_it_lies_and_however_many_hold_it(cleaned):
    [long], [middling] = chatter(1, 1, turns=3, words=14), chatter(1, 5, turns=2, words=12)
    ways = [
        lambda turns: [f"so {' '.join(turns)} indeed"],
        lambda turns: re.findall(r"\S+(?: \S+){0,2}", " ".join(turns)),
        lambda turns: [" ".join(f"#Person{place % 2 + 1}#: {turn}" for place, turn in enumerate(turns))],
    ]
    others = iter(chatter(66, 2, turns=1))
    holders = [[*next(others), *way(turns)] for turns in (long, middling) for way in ways for _ in range(11)]
    closings = [
        ["Is there anything else I can help you with?", "No, thank you."],
        ["请问还有什么可以帮您？", "没有了，谢谢"],
    ]
    innocent = [[GREETING, *turns, *closing] for turns in chatter(11, 3) for closing in closings]
    split, _ = cleaned(holders + innocent, [long, middling, *closings, [GREETING, *chatter(1, 4)[0]]])
    assert sorted(split.dialogues()) == sorted(innocent)


@pytest.mark.parametrize("changed", [0, 21, 41])
def test_nine_tenths_of_a_long_test_dialogue_are_a_copy_however_many_hold_them(cleaned, changed):
    [words], [[other]] = chatter(1, 1, turns=42, words=1), chatter(1, 2, turns=1, words=42)
    edited = " ".join([*words[:changed], "changed", *words[changed + 1 :]])
    holders = [[*turns, edited] for turns in chatter(11, 3)]
    innocent = [[*turns, other[: len(other) * 4 // 5]] for turns in chatter(11, 4)]
    split, _ = cleaned(holders + innocent, [[other, "Bye."], [*words, *chatter(1, 5)[0]], [*words, "Bye."]])
    assert sorted(split.dialogues()) == sorted(innocent)


def test_markers_and_speakers_labels_do_not_hide_a_short_test_dialogue(cleaned):
    english, chinese = ["Where did you park the car?", "The rule is: I forget."], ["你把车停哪儿了？", "我不记得了。"]
    copies = [["well", marker.join(english)] for marker in (" __eou__ ", " [SEP] ", "</s>", "<|im_end|>")]
    copies += [[f"{label}: {turn}" for turn in english] for label in ("Speaker A", "SPEAKER_00", "User12", "Dr. Zoë")]
    copies += [[f"{label}：{turn}" for turn in chinese] for label in ("张三", "医生")]
    plain = ["Who left the gate open?", "The postman did."]
    copies += [["well", " ".join(f"{label}: {turn}" for turn in plain)] for label in ("Speaker A", "SPEAKER_00", "U12")]
    copies += [["在吗", f"张三：{chinese[0]}李四：{chinese[1]}"]]
    innocent = [["a character reference", "&#" + "1" * 5000]]
    assert list(cleaned(copies + innocent, [english, chinese, plain])[0].dialogues()) == innocent


def test_a_copy_is_found_however_either_side_was_tokenised(cleaned):
    pairs = [
        ("I don't know why|We cannot stay here today", "I do n't know why|We can not stay here today"),
        ("Isn't the café open yet?|It's shut (as ever)", "isn ' t the cafe open yet ?|it ' s shut -LRB- as ever -RRB-"),
        ("They're gonna wait outside|That's unwise", "They &apos;re gon na wait out ##side|That &apos;s un@@ wise"),
        (
            "Is it $1.50 for 1,000 nails?|No, .5% more at 9:30",
            "is it $ 1 . 50 for 1 , 000 nails ?|no , . 5 % more at 9 : 30",
        ),
        ("这件衣服150元吗|不，是99.5元", "这 件 衣 服 1 5 0 元 吗|不 ， 是 ９ ９ ． ５ 元"),
        ("明天去爬山吗|太冷了不去", "问：明天 去 爬山 吗|答：太 冷 了 不 去"),
        ("Is the 10:30 train on time?|No, it is late", "is the 10 30 train on time|no it is late"),
        ("How much is the room?|It is $1,200 a month", "how much is the room|it is 1200 a month"),
        ("Do you have covid-19?|No, I tested negative", "do you have covid 19|no i tested negative"),
        ("Which one is it, gate 5?|7, near the cafe", "Which one is it, gate 5|7, near the cafe"),
        ("会议几点开始？|10:30，3楼会议室。", "会议 几点 开始|10:30 3 楼 会议室"),
        ("Note: the gate is locked|Who has a key?", "Note the gate is locked|Who has a key"),
    ]
    innocent = chatter(3)
    for test, copies in permutations(zip(*pairs, strict=True)):
        whole = [text.split("|") for text in copies]
        within = [["well", f"she said {' '.join(turns)} and left"] for turns in whole]
        split, _ = cleaned(whole + within + innocent, [text.split("|") for text in test])
        assert sorted(split.dialogues()) == sorted(innocent)


def test_a_long_quotation_is_found_however_it_was_tokenised(cleaned):
    quote = "I don't think that we can't afford the blue one, but she won't hear of it"
    copy = ["well", quote.replace("n't", " n't")]
    assert cleaned([copy, *chatter(1)], [[*chatter(1, 1)[0], quote]])[1].total() == 1


def test_numbers_that_differ_in_a_sign_or_a_separator_are_no_near_duplicates(cleaned):
    numbers = (
        "$1.50|$150|£150|150|150%|1,50|-5|5|+5|<5|.7|7|-$5|$5|1-10|11-0|1 10|11 0|110|1:10|1/10|1~10|10²|102|1½|11/2|"
        "１．２５元|１２５元|－７度|７度|３：１５|３１５|８０％|８０|At 4:30|At 6:30|"
        "x <= 5|x >= 5|x != 5|x = 5|x ≠ 5|3 < x|3 > x|-(6)|(6)|甲 <= 5|甲 != 5|甲 = 5"
    )
    dialogues = [["How much?", number] for number in numbers.split("|")]
    assert cleaned(dialogues, similarity=0.8, max_same_reply=1)[1] == {}
    assert cleaned([["When?", "At 4:30"]], [["When?", "At 6:30"]])[1] == {}
    respaced = [["how much", reply] for reply in ("$ 1 . 50", "− 5", "1 – 10", "1.25 元", "150 %!", "1 1/2", "x! =5")]
    assert cleaned(dialogues + respaced, similarity=0.8)[1] == {"near-duplicates": len(respaced)}


def test_exclude_adds_up_when_repeated_and_no_filter_touches_the_inputs_test_split(tmp_path, tokenizer_folder, capsys):
    train, test = chatter(20), [[*turns, "http://a.example", "me too"] for turns in chatter(4, 1)]
    (source := tmp_path / "all.json").write_text(json.dumps({"train": train, "test": test}))
    flags = ["--drop_urls", "--max_same_reply", 1, "--tokenizer", tokenizer_folder, "--out", tmp_path / "data"]
    for number in range(2):
        flags += ["--exclude", saved(tmp_path, jsonl([train[number]]), f"{number}.jsonl")]
    report = printed(capsys, "prepare", source, *flags)
    assert "Dropped: 2 dialogues that overlap with --exclude\n" in report
    assert "test: 4 dialogues, 24 turns, 20 samples" in report


def test_dailydialog_loses_its_test_dialogues_and_keeps_95_percent(corpora, tmp_path, tokenizer):
    train, test = (
        turns_in(corpus_of(next(corpora.glob(f"dailydialog/dialogues_{name}.*")))) for name in ("train", "test")
    )
    settings = {"split": "test", "workers": 1, "exclude": [f"{corpora}/dailydialog/dialogues_test.txt"]}
    prepare(
        map(Dialogue.from_texts, train), Location(str(tmp_path)), tokenizer, settings_from(settings, PrepareSettings)
    )
    kept = list(Split.open(Location(str(tmp_path)), "test").dialogues())

    def ngrams(turns):
        words = re.findall("[a-z0-9]+", " ".join(turns).lower())
        return {tuple(words[start : start + 15]) for start in range(max(1, len(words) - 14))}

    in_test = set().union(*map(ngrams, test))
    assert sum(not in_test.isdisjoint(ngrams(turns)) for turns in train) > 200
    assert all(in_test.isdisjoint(ngrams(turns)) for turns in kept)
    assert len(kept) >= 0.95 * len(train)


def test_exclude_takes_data_sets_and_spares_the_splits_that_are_the_test_data(tmp_path, capsys):
    train, test = chatter(20), chatter(3, 1)
    (source := tmp_path / "all.json").write_text(json.dumps({"train": train + test[:2], "test": test}))
    (tmp_path / "test.jsonl").write_text(jsonl(test))
    prepared(test, Location(f"{tmp_path}/words"), Tokenizer.of_whole_words(WORDS))

    def counts(out, *excluded):
        dbert("prepare", source, "--tokenizer", tmp_path / "words", "--out", tmp_path / out, "--exclude", *excluded)
        return [
            split["dialogues"]
            for split in json.loads(printed(capsys, "inspect", tmp_path / out, "--json"))["splits"].values()
        ]

    assert counts("a", tmp_path / "test.jsonl") == [20, 3]
    assert counts("a", tmp_path / "a") == counts("b", tmp_path / "a/test") == [20, 3]
    assert counts("c", tmp_path / "a/train") == [2, 3]
    command = ["prepare", source, "--out", tmp_path / "d", "--exclude"]
    assert "no dialogue is left for train, after dropping 22 dialogues that overlap" in refusal(
        capsys, *command, tmp_path / "a"
    )
    assert f"in --exclude: {tmp_path}/tset.jsonl does not exist" in refusal(capsys, *command, tmp_path / "tset.jsonl")


def test_test_data_is_read_with_the_inputs_flags_or_without(tmp_path, tokenizer_folder, capsys):
    train = chatter(20, turns=2)
    for name, dialogues in (("train", train), ("alike", train[:2])):
        (tmp_path / f"{name}.csv").write_text(
            "".join(",".join(row) + "\n" for row in [["zig", "zag"], *dialogues]), "utf-16"
        )
    (tmp_path / "unlike.jsonl").write_text(jsonl(train[2:5]))
    flags = [
        "--context_column",
        "zig",
        "--reply_column",
        "zag",
        "--encoding",
        "utf-16",
        "--tokenizer",
        tokenizer_folder,
    ]
    excluded = ["--exclude", tmp_path / "alike.csv", tmp_path / "unlike.jsonl"]
    report = printed(capsys, "prepare", tmp_path / "train.csv", *flags, *excluded, "--out", tmp_path / "data")
    assert "Dropped: 5 dialogues that overlap with --exclude" in report


def test_near_duplicates_go_and_other_answers_to_one_post_stay(cleaned):
    originals, [[post]] = chatter(50, words=40), chatter(1, 1, turns=1, words=200)
    edited = [[*turns[:-1], turns[-1].upper() + " indeed"] for turns in originals]
    answers = [[post, *turns] for turns in chatter(20, 2, turns=1, words=20)]
    short = [["Coming?", "Yes."], ["Ready?", "Yes."], ["coming", "YES!"]]
    split, dropped = cleaned(originals + edited + answers + short + short[:1], similarity=0.8)
    assert Counter(turns[0].lower().strip("?") for turns in split.dialogues()) == Counter(
        [*(turns[0] for turns in originals + answers), "coming", "ready"]
    )
    assert dropped == {"repeated dialogues": 1, "near-duplicates": 51}


def test_a_bland_reply_is_trained_up_to_the_cap_and_stays_as_context(cleaned):
    longer = [
        [first, ("Me too.", "me too", "ME TOO!")[n % 3], last] for n, (first, last) in enumerate(chatter(90, turns=2))
    ]
    pairs = [[first, "哈哈"] for [first] in chatter(20, 1, turns=1)]
    split, dropped = cleaned(longer + pairs + longer[:1] * 9, max_same_reply=5, dedupe=True)
    samples = list(text_samples(split, split.packs()))
    replies = Counter(sample.reply.lower().strip(".!") for sample in samples)
    assert (replies["me too"], replies["哈哈"]) == (5, 5)
    assert sorted([*context, reply] for context, reply, _ in samples if len(context) == 2) == sorted(longer)
    assert dropped == {
        "repeated dialogues": 9,
        "replies over --max_same_reply": 100,
        "dialogues with no other reply": 15,
    }


@pytest.mark.parametrize(
    ("turn", "fault"),
    [
        *(
            (turn, "URL")
            for turn in ("see HTTPS://a.example", "看http://t.example/x", "www . example . org", "a.com/b")
        ),
        *(
            (turn, "repetition")
            for turn in ("no no, no NO no", "哈哈哈哈哈", "hahahahaha", "好的好的好的好的好的", "😂" * 5)
        ),
        *((turn, "block") for turn in ("DARN!", "well  hang it", "真是笨蛋啊", "笨 蛋", "what an a$$", "ｄａｒｎ")),
        *(
            (turn, None)
            for turn in ("no no no no", "10000000 yuan", "wait......", "awww. So cute. Yes", "darning socks")
        ),
        *((turn, "URL") for turn in ("ｈｔｔｐ：／／ｔ．ｃｎ", "t . cn / abc", "bit.ly/abc", "at example.com.")),
        ("".join(IDEOGRAPHS[:26]) * 5, "repetition"),
        *((turn, None) for turn in ("OK . Come in", "hang on, it is", "a cat", "笨拙的蛋")),
        *(
            (turn, None)
            for turn in ("$1.250", "1 , 250 yuan", "250.5", "10.10.10.10.10.10", "$$$$$$", "-1 -1 -1 -1 -1 -1")
        ),
        *((turn, "block") for turn in ("you 250.", "真是２５０啊")),
    ],
)
def test_each_filter_catches_its_own_and_no_more(tmp_path, turn, fault):
    (tmp_path / "list.txt").write_bytes('\ufeffDarn\r\n\r\n "hang it",\r\n笨蛋\r\na$$\r\n250'.encode())
    filters = Filters.from_settings(
        CleaningSettings(drop_urls=True, max_repetition=4, block_list=f"{tmp_path}/list.txt"), "train"
    )
    found = filters.reason_to_drop(["hello", turn])
    assert fault in found if fault else found is None


def test_filters_are_counted_and_off_by_default(cleaned, tmp_path):
    (tmp_path / "list.txt").write_text("darn")
    good, bad = chatter(5), [["hi", "darn"], ["darn", "hi"], ["hi", "http://a.example"], ["hi", "ha " * 9]]
    assert cleaned(good + bad)[1] == {}
    split, dropped = cleaned(good + bad, drop_urls=True, max_repetition=4, block_list=f"{tmp_path}/list.txt")
    assert sorted(split.dialogues()) == sorted(good)
    assert sorted(dropped.values()) == [1, 1, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\n \n", "is empty"),
        ("笨蛋".encode("gb18030"), "not UTF-8"),
        (b"ok\ndarn, heck", "line 2"),
        (None, "not exist"),
    ],
)
def test_a_block_list_that_would_block_the_wrong_things_is_refused(tmp_path, capsys, content, cause):
    if content:
        (tmp_path / "list.txt").write_bytes(content)
    assert cause in refusal(
        capsys, "prepare", "any.txt", "--block_list", tmp_path / "list.txt", "--out", tmp_path / "data"
    )
