"""Which checkpoints are kept, taken and passed over."""

import json
import shutil

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.storage import Location
from tests.harness import curves, dbert, prepared, printed, refusal, the_error
from tests.jobs import saved, saved_steps, train
from tests.training.conftest import SHORT, make_best


def damage(file, how):
    content = file.read_bytes()
    if how == "missing":
        file.unlink()
    else:
        file.write_bytes(content[:-9] if how == "cut" else content[:-1] + bytes([content[-1] ^ 1]))


def test_the_last_few_and_the_best_are_kept_and_leftovers_cleared(run, toy_data):
    make_best(run, 1)
    (run / "checkpoints/step-4.attempt-1").mkdir()
    (run / "checkpoints/step-4.attempt-1/rank-00000.safetensors").write_bytes(b"half")
    (run / "checkpoints/notes.txt").write_text("a user's own")
    train(data=toy_data, out=run, keep=1, **SHORT | {"steps": 7})
    names = ["notes.txt", "step-1.attempt-1", "step-6.attempt-2", "step-7.attempt-2"]
    assert sorted(child.name for child in (run / "checkpoints").iterdir()) == names


@pytest.mark.parametrize("change", ["split", "packs"])
def test_the_best_is_the_best_on_the_latest_validation_packs(run, toy_data, tokenizer, tmp_path, capsys, change):
    make_best(run, 1)
    data, flags = shutil.copytree(toy_data, tmp_path / "data"), SHORT | {"keep": 2, "validate_every": 2}
    if change == "split":
        prepared(synthetic_dialogues(30, seed=5), Location(str(data)), tokenizer, split="validation", overwrite=True)
    else:
        flags["validate_packs"] = 2
    output = train(2, data=data, out=run, **flags | {"steps": 4, "keep": 9})
    scores = {checkpoint.name: checkpoint.manifest.score.perplexity for checkpoint in saved(run)}
    assert list(scores.values()) == sorted(scores.values())
    assert f"step-1.attempt-1 has a perplexity of {scores['step-1.attempt-1']:.2f}" in output

    assert "has a perplexity of" not in train(data=data, out=run, **flags | {"steps": 6})
    assert saved_steps(run) == [5, 6]
    assert json.loads(printed(capsys, "inspect", run, "--json"))["best"]["step"] == 6

    train(data=toy_data, out=run, **SHORT | {"steps": 7, "validate_packs": 3, "keep": 9})
    assert "step-6.attempt-3 has a perplexity of" in train(data=data, out=run, **flags | {"steps": 8, "keep": 9})
    assert len({checkpoint.manifest.validation for checkpoint in saved(run)}) == 1


def test_saves_fall_due_by_minutes_and_by_a_new_best_score(toy_data, tmp_path):
    flags = {"data": toy_data, "steps": 5, "save_every": 100, "keep": 100, "warmup": 1}
    train(2, out=tmp_path / "minutes", save_minutes=1e-6, **flags)
    assert saved_steps(tmp_path / "minutes") == [1, 2, 3, 4, 5]
    train(out=tmp_path / "best", validate_every=2, **flags)
    assert saved_steps(tmp_path / "best") == [2, 4, 5]


@pytest.mark.parametrize(
    ("name", "how"),
    [
        ("rank-00000.safetensors", "altered"),
        ("rank-00000.safetensors", "missing"),
        ("tokenizer.json", "cut"),
        ("manifest.json", "cut"),
    ],
)
def test_a_damaged_checkpoint_is_named_and_the_one_before_it_is_used(run, toy_data, capsys, name, how):
    file, earlier = run / "checkpoints/step-3.attempt-1" / name, run / "checkpoints/step-2.attempt-1"
    sound, losses = saved(run)[0].manifest, curves(run)["train/loss"]
    damage(file, how)
    if how != "altered":
        status = json.loads(printed(capsys, "inspect", run, "--json"))
        assert (status["finished"], status["best"]["step"], str(file) in status["damaged"][0]) == (False, 2, True)
    dbert("consolidate", run, "--out", run / "model")
    for output in (capsys.readouterr().err, train(data=toy_data, out=run, **SHORT)):
        (warning,) = (line for line in output.splitlines() if str(file) in line)
        assert warning.endswith(f"using {earlier}")
    assert (saved(run)[0].manifest, curves(run)["train/loss"]) == (sound, losses)


@pytest.mark.parametrize("name", ["rank-00000.safetensors", "manifest.json"])
def test_a_run_with_no_sound_checkpoint_stops_and_deletes_nothing(run, toy_data, capsys, name):
    for file in run.glob(f"checkpoints/*/{name}"):
        damage(file, "cut")
    before = sorted(run.glob("checkpoints/*/*"))
    assert "No sound checkpoint" in the_error(train(2, status=2, data=toy_data, out=run, **SHORT))
    assert "No sound checkpoint" in refusal(capsys, "consolidate", run, "--out", run / "model")
    assert sorted(run.glob("checkpoints/*/*")) == before


def test_a_checkpoint_from_a_newer_dbert_is_refused_and_not_passed_over(run, toy_data):
    file = run / "checkpoints/step-3.attempt-1/manifest.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | {"version": 99}))
    assert "upgrade dbert" in the_error(train(status=2, data=toy_data, out=run, **SHORT))
