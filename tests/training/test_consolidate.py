import json
import resource
import shutil

import pytest
import safetensors.torch
import torch

from dbert import Responder
from dbert.checkpoint import folder as model_folder
from dbert.checkpoint import format
from dbert.checkpoint.format import Branch, Progress, Score
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST
from tests.harness import curves, dbert, files_in, printed, refusal
from tests.jobs import saved
from tests.storage.test_staging import contents, failing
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


def upload(run, folder):
    for name, content in files_in(run).items():
        (folder / str(name)).publish(content)


def test_a_run_on_s3_gives_the_same_model_on_s3(run, bucket):
    upload(run, Location(f"{bucket}/run"))
    dbert("consolidate", f"{bucket}/run", "--out", f"{bucket}/model")
    dbert("consolidate", run, "--out", run / "model")
    assert contents(Location(f"{bucket}/model")) == contents(Location(str(run / "model")))


def test_the_card_has_settings_steps_and_scores_and_the_folder_no_path_or_dialogue(run, toy_data):
    dbert("consolidate", run, "--out", run / "model", "--step", 2)
    card = (run / "model/README.md").read_text()
    perplexity = curves(run)["valid/perplexity"][2]
    for row in ("| steps | 2 of 3 |", f"per token | {perplexity:.2f} |", "| `lr` | 0.0027 |"):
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
    assert weights("--step", "last") == weights("--step", "latest") == latest
    assert weights("--overwrite") == weights("--step", "best") == weights("--step", 2) != latest
    assert "it has 1, 2, 3" in refusal(capsys, "consolidate", run, "--out", run / "other", "--step", 4)
    assert "has no checkpoint" in refusal(capsys, "consolidate", toy_data, "--out", run / "other")


UNSCORED = {"score": None}
FORGOTTEN = Score(perplexity=1, context_gain=None)
ON_OTHER_DATA = {"score": FORGOTTEN.model_copy(update={"corpora": {"not trained": FORGOTTEN}})}
BRANCHED = UNSCORED | {"branch": Branch(parent="gone", step=3, mix_start=Progress())}


@pytest.mark.parametrize(
    ("changes", "step", "said"),
    [
        ({}, 1, "It is the best, with a validation perplexity of 1.00. --step last is step 3, with a validation perp"),
        ({3: UNSCORED}, 1, "--step last is step 3, with no validation score."),
        (dict.fromkeys([1, 2, 3], UNSCORED), 3, "It is the last, with no validation score."),
        ({3: UNSCORED | {"validation": None}}, 3, "It is the last, with no validation score. --step best is step 1"),
        ({1: UNSCORED, 2: UNSCORED, 3: BRANCHED}, 3, "It is the last, with the parent's weights"),
        ({1: ON_OTHER_DATA, 2: UNSCORED, 3: UNSCORED}, 3, "It is the last"),
    ],
    ids=["overfitted", "stopped", "never scored", "scored no more", "just branched", "scored only on what it forgets"],
)
def test_the_default_is_the_best_step_where_there_are_scores_and_it_is_named(run, capsys, changes, step, said):
    make_best(run, 1)
    for each in saved(run):
        each.manifest.model_copy(update=changes.get(each.manifest.progress.step)).publish(each.folder)
    dbert("consolidate", run, "--out", run / "model")
    assert f"| steps | {step} of 3 |" in (run / "model/README.md").read_text()
    output = capsys.readouterr().err
    assert f"Wrote step {step} of" in output
    assert said in output


@pytest.mark.parametrize("flags", [["--step", 1], ["--dtype", "bf16"]])
def test_a_full_disk_leaves_the_model_that_was_there(run, capsys, monkeypatch, flags):
    def replace_files(*arguments, **options):
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))
        try:
            plain_replace(*arguments, **options)
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    dbert("consolidate", run, "--out", run / "model")
    before, plain_replace = files_in(run / "model"), model_folder.replace_files
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    monkeypatch.setattr(model_folder, "replace_files", replace_files)
    monkeypatch.setenv("DBERT_RETRY_SECONDS", "0")
    dbert("consolidate", run, "--out", run / "model")
    with pytest.raises(SystemExit, match="74"):
        dbert("consolidate", run, "--out", run / "model", "--overwrite", *flags)
    assert "File too large" in capsys.readouterr().err
    assert files_in(run / "model") == before


@pytest.mark.parametrize(("flags", "withdrawn"), [(["--step", 1], "README.md"), (["--dtype", "bf16"], "config.json")])
def test_a_config_stays_beside_other_weights_only_if_it_is_theirs(run, monkeypatch, flags, withdrawn):
    dbert("consolidate", run, "--out", run / "model")
    before = files_in(run / "model")
    with failing(monkeypatch, lambda file: file.url == f"{run}/model/model.safetensors"), pytest.raises(SystemExit):
        dbert("consolidate", run, "--out", run / "model", "--overwrite", *flags)
    assert [str(name) for name in before if not (run / "model" / name).exists()] == [withdrawn]
    assert Responder.from_pretrained(run / "model").reply(["i am ada"])
    dbert("consolidate", run, "--out", run / "model")
    assert files_in(run / "model") == before


def test_a_first_consolidation_that_was_cut_off_can_be_run_again_on_a_later_step(run, monkeypatch):
    with failing(monkeypatch, lambda file: file.url == f"{run}/model/tokenizer.json"), pytest.raises(SystemExit):
        dbert("consolidate", run, "--out", run / "model", "--step", 1)
    assert (run / "model/model.safetensors").exists()
    for name in ("model", "clean"):
        dbert("consolidate", run, "--out", run / name)
    assert files_in(run / "model") == files_in(run / "clean")


def test_overwrite_replaces_a_model_that_has_lost_its_config_and_spares_other_files(run):
    dbert("consolidate", run, "--out", run / "model", "--step", 1)
    (run / "model/config.json").rename(run / "model/notes.txt")
    dbert("consolidate", run, "--out", run / "model", "--overwrite")
    assert Responder.from_pretrained(run / "model").reply(["i am ada"])
    assert (run / "model/notes.txt").exists()


@pytest.mark.parametrize(
    ("name", "text"),
    [("README.md", "# Mine"), ("config.json", '{"model_type": "bert"}'), ("config.json", "[]"), ("config.json", "{")],
)
def test_overwrite_replaces_nothing_in_a_folder_that_holds_no_dbert_model(run, capsys, name, text):
    own = Location(str(run / "own"))
    (own / name).publish(text.encode())
    assert f"no dbert model, and has its own {name}" in refusal(capsys, "consolidate", run, "--out", own, "--overwrite")
    assert contents(own) == {name: text.encode()}


def before_each_read(monkeypatch, change):
    """`change(folder)` comes between the check of a checkpoint's file and the reading of its weights."""

    def read_tensors(file, names):
        change(Location(file.url.rpartition("/")[0]))
        return plain_read(file, names)

    plain_read = format.read_tensors
    monkeypatch.setattr(format, "read_tensors", read_tensors)


def prune(folder):
    (folder / MANIFEST).delete()
    folder.delete_folder()


def test_a_checkpoint_that_is_pruned_in_mid_read_gives_way_to_the_one_now_latest(run, folder, capsys, monkeypatch):
    def train_on(checkpoint):
        if "step-2" in checkpoint.url:
            upload(newest, folder / "checkpoints" / newest.name)
            prune(checkpoint)

    newest = shutil.move(saved(run)[0].folder.url, run.parent / "step-3.attempt-1")
    upload(run, folder)
    before_each_read(monkeypatch, train_on)
    dbert("consolidate", folder, "--out", run / "model")
    assert "| steps | 3 of 3 |" in (run / "model/README.md").read_text()
    assert "damaged" not in capsys.readouterr().err


@pytest.mark.parametrize("step", [2, "latest"])
def test_pruning_is_named_when_no_checkpoint_can_stand_in(run, capsys, monkeypatch, step):
    before_each_read(monkeypatch, prune)
    assert "the run pruned" in refusal(capsys, "consolidate", run, "--out", run / "model", "--step", step)


def test_a_file_that_is_lost_in_mid_read_is_damage(run, capsys, monkeypatch):
    before_each_read(monkeypatch, lambda folder: (folder / "rank-00000.safetensors").delete())
    assert "is damaged" in refusal(capsys, "consolidate", run, "--out", run / "model", "--step", 2)
