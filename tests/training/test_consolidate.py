import json
import sys

import pytest
import safetensors.torch
import torch

from benchmarks import decoding
from dbert import Responder
from dbert.storage import Location
from tests.harness import curves, dbert, files_in, printed, refusal
from tests.training.conftest import make_best


def test_the_model_has_the_scores_that_the_run_logged(run, toy_data, capsys):
    dbert("consolidate", run, "--out", run / "model", "--step", 2)
    scores, logged = json.loads(printed(capsys, "evaluate", run / "model", "--data", toy_data, "--json")), curves(run)
    assert scores["perplexity"] == pytest.approx(logged["valid/perplexity"][2], rel=1e-6)
    assert scores["context_gain"] == pytest.approx(logged["valid/context_gain"][2], abs=1e-6)


def test_bf16_is_fp32_rounded(run):
    for dtype in ("fp32", "bf16"):
        dbert("consolidate", run, "--out", run / dtype, "--dtype", dtype)
    fp32, bf16 = (safetensors.torch.load_file(run / dtype / "model.safetensors") for dtype in ("fp32", "bf16"))
    torch.testing.assert_close(bf16, {name: weight.bfloat16() for name, weight in fp32.items()}, rtol=0, atol=0)
    assert Responder.from_pretrained(run / "bf16").reply(["i am ada"])


def test_a_run_on_s3_gives_the_same_model_on_s3(run, bucket):
    for name, content in files_in(run).items():
        (Location(f"{bucket}/run") / str(name)).publish(content)
    dbert("consolidate", f"{bucket}/run", "--out", f"{bucket}/model")
    dbert("consolidate", run, "--out", run / "model")
    model = Location(f"{bucket}/model")
    assert {name: (model / name).read() for name in model.children()} == {
        str(name): content for name, content in files_in(run / "model").items()
    }


def test_the_card_has_settings_steps_and_scores_and_the_folder_no_path_or_dialogue(run, toy_data):
    dbert("consolidate", run, "--out", run / "model", "--step", 2)
    card = (run / "model/README.md").read_text()
    perplexity = curves(run)["valid/perplexity"][2]
    for row in ("| steps | 2 of 3 |", f"per token | {perplexity:.2f} |", "| `lr` | 0.001 |"):
        assert row in card
    everything = b"".join(files_in(run / "model").values())
    for private in (toy_data.name, str(run.parent), "/tmp", "hello ada"):
        assert private.encode() not in everything


def test_consolidate_takes_a_step_and_replaces_no_model_unasked(run, toy_data, capsys):
    def weights(*flags):
        dbert("consolidate", run, "--out", run / "model", *flags)
        return (run / "model/model.safetensors").read_bytes()

    latest = weights()
    assert weights() == latest
    assert "--overwrite" in refusal(capsys, "consolidate", run, "--out", run / "model", "--step", 2)
    make_best(run, 2)
    assert weights("--step", "best", "--overwrite") == weights("--step", 2) != latest
    assert "it has 1, 2, 3" in refusal(capsys, "consolidate", run, "--out", run / "other", "--step", 4)
    assert "has no checkpoint" in refusal(capsys, "consolidate", toy_data, "--out", run / "other")


def test_a_consolidation_that_is_cut_short_leaves_no_folder_that_loads(run, monkeypatch):
    def publish(file, content):
        if file.url.endswith("model.safetensors"):
            raise KeyboardInterrupt
        plain_publish(file, content)

    dbert("consolidate", run, "--out", run / "model")
    plain_publish = Location.publish
    monkeypatch.setattr(Location, "publish", publish)
    with pytest.raises(SystemExit, match="130"):
        dbert("consolidate", run, "--out", run / "model", "--step", 1, "--overwrite")
    assert not (run / "model/config.json").exists()


def test_the_decoding_benchmark_runs(run, toy_data, capsys, monkeypatch):
    dbert("consolidate", run, "--out", run / "model")
    flags = ["--data", str(toy_data), "--split", "validation", "--batch", "4", "--rounds", "1"]
    monkeypatch.setattr(sys, "argv", ["decoding", str(run / "model"), *flags])
    decoding.main()
    assert capsys.readouterr().out.count(" 4/4\nmedian ratio") == 2
