"""Windows are merged back, so that each reply is trained once and no context is invented."""

import random
from collections import Counter
from contextlib import closing

import pytest

from dbert.corpus.dialogue import Dialogue
from dbert.corpus.findings import Findings
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.corpus.windows import Windows, are_windows
from tests.corpus.test_trees import samples_in


def merged(*files):
    with closing(Windows(Findings())) as windows:
        for dialogues in files:
            windows.add(dialogues)
        return list(windows.dialogues())


def spelt(words, **fields):
    return [Dialogue(list(word), **fields) for word in words.split()]


def windows_of(turns, width, stride=1, first_end=2):
    return [turns[max(0, end - width) : end] for end in [*range(first_end, len(turns), stride), len(turns)]]


def dialogue(name, length):
    return [f"{name}.{turn}" for turn in range(length)]


def test_any_windows_train_each_reply_once_after_all_its_context():
    for seed in range(150):
        rng, rows, truth = random.Random(seed), [], []
        has_ids, is_shuffled, trains_last = rng.random() < 0.5, rng.random() < 0.5, rng.random() < 0.3
        least_overlap = 2 if is_shuffled and not has_ids else 1
        for name in range(rng.randint(1, 5)):
            turns, width = dialogue(name, rng.randint(3, 15)), rng.choice([least_overlap + 1, 4, 6, 99])
            stride = 1 if trains_last else rng.randint(1, min(width - least_overlap, 5))
            truth.append(turns)
            for window in windows_of(turns, width, stride, 2 if trains_last else rng.choice([2, width])):
                replies = [window]
                if len(window) > 2 and rng.random() < 0.2:
                    replies.append([*window[:-1], f"{window[-1]} or not"])
                    truth.append([*turns[: turns.index(window[-1])], replies[-1][-1]])
                context_only = tuple(range(1, len(window) - 1)) * trains_last
                rows += [Dialogue(own, context_only, family=str(name) if has_ids else None) for own in replies[::-1]]
        if is_shuffled:
            rng.shuffle(rows)
        paths = merged(rows)
        assert samples_in(paths) == Counter(set(samples_in(map(Dialogue, truth)))), seed
        families = {(path.turns[0], path.family or path.turns[0]) for path in paths}
        assert len(families) == len(dict(families)) == len({family for _, family in families})


@pytest.mark.parametrize(
    "rows",
    [
        spelt("abc xyz abc abc de", family="7"),
        spelt("ab xb yz bc"),
        spelt("abc", family="1") + spelt("bcd", family="2"),
        spelt("abc", split="train") + spelt("bcd", split="test"),
        spelt("abcd xy cd"),
        spelt("abc", context_only=(1,)) * 2,
        [],
    ],
)
def test_what_overlaps_nothing_and_exact_repeats_come_out_as_they_went_in(rows):
    assert merged(rows) == rows


def test_rows_of_two_files_are_not_adjacent():
    assert [each.turns for each in merged(spelt("ab"), spelt("bc"))] == [["a", "b"], ["b", "c"]]


@pytest.mark.parametrize("words", ["ab xy bc", "abc xy cde", "ab xy ac"])
def test_rows_that_lie_apart_and_share_a_rare_turn_stay_as_they_are_in_one_family(words):
    first, other, last = rows = merged(spelt(words))
    assert [row._replace(family=None) for row in rows] == spelt(words)
    assert first.family == last.family != other.family


@pytest.mark.parametrize(
    ("rows", "expected"),
    [
        ("ab abc abcd ab abc abcd", "abcd abcd"),
        ("ab ab abc abc abcd abcd", "abcd abcd"),
        ("ab bc ca", "abca"),
        ("cdea abcd bcde", "abcdea"),
        ("ab bc bd be", "abc abd abe"),
        ("abc xbc bcd", "abc xbcd"),
        ("abcd bcd cd", "abcd"),
        ("xabc mn ab abc abcd", "xabc mn abcd"),
    ],
)
def test_windows_become(rows, expected):
    assert [path.turns for path in merged(spelt(rows))] == list(map(list, expected.split()))


def test_a_window_that_could_follow_several_stays_apart_in_their_family():
    paths = merged(spelt("abcd xbcd mn bcde cdef"))
    assert [("".join(path.turns), path.context_only) for path in paths] == [
        ("abcd", ()),
        ("xbcd", ()),
        ("mn", ()),
        ("bcdef", (1, 2)),
    ]
    assert paths[0].family == paths[1].family == paths[3].family != paths[2].family


def test_a_repeated_window_stays_in_the_family():
    whole, repeat = merged(spelt("ab abc xy ab"))[::2]
    assert (whole.turns, repeat.turns, repeat.family) == (list("abc"), list("ab"), whole.family)


@pytest.mark.parametrize(("width", "stride"), [(2, 1), (3, 1), (99, 1), (99, 2), (10, 4)])
def test_windows_are_recognised_in_any_order(width, stride):
    rows = [Dialogue(own) for name in range(10) for own in windows_of(dialogue(name, 20), width, stride)]
    assert are_windows(rows)
    assert width == 2 or are_windows(random.Random(0).sample(rows, len(rows)))


@pytest.mark.parametrize(("width", "has_ids"), [(5, False), (2, True)])
def test_windows_are_recognised_in_a_small_part_of_a_shuffled_file(width, has_ids):
    rows = [
        Dialogue(own, family=str(name) if has_ids else None)
        for name in range(1000)
        for own in windows_of(dialogue(name, 12), width)
    ]
    assert are_windows(random.Random(0).sample(rows, 500))


@pytest.mark.parametrize(
    "rows",
    [
        list(map(Dialogue, synthetic_dialogues(500))),
        spelt("abc bcd xyz"),
        spelt("abc bcd abc bcd"),
        [Dialogue(own) for own in windows_of(dialogue(0, 26), 10, 4, 10)],
        [],
    ],
)
def test_repeats_and_chance_overlaps_are_no_windows(rows):
    assert not are_windows(rows)
