"""`generate` and `chat`, and how they open a model."""

import io
import json
import re
import shutil
import sys

import pytest
import safetensors.torch

from dbert import DialogBertProcessor
from dbert.model.config import MODEL_MIGRATIONS
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.versioning import current_version
from tests.console.test_terminal import unwritable
from tests.harness import dbert, printed, refusal
from tests.inference.toys import random_contexts

CONTEXTS = [turns for turns in random_contexts(40) if not any(":" in turn for turn in turns)]  # no speakers' labels
LAYOUTS = {
    "blocks.txt": "\n\n".join("\n".join(turns) for turns in CONTEXTS),
    "eou.txt": "\r\n".join(" __eou__ ".join([*turns, ""]) for turns in CONTEXTS),
    "lists.jsonl": "\n".join(map(json.dumps, CONTEXTS)),
    "chats.json": json.dumps([{"messages": [{"content": turn} for turn in turns]} for turns in CONTEXTS]),
    "rows.csv": "Dialogue_ID;Text\n" + "".join(f"{99 - n};{turn}\n" for n, ts in enumerate(CONTEXTS) for turn in ts),
}


def lines_of(capsys, *arguments):
    return printed(capsys, *arguments).splitlines()


@pytest.mark.parametrize("name", LAYOUTS)
def test_generate_writes_a_line_for_each_dialogue_in_order(responder, model_folder, tmp_path, capsys, name):
    (tmp_path / name).write_text(LAYOUTS[name])
    lines = lines_of(capsys, "generate", model_folder, tmp_path / name, "--batch", 7, "--top_k", 4, "--seed", 3)
    assert lines == responder.reply(CONTEXTS, top_k=4, seed=3)


@pytest.mark.parametrize(
    ("name", "text", "flags"),
    [
        ("prompts.txt", "tea please\n\nis it good\n", ["--format", "tabs"]),
        ("prompts.csv", "Prompt\ntea please\nis it good\n", []),
        ("prompts.csv", "id,context\n1,tea please\n2,is it good\n", []),
        ("prompts.csv", "asked\ntea please\nis it good\n", ["--context_column", "asked"]),
        ("pairs.csv", "post,response\ntea please,yes\nis it good,no\n", ["--context_column", "post"]),
        ("prompts.jsonl", '{"prompt": "tea please"}\n{"prompt": "is it good"}\n', []),
    ],
)
def test_generate_answers_prompts_that_have_no_reply(responder, model_folder, tmp_path, capsys, name, text, flags):
    (tmp_path / name).write_text(text)
    lines = lines_of(capsys, "generate", model_folder, tmp_path / name, *flags)
    assert lines == responder.reply([["tea please"], ["is it good"]])


def test_a_mistyped_folder_is_called_that(capsys):
    assert "no such folder" in refusal(capsys, "chat", "runs/x/model")


def test_an_empty_dialogue_keeps_its_line(responder, model_folder, tmp_path, capsys):
    (tmp_path / "contexts.jsonl").write_text('["tea"]\n[]\n["soup", "yes"]\n')
    first, last = responder.reply([["tea"], ["soup", "yes"]])
    dbert("generate", model_folder, tmp_path / "contexts.jsonl")
    output = capsys.readouterr()
    assert output.out.splitlines() == [first, "", last]
    assert "dialogue 2 is empty" in output.err


def test_chat_answers_the_whole_history_until_it_is_reset(responder, model_folder, capsys, monkeypatch):
    typed = "tea please\n\n天气\n/reset\n天气\n/quit\nsoup\n"
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(typed.encode())))
    first, second, afresh = lines_of(capsys, "chat", model_folder)
    assert [first, second, afresh] == responder.reply(
        [["tea please"], ["tea please", first, "天气"], ["天气"]], reply_role="agent"
    )
    assert second != afresh


def test_chat_tells_of_each_long_line_once(model_folder, capsys, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"%b\nyes\n%b\n" % (b"tea " * 7, b"soup " * 7))))
    dbert("chat", model_folder)
    assert re.findall(r'turns are cut .* "(\w+)', capsys.readouterr().err) == ["tea", "soup"]


@pytest.fixture(params=["chat", "generate"])
def three_prompts(request, model_folder, tmp_path, monkeypatch):
    """A command that answers them one at a time."""
    (tmp_path / "prompts.txt").write_text("tea\n" * 3)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"tea\n" * 3)))
    flags = [tmp_path / "prompts.txt", "--format", "tabs", "--batch", 1] if request.param == "generate" else []
    return [request.param, model_folder, *flags]


@pytest.mark.parametrize("kind", ["closed", "full"])
def test_no_more_replies_are_made_once_one_is_lost(three_prompts, monkeypatch, kind):
    replies = iter([["one"], ["two"], ["three"]])
    monkeypatch.setattr(DialogBertProcessor, "batch_decode", lambda *_: next(replies))
    with unwritable(kind):
        dbert(*three_prompts)
    assert list(replies) == [["two"], ["three"]]


def test_a_reply_is_one_line_with_no_control_character(three_prompts, capsys, monkeypatch):
    monkeypatch.setattr(DialogBertProcessor, "batch_decode", lambda *_: ["天\x1b[2J\n\x9b\u202e"])
    assert lines_of(capsys, *three_prompts) == [r"天 [2J \u202e"] * 3


def test_a_model_is_read_from_s3(responder, model_folder, bucket, tmp_path, capsys):
    for file in model_folder.iterdir():
        (Location(bucket) / file.name).publish(file)
    (tmp_path / "contexts.jsonl").write_text(LAYOUTS["lists.jsonl"])
    assert lines_of(capsys, "generate", bucket, tmp_path / "contexts.jsonl") == responder.reply(CONTEXTS)


def change_config(folder, **changes):
    (folder / "config.json").write_text(json.dumps(json.loads((folder / "config.json").read_text()) | changes))


def drop_a_weight(folder):
    weights = safetensors.torch.load_file(folder / "model.safetensors")
    del weights["decoder.vocabulary_bias"]
    safetensors.torch.save_file(weights, folder / "model.safetensors")


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (shutil.rmtree, "no such folder"),
        (lambda folder: (folder / "config.json").unlink(), "no config.json"),
        (
            lambda folder: (folder / "config.json").rename(folder / "c") and (folder / "checkpoints").mkdir(),
            "a training",
        ),
        (lambda folder: (folder / "model.safetensors").write_bytes(b"half"), "cannot load"),
        (lambda folder: (folder / "tokenizer.json").unlink(), "no vocabulary"),
        (lambda folder: (folder / "tokenizer.json").write_text("{"), "cannot load"),
        (
            lambda folder: Tokenizer.of_whole_words(["tea"]).for_transformers().save_pretrained(folder),
            "its tokenizer 6",
        ),
        (lambda folder: change_config(folder, format_version=current_version(MODEL_MIGRATIONS) + 1), "upgrade dbert"),
        (lambda folder: change_config(folder, model_type="bert"), "a bert model"),
        (lambda folder: change_config(folder, vocab_size=50), "do not fit"),
        (drop_a_weight, "decoder.vocabulary_bias"),
    ],
)
def test_a_model_that_is_not_whole_is_refused(model_folder, tmp_path, capsys, damage, cause):
    damage(shutil.copytree(model_folder, tmp_path / "copy"))
    assert cause in refusal(capsys, "chat", tmp_path / "copy")
