"""`prepare` stores who speaks, and no name but a role's."""

import json
import random
import shutil
from itertools import pairwise

import pytest

from dbert.data.split import Split
from dbert.data.texts import text_samples
from dbert.prepare.speakers import SpeakerCoder
from dbert.storage import Location
from tests.harness import dbert, files_in, printed, refusal

TURNS = ["i am ada", "hello ada", "soup please", "one soup", "what did i order", "you ordered soup"]


def chat(*roles, turns=TURNS):
    return [{"role": role, "content": text} for role, text in zip(roles, turns, strict=False)]


@pytest.fixture
def prepare(tokenizer_folder, tmp_path, capsys):
    def run(records, *flags, out="data"):
        (tmp_path / "in.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
        report = printed(
            capsys, "prepare", tmp_path / "in.jsonl", "--tokenizer", tokenizer_folder, "--out", tmp_path / out, *flags
        )
        return Split.open(Location(str(tmp_path / out)), "train"), report

    return run


def speakers_of(split):
    return [[name.removeprefix("speaker ") for name in each.speakers] for each in text_samples(split, split.packs())]


@pytest.mark.parametrize(
    ("roles", "flags", "expected"),
    [
        (["Zork", "zork", "@quux", "Xavi", "ZORK"], [], "0 0 1 2 0"),
        (["Customer", "AGENT", "agent", "客户"], [], "customer agent agent customer"),
        (["human", "gpt", "Zork"], [], "user assistant 0"),
        (["user", "system", "user"], [], "user assistant user"),
        (["system", "user", "assistant", "tool", "assistant"], [], "user assistant assistant"),
        (["Zork", "Head Waiter", "bot", "cook"], ["--roles", "head waiter,bot", "Cook"], "0 headwaiter bot cook"),
        (["Zork", "Zork", "", "Xavi", None], [], "0 0 1 1 0"),
    ],
)
def test_speakers_become_roles_or_numbers(prepare, tmp_path, roles, flags, expected):
    split, _ = prepare([chat(*roles)], *flags)
    assert speakers_of(split)[-1] == expected.split()
    stored = b"".join(files_in(tmp_path / "data").values()).lower()
    assert not any(name in stored for name in (b"zork", b"quux", b"xavi"))


def test_two_names_that_take_turns_give_the_shards_of_plain_text(prepare):
    (plain, _), (named, report) = prepare([TURNS]), prepare([chat(*["Zork", "Xavi"] * 3)], out="named")
    assert named.manifest == plain.manifest
    assert "speakers" not in report.partition("train:")[2]
    assert next(plain.packs()).turn_speakers.tolist() == [0, 1] * 3


def test_other_roles_in_the_same_places_are_other_data(prepare):
    one, other = (prepare([chat("Zork", role)], "--roles", role, out=role)[0] for role in ("cook", "maid"))
    assert one.manifest.fingerprint != other.manifest.fingerprint


def test_speakers_follow_their_turns_through_packs_tasks_and_cleaning(prepare):
    source, expected, records = random.Random(0), {}, []
    for number in range(60):
        roles = source.choices(["agent", "customer", "doctor"], k=source.choice([2, 5, 90]))
        turns = [f"{number} {place} soup please" for place in range(len(roles))]
        expected |= dict(zip(turns, roles, strict=True))
        records.append(chat(*roles, turns=turns))
    flags = ["--reply_role", "doctor", "--context_turns", 2, "--holdout", 20, "--dedupe", "--task_megabytes", 0.01]
    train, report = prepare(records * 2, *flags, "--workers", 1)
    validation = Split.open(Location(train.folder.url.removesuffix("/train")), "validation")
    samples = list(text_samples(validation, validation.packs()))
    assert len(samples) > 100
    assert all(list(each.speakers) == [expected[text] for text in (*each.context, each.reply)] for each in samples)
    assert "speakers are stored; roles: customer, agent, doctor" in report


def test_a_copy_by_other_speakers_is_still_a_copy(prepare):
    split, _ = prepare([chat("Zork", "Zork", "Xavi"), chat("agent", "customer", "agent")], "--dedupe")
    assert split.manifest.totals.dialogues == 1


def test_merged_windows_keep_their_speakers(prepare):
    whole = chat("Zork", "Zork", "Xavi", "Quux", "Zork", "Xavi")
    split, _ = prepare([whole[start : start + 3] for start in range(4)], "--windows", "true")
    assert speakers_of(split)[-1] == list("001201")


def test_the_columns_of_merged_pairs_are_no_speakers(prepare):
    pairs = [{"context": one, "response": other} for one, other in pairwise(TURNS)]
    split, _ = prepare(pairs, "--windows", "true")
    assert (split.manifest.totals.dialogues, split.manifest.roles) == (1, None)


def test_a_tree_has_the_authors_of_each_path(prepare):
    posts = [(1, None, "Zork"), (2, 1, "Xavi"), (3, 1, "Zork"), (4, 2, "Quux")]
    split, _ = prepare(
        [{"id": own, "parent_id": parent, "author": by, "text": TURNS[own]} for own, parent, by in posts]
    )
    assert sorted(speakers_of(split)) == [list("00"), list("01"), list("012")]


def test_in_a_crowd_the_speakers_of_any_context_stay_apart():
    names = [f"name {number}" for number in random.Random(0).choices(range(400), k=2000)]
    codes = SpeakerCoder().codes(names)
    assert max(codes) == 127
    for start in range(0, len(names), 50):
        own = slice(start, start + 128)
        assert len(set(zip(names[own], codes[own], strict=True))) == len(set(names[own])) == len(set(codes[own]))


def test_a_listed_role_that_nobody_has_is_named_and_too_many_are_refused(tokenizer_folder, tmp_path, capsys):
    (tmp_path / "in.jsonl").write_text(json.dumps(chat("Zork", "waiter")))
    command = ["prepare", tmp_path / "in.jsonl", "--tokenizer", tokenizer_folder, "--out", tmp_path / "data", "--roles"]
    dbert(*command, "waitor")
    assert "no speaker is waitor" in capsys.readouterr().err
    assert "the limit is 100" in refusal(capsys, *command, *(f"role{number}" for number in range(101)))


@pytest.mark.parametrize(
    ("roles", "expected"), [("customer agent customer", "agent"), ("customer", "agent"), ("Zork Zork Xavi", "0")]
)
def test_a_column_of_replies_is_no_speaker_beside_named_ones(prepare, roles, expected):
    split, _ = prepare([{"context": chat(*roles.split()), "response": "one rice"}])
    assert speakers_of(split)[-1][-1] == expected


def test_a_speaker_who_never_changes_within_a_dialogue_is_none(prepare):
    split, report = prepare(
        [chat(*[name] * 4, turns=[name, *TURNS]) for name in ("ada", "ben", "cleo")], "--windows", "false"
    )
    assert split.manifest.roles is None
    assert "3 speakers that never change" in report


def test_roles_pass_to_an_added_split_and_to_data_with_the_same_tokenizer(prepare, model_folder, tmp_path):
    prepare([chat("Zork", "cook")], "--roles", "cook")
    model = shutil.copytree(model_folder, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"roles": ["cook"]}))
    for out, flags in {
        "data": [],
        "mixed": ["--tokenizer", tmp_path / "data"],
        "tuned": ["--tokenizer", model],
    }.items():
        dbert("prepare", tmp_path / "in.jsonl", "--split", "test", "--out", tmp_path / out, *flags)
        assert Split.open(Location(str(tmp_path / out)), "test").manifest.role_names == ["cook"]
