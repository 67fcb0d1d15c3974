"""The flat rivals of a pretrained start."""

import json
import math
import sys

import pytest
import torch

from benchmarks import flat_gpt2, tagging
from dbert.corpus.synthetic import synthetic_dialogues
from tests.model.sources import toy_source


def test_flat_gpt2_scores_each_reply_and_its_end_after_all_that_came_before(tmp_path):
    flat, turns = flat_gpt2.FlatGpt2(str(toy_source(tmp_path, "gpt2"))), ["i am ada", "hello ada", "你好"]
    tokenizer = flat._tokenizer
    ids = torch.tensor([tokenizer(tokenizer.eos_token.join(["", *turns, ""])).input_ids])
    labels = ids.masked_fill(torch.arange(ids.shape[1]) < 2 + len(tokenizer(turns[0]).input_ids), -100)
    nats = flat.model(ids, labels=labels).loss.item() * (labels >= 0).sum().item()
    assert flat.bits_per_byte([turns, turns], samples=2) == pytest.approx(nats / math.log(2) / 15, rel=1e-5)


@pytest.mark.parametrize("what", ["flat", "race"])
def test_the_flat_tagger_learns_and_races(what, tmp_path, monkeypatch, capsys):
    rows = [
        [{"role": "ab"[place % 2], "content": turn, "act": "please" in turn} for place, turn in enumerate(turns)]
        for turns in synthetic_dialogues(60)
    ]
    (tmp_path / "acts.jsonl").write_text("\n".join(map(json.dumps, rows)))
    files = toy_source(tmp_path / "source", "bert"), tmp_path / "acts.jsonl"
    flags = ["--label_column", "act", "--windows", "false", "--epochs", 8, "--lr", 0.005, "--steps", 3]
    monkeypatch.setattr(sys, "argv", ["", what, *map(str, [*files, *flags])])
    tagging.main()
    found = json.loads(capsys.readouterr().out)
    if what == "race":
        assert found["ratio"] == found["ms_a_label"]["dbert"] / found["ms_a_label"]["flat"]
    else:
        assert found["validation"]["accuracy"] > found["validation"]["majority"]["accuracy"]
