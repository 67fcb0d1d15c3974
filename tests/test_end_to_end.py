"""The paths that the README promises."""

import json
import re
import urllib.request
from contextlib import suppress

import pytest
from transformers import AutoTokenizer

from dbert import Responder
from tests.harness import BIN, ROOT, dbert, deepspeed, finish, free_port, printed, serving, wait_for
from tests.jobs import train

TAGS = """
    train/loss train/nug train/mur train/duor train/lr train/grad_norm
    perf/samples_per_second perf/reply_tokens_per_second perf/data_wait valid/perplexity valid/context_gain
    perf/mfu perf/slowest_rank norm/update/matrices norm/weights/ngrams
"""


def shown(port, tag):
    """{step: value}, from a running TensorBoard."""
    url = f"http://127.0.0.1:{port}/data/plugin/scalars/scalars?run=.&tag={tag}"
    with suppress(urllib.error.HTTPError), urllib.request.urlopen(url) as response:
        return {step: value for _, step, value in json.load(response)}
    return {}


def test_weibo_goes_from_a_file_through_s3_and_two_ranks_to_a_model(corpora, bucket, tmp_path, capsys):
    data, run, source = f"{bucket}/weibo", f"{bucket}/run", corpora / "weibo/train_1w.txt.gz"
    dbert("prepare", source, "--tokenizer", "bert-base-chinese", "--holdout", 200, "--out", data)
    assert "10,000 dialogues, 40,894 turns" in capsys.readouterr().out
    splits = json.loads(printed(capsys, "inspect", data, "--json"))["splits"]
    counts = [sum(split[name] for split in splits.values()) for name in ("dialogues", "turns", "samples")]
    assert (counts, splits["validation"]["dialogues"]) == ([10_000, 40_894, 30_894], 200)

    flags = {"ds_config": ROOT / "ds_configs/zero2.json", "recipe": "weibo", "data": data, "out": run}
    flags |= {"model__size": "tiny", "batch": 128, "log_every": 1, "warmup": 2, "fixed_shapes": "true"}
    assert re.search(r"(?s)with fixed shapes.*step 3/4 .* samples/s .* left", finish(deepspeed(2, steps=4, **flags)))

    port = free_port()
    tensorboard = [BIN / "tensorboard", "--logdir", f"{run}/tensorboard", "--host", "127.0.0.1", "--port", port]
    with serving([*tensorboard, "--reload_interval", 1], port):
        wait_for(lambda: 4 in shown(port, "valid/perplexity"))
        assert "Resuming from" in train(2, steps=8, **flags)
        wait_for(lambda: 8 in shown(port, "valid/perplexity"))
        seen = {tag: shown(port, tag) for tag in TAGS.split()}
    assert all(8 in points for points in seen.values())
    assert list(seen["train/nug"]) == list(range(1, 9))
    assert seen["valid/perplexity"][8] < seen["valid/perplexity"][4] < 21_128

    dbert("consolidate", run, "--out", tmp_path)
    scores = json.loads(printed(capsys, "evaluate", tmp_path, "--data", data, "--packs", 16, "--json"))
    assert scores["perplexity"] == pytest.approx(seen["valid/perplexity"][8], rel=1e-5)
    assert scores["context_gain"] == pytest.approx(seen["valid/context_gain"][8], abs=1e-5)
    assert "tok:zh" in scores["bleu_signature"]
    assert Responder.from_pretrained(str(tmp_path)).reply(["今天天气不错"])
    text = "今天天气不错 ok"
    stock = AutoTokenizer.from_pretrained("bert-base-chinese")
    assert AutoTokenizer.from_pretrained(tmp_path)(text)["input_ids"] == stock(text)["input_ids"]
    assert len(AutoTokenizer.from_pretrained(tmp_path)(text * 9, truncation=True)["input_ids"]) == 30
