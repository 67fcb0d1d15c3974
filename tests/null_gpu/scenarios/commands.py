"""Runs each command that uses a GPU but does not pretrain, and each call of `Responder`, on tiny models."""

import io
import json

import pytest

from dbert import DialogBert, DialogBertProcessor
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.model.configuring import config_for
from dbert.model.settings import ModelSettings
from tests.harness import dbert, printed
from tests.inference.calls import CALLS
from tests.null_gpu.integers import ComputeIntegersOnHost
from tests.null_gpu.notes import log_lines

DIALOGUES = list(synthetic_dialogues(20))


@pytest.fixture(autouse=True)
def _integers_and_launches():
    """Computes integers on the host, and fails a test that launched no kernel, since it stayed on the CPU."""
    before = len(log_lines())
    with ComputeIntegersOnHost():
        yield
    assert any('"call": "kernel"' in line for line in log_lines()[before:]), "it launched no kernel"


@pytest.fixture(scope="module")
def model(tokenizer, tmp_path_factory):
    """Saves a tiny model whose heads are 64 wide, like the real sizes', so that it takes the same attention kernels."""
    ids = {
        "pad_token_id": tokenizer.pad_id,
        "eos_token_id": tokenizer.sep_id,
        "decoder_start_token_id": tokenizer.cls_id,
    }
    heads = {"duor_head": "improved", "contrast_head": "improved"}
    config = config_for(ModelSettings("tiny"), vocab_size=tokenizer.vocab_size, **heads, **ids)
    folder = tmp_path_factory.mktemp("model")
    DialogBert(config).save_pretrained(folder)
    DialogBertProcessor.of(tokenizer, config).save_pretrained(folder)
    return folder


@pytest.fixture
def dialogues(tmp_path):
    return write_lines(tmp_path / "dialogues.jsonl", DIALOGUES)


def write_lines(file, records):
    file.write_text("".join(json.dumps(record) + "\n" for record in records))
    return file


def test_doctor(capsys):
    assert "kernels   ok" in printed(capsys, "doctor")


@pytest.mark.parametrize("flags", ["", "--min_tokens 2", "--top_p 0.9", "--num_beams 2"])
def test_generate(model, dialogues, flags, capsys):
    assert printed(capsys, "generate", model, dialogues, *flags.split()).count("\n") == len(DIALOGUES)


def test_suggest(model, dialogues, capsys):
    assert printed(capsys, "suggest", model, dialogues, "--replies", dialogues).count("\n") == len(DIALOGUES)


def test_chat(model, monkeypatch, capsys):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"i am ada\nsoup please\n")))
    assert printed(capsys, "chat", model).count("\n") == 2


def test_evaluate(model, toy_data):
    dbert("evaluate", model, "--data", toy_data, "--packs", 2, "--candidates", 3)


def test_finetune_labels_and_label(model, dialogues, tmp_path, capsys):
    records = [{"turns": turns, "acts": [f"act {place % 2}" for place in range(len(turns))]} for turns in DIALOGUES]
    labelled, tagger = write_lines(tmp_path / "labelled.jsonl", records), tmp_path / "tagger"
    dbert("finetune-labels", model, labelled, "--label_column", "acts", "--epochs", 0.5, "--out", tagger)
    assert printed(capsys, "label", tagger, dialogues).count("\n") == len(DIALOGUES)


@pytest.mark.parametrize(("make", "call"), CALLS.values(), ids=CALLS)
def test_a_call_from_python(make, call):
    holder = make()
    holder.model.cuda()
    call(holder)
