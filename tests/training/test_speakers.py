"""Dialogues in which only the speakers decide the reply, or the label."""

import json
import random

from dbert import Responder
from tests.harness import dbert, printed
from tests.jobs import saved, train

NAMES = ["Zed", "Xavi", "Quux", "agent", "waiter"]
WORDS = ["soup", "rice", "pizza", "curry"]


def answer(roles):
    """What the last speaker says, or is labelled: a role has its own word, and others tell if they have just spoken."""
    return {"agent": "oslo", "waiter": "lima"}.get(roles[-1]) or ("hello" if roles[-1] == roles[-2] else "goodbye")


def chats(count, seed):
    source = random.Random(seed)
    for _ in range(count):
        roles = source.choices(NAMES, k=source.randint(2, 5))
        texts = [" ".join(source.choices(WORDS, k=4)) for _ in roles]
        yield [{"role": role, "content": text} for role, text in zip(roles, texts, strict=True)], answer(roles)


def jsonl(file, records):
    file.write_text("\n".join(map(json.dumps, records)))
    return file


def test_the_speaker_decides_the_reply_in_a_mix_with_plain_data(toy_data, tokenizer_folder, tmp_path):
    records = (
        [*(turn | {"weight": 0} for turn in turns[:-1]), turns[-1] | {"content": reply, "weight": 1}]
        for turns, reply in chats(3000, seed=0)
    )
    flags = ["--tokenizer", tokenizer_folder, "--roles", "waiter", "--windows", "false"]
    dbert("prepare", jsonl(tmp_path / "chats.jsonl", records), "--out", tmp_path / "chats", *flags)
    small = {"model__size": "tiny", "model__width": 32, "model__layers": 1, "model__ngram_rows": 0, "lr": 3e-3}
    data = {"data": (tmp_path / "chats", toy_data), "mix": (9, 1), "batch": 48, "steps": 100, "ds_config": "fp32"}
    train(recipe="dailydialog", out=tmp_path / "run", validate_every=1000, **small, **data)
    assert saved(tmp_path / "run")[0].manifest.model["roles"] == ["agent", "waiter"]

    dbert("consolidate", tmp_path / "run", "--out", tmp_path / "model")
    responder, unseen = Responder.from_pretrained(tmp_path / "model"), list(chats(300, seed=1))
    replies = [
        responder.reply(turns[:-1], reply_role=turns[-1]["role"]) == reply
        for turns, reply in unseen
        if turns[-1]["role"] in {"agent", "waiter", *(turn["role"] for turn in turns[:-1])}
    ]
    assert sum(replies) > 0.99 * len(replies) > 150
    assert not any(b"Xavi" in file.read_bytes() for file in (tmp_path / "model").iterdir())


def test_the_speaker_decides_the_label(model_folder, tmp_path, capsys):
    def labelled(turns):
        roles = [None, *(turn["role"] for turn in turns)]
        return [turn | {"act": answer(roles[: end + 2])} for end, turn in enumerate(turns)]

    known, unseen = ([labelled(turns) for turns, _ in chats(count, seed)] for count, seed in ((600, 0), (200, 1)))
    flags = ["--label_column", "act", "--roles", "waiter", "--epochs", 4, "--lr", 0.01, "--windows", "false", "--json"]
    files = jsonl(tmp_path / "train.jsonl", known), "--test", jsonl(tmp_path / "test.jsonl", unseen)
    scores = json.loads(printed(capsys, "finetune-labels", model_folder, *files, "--out", tmp_path / "tagger", *flags))
    assert scores["test"]["accuracy"] > 0.99 > 0.6 > scores["test"]["tfidf"]["accuracy"]
    lines = printed(capsys, "label", tmp_path / "tagger", tmp_path / "test.jsonl").splitlines()
    assert list(map(json.loads, lines[:20])) == [[turn["act"] for turn in turns] for turns in unseen[:20]]
    plain = jsonl(tmp_path / "plain.jsonl", [["soup rice rice soup", "rice rice soup pizza"]])
    assert json.loads(printed(capsys, "label", tmp_path / "tagger", plain)) == ["goodbye", "goodbye"]
    assert json.loads((tmp_path / "tagger/config.json").read_text())["roles"] == ["agent", "doctor", "waiter"]
    assert not any(b"xavi" in file.read_bytes().lower() for file in (tmp_path / "tagger").iterdir())
