"""Windows are merged back, so that each reply is trained once, and rows that overlap fall on one side of a holdout."""

import random
from collections import Counter
from itertools import chain, count, pairwise, product
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import find_splits
from dbert.prepare.blocks import DialogueBlocks, write_blocks
from dbert.prepare.report import Report
from dbert.prepare.serialized import dialogues_in, hashed_turns, serialize
from dbert.prepare.tasks import Tasks
from dbert.prepare.windows.stage import merge_windows
from dbert.storage import Location
from tests.corpus.layouts import jsonl, saved, table
from tests.harness import files_in, printed


class Row(NamedTuple):
    turns: list[str]
    context_only: tuple[int, ...] = ()
    split: str = "train"
    group: str | int | None = None
    file: str = "a"
    windows: bool | None = None


@pytest.fixture
def staged(tmp_path, monkeypatch):
    """Gives the rows that the stage makes of some rows, and the files in which it found windows."""
    monkeypatch.setattr("os.fsync", lambda _: None)
    numbers = count()

    def run(rows, task_bytes=2**20):
        (folder := tmp_path / str(next(numbers))).mkdir()
        rows = [(turns, (), *others) for turns, *others in rows]  # with no speakers
        blocks, report = DialogueBlocks([(folder, write_blocks(rows, folder, task_bytes))]), Report()
        tables = [rows.read() for rows in merge_windows(blocks, True, Tasks(folder, None, task_bytes), report).rows]
        return [
            Row(dialogue.turns, tuple(dialogue.context_only), group=group or None)
            for block in tables
            for dialogue, group in zip(dialogues_in(block), block["group"].to_pylist(), strict=True)
        ], report.files_of_windows

    return run


@pytest.fixture
def merged(staged):
    return lambda rows: staged([row._replace(windows=True) for row in rows])[0]


@pytest.fixture
def prepared(tmp_path, capsys):
    """Runs the command on some files, and gives the dialogues of each split, and the report."""

    def run(files, *flags, out="out"):
        for name, content in files.items():
            saved(tmp_path / "in", content, name)
        report = printed(capsys, "prepare", tmp_path / "in", "--train_tokenizer", 400, "--out", tmp_path / out, *flags)
        splits = find_splits(Location(str(tmp_path / out)))
        return {name: sorted(split.whole_dialogues()) for name, split in splits.items()}, report

    return run


def rows_from(words, **fields):
    return [Row(list(word), **fields) for word in words.split()]


def windows_of(turns, width, stride=1, first_end=2):
    return [turns[max(0, end - width) : end] for end in [*range(first_end, len(turns), stride), len(turns)]]


def dialogue(name, length):
    return [f"talk {name} turn {turn}" for turn in range(length)]


def shuffled(rows):
    return random.Random(0).sample(rows := list(rows), len(rows))


def samples_in(rows):
    return Counter(
        tuple(row.turns[: turn + 1])
        for row in rows
        for turn in range(1, len(row.turns))
        if turn not in row.context_only
    )


def test_any_windows_train_each_reply_once_after_all_its_context(merged):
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
                rows += [Row(own, context_only, group=str(name) if has_ids else None) for own in replies[::-1]]
        if is_shuffled:
            rng.shuffle(rows)
        paths = merged(rows)
        assert samples_in(paths) == Counter(set(samples_in(map(Row, truth)))), seed
        groups = {(path.turns[0], path.group or path.turns[0]) for path in paths}
        assert len(groups) == len(dict(groups)) == len({group for _, group in groups})


@pytest.mark.parametrize(
    "rows",
    [
        rows_from("abc xyz abc abc de", group="7"),
        rows_from("ab xb yz bc"),
        rows_from("abc", group="1") + rows_from("bcd", group="2"),
        rows_from("abc", split="train") + rows_from("bcd", split="test"),
        rows_from("abcd xy cd"),
        rows_from("abc", context_only=(1,)) * 2,
        [],
    ],
)
def test_chance_overlaps_and_exact_repeats_come_out_as_they_went_in(merged, rows):
    assert [row[:2] for row in merged(rows)] == [row[:2] for row in rows]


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
def test_windows_become(merged, rows, expected):
    assert [path.turns for path in merged(rows_from(rows))] == list(map(list, expected.split()))


def test_a_window_that_could_follow_several_stays_apart_in_their_group(merged):
    paths = merged(rows_from("abcd xbcd mn bcde cdef"))
    assert [("".join(path.turns), path.context_only) for path in paths] == [
        ("abcd", ()),
        ("xbcd", ()),
        ("mn", ()),
        ("bcdef", (1, 2)),
    ]
    assert paths[0].group == paths[1].group == paths[3].group != paths[2].group


def test_a_window_that_two_dialogues_have_trains_no_turn_of_its_overlap_again(merged):
    assert sum(samples_in(merged(rows_from("abc mn bcd op xbc qr bcd"))).values()) == 9


def test_a_repeated_window_stays_in_the_group(merged):
    whole, repeat = merged(rows_from("ab abc xy ab"))[::2]
    assert (whole.turns, repeat.turns, repeat.group) == (list("abc"), list("ab"), whole.group)


def test_rows_with_one_id_are_one_group_with_the_rows_that_overlap_them(staged):
    rows, _ = staged(rows_from("bc mn") + rows_from("ab xy", group="7", file="b", windows=True))
    assert rows[0].group == rows[2].group == rows[3].group != rows[1].group


def test_a_late_branch_repeats_only_so_much_context(merged):
    turns = dialogue(0, 300)
    _, branch = merged([Row(turns), Row([*turns[:-1], "other"])])
    assert (branch.turns, branch.context_only) == ([*turns[-256:-1], "other"], tuple(range(1, 255)))


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("ab", "bc"),
        ("abc", "cde"),
        ("ab", "ac"),
        ("abcdefg", "cde"),
        ("abYc", "abYd"),
        ("aYbY", "YbYc"),
        (
            ["a post of some length", "its first comment", "a", "b"],
            ["a post of some length", "its first comment", *"cd"],
        ),
    ],
)
def test_rows_that_lie_apart_and_overlap_stay_as_they_are_in_one_group(staged, one, other):
    rows = [Row(list(one)), *rows_from("mYn oYp qr"), Row(list(other))]
    (first, *between, last), _ = result = staged(rows)
    assert [row.turns for row in result[0]] == [row.turns for row in rows]
    assert first.group and first.group == last.group
    assert not any(row.group for row in between)


@pytest.mark.parametrize(
    "dialogues",
    [
        synthetic_dialogues(20),
        synthetic_dialogues(500),
        [["hello", f"question {n}"] for n in range(30)],
        [["hello", "how can I help you, on this fine day?", f"question {n}"] for n in range(30)],
        shuffled(chain(*[([f"question {n}", "yes"], ["yes", f"answer {n}"]) for n in range(30)])),
        [[f"I am {a}", "Hello", f"{b}, please", f"One {b}", c] for a, b, c in product("abcd", "efghijkl", "xyz")],
    ],
)
def test_templates_and_boilerplate_are_not_merged_and_make_no_large_group(staged, dialogues):
    rows, files = staged(list(map(Row, dialogues)))
    assert not files
    assert max(Counter(row.group for row in rows if row.group).values(), default=0) <= 3


@pytest.mark.parametrize(("width", "stride"), [(2, 1), (3, 1), (99, 1), (99, 2), (10, 4)])
def test_windows_are_recognised_in_any_order(staged, width, stride):
    dialogues = [dialogue(name, 20) for name in range(10)]
    rows = [Row(own) for turns in dialogues for own in windows_of(turns, width, stride)]
    for each in (rows, rows[::-1], shuffled(rows))[: 2 if width == 2 else 3]:
        assert sorted(row.turns for row in staged(each, task_bytes=2000)[0]) == dialogues


def test_other_replies_to_long_contexts_are_recognised(staged):
    rows = [Row([*dialogue(name, 3), f"{name}.{reply}"]) for name in range(5) for reply in "ab"]
    assert samples_in(staged(shuffled(rows))[0]) == Counter(set(samples_in(rows)))


@pytest.mark.parametrize(
    "rows",
    [
        rows_from("abc bcd xyz"),
        rows_from("abc bcd abc bcd"),
        [Row([*dialogue(name, 2)] * 9) for name in range(9)],
        [Row(own) for own in windows_of(dialogue(0, 26), 10, 4, 10)],
        [Row(own, windows=False) for own in windows_of(dialogue(0, 26), 3)],
        [Row(own, group="tree") for own in windows_of(dialogue(0, 26), 3)],
    ],
)
def test_repeats_chance_overlaps_and_what_is_said_not_to_be_are_no_windows(staged, rows):
    assert not staged(rows)[1]


@pytest.mark.parametrize("others", [20, 2000])
def test_only_the_files_of_windows_are_merged(staged, others):
    windows = [Row(own, file="windows") for name in range(10) for own in windows_of(dialogue(name, 12), 4)]
    plain = [Row(turns, file="plain") for turns in synthetic_dialogues(others)]
    plain += [Row(dialogue(f"plain {name}", 3), file="plain") for name in range(others)]
    rows, files = staged(plain + windows)
    assert (files, len(rows)) == (["windows"], len(plain) + 10)


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.text("a\"\\,]/'\n谢", min_size=1, max_size=3), min_size=1), min_size=1))
def test_turns_have_equal_hashes_only_if_they_are_equal_whatever_json_escapes(dialogues):
    chunk = {
        "dialogue": [serialize(turns, (1,), "tree") for turns in dialogues],
        "split": np.zeros(len(dialogues), "u1"),
    }
    hashes, _, lengths = hashed_turns(pa.table(chunk))
    assert lengths.tolist() == list(map(len, dialogues))
    assert len(set(hashes)) == len(set(chain(*dialogues))) == len(set(zip(hashes, chain(*dialogues), strict=True)))


TALKS = [[f"Turn {turn} of talk {number}." for turn in range(6)] for number in range(8)]


@pytest.mark.parametrize("width", [1, 3, 99])
@pytest.mark.parametrize("form", ["with ids", "without", "as lists"])
def test_windows_in_a_file_train_each_reply_once(prepared, width, form):
    windows = [(n, own) for n, turns in enumerate(TALKS) for own in windows_of(turns, width + 1)]
    records = [
        turns
        if form == "as lists"
        else {"context": turns[:-1], "response": turns[-1]} | ({"chat_id": n} if form == "with ids" else {})
        for n, turns in (shuffled(windows) if form == "with ids" or width > 1 else windows)
    ]
    assert prepared({"a.jsonl": jsonl(records)})[0] == {"train": TALKS}


GROWING = [(f"{n}_{end}", turns[:end]) for n, turns in enumerate(TALKS) for end in range(2, 7)]
FILES = {
    "a turn a row": {"a.csv": table([["chat_id", "text"], *([n, t] for n, turns in GROWING for t in turns)], ",")},
    "a file for each length": {f"{end}.jsonl": jsonl(turns[:end] for turns in TALKS) for end in range(2, 7)},
    "a file for each window": {f"{name}.jsonl": jsonl([turns]) for name, turns in GROWING},
    "one string": {"a.jsonl": jsonl({"context": " [SEP] ".join(own[:-1]), "response": own[-1]} for _, own in GROWING)},
}


@pytest.mark.parametrize("layout", FILES)
def test_windows_are_found_however_files_hold_them(prepared, layout):
    assert prepared(FILES[layout])[0] == {"train": TALKS}


def test_the_report_names_the_windows_and_the_way_out(prepared):
    files = {"a.jsonl": jsonl(turns for _, turns in GROWING)}
    _, report = prepared(files)
    assert "a.jsonl; --windows false keeps each record" in report
    assert "112 turns that overlapping windows repeat" in report
    splits, report = prepared(files, "--windows", "false", out="kept")
    assert len(splits["train"]) == len(GROWING)
    assert "overlapping" not in report


def test_any_number_of_tasks_gives_the_same_bytes_and_report(prepared, tmp_path):
    plain = [*(dialogue(f"plain {name}", 3) for name in range(200)), *map(list, pairwise(dialogue("pairs", 9)))]
    windows = [own for name in range(20) for own in windows_of(dialogue(name, 9), 3)]
    files, flags = {"1.jsonl": jsonl(shuffled(plain)), "2.jsonl": jsonl(windows)}, ["--holdout", 30, "--workers", 1]
    one, many = prepared(files, *flags, out="one"), prepared({}, *flags, "--task_megabytes", 0.002, out="many")
    assert one == many
    assert sum(map(len, one[0].values())) == len(plain) + 20
    assert files_in(tmp_path / "one") == files_in(tmp_path / "many")


@pytest.mark.parametrize(
    ("width", "stride", "dialogues", "others"),
    [(4, 1, 1000, 0), (2, 1, 200, 0), (4, 3, 200, 0), (4, 1, 20, 2000), (99, 1, 20, 2000)],
    ids=["windows", "pairs", "one turn in common", "a few windows", "a few that grow"],
)
def test_a_holdout_of_shuffled_windows_does_not_leak(prepared, monkeypatch, width, stride, dialogues, others):
    monkeypatch.setattr("dbert.prepare.holdout._MORE_CANDIDATES", 0)
    rows = [own for name in range(dialogues) for own in windows_of(dialogue(name, 10), width, stride, min(width, 4))]
    rows += [dialogue(f"plain {name}", 3) for name in range(others)]
    splits, _ = prepared({"a.jsonl": jsonl(shuffled(rows))}, "--holdout", 300, "--workers", 1)
    train, validation = (set(chain(*split)) for split in splits.values())
    assert not train & validation
    assert len(splits["validation"]) > 290
    assert any(not turn.startswith("talk plain") for turn in validation)
