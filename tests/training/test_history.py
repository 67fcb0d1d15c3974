"""Which commands may go on with a run, or take it from a job."""

import json
import os
import shutil
import time
from functools import partial

import pytest
import torch
from safetensors.torch import load_file, save_file

from dbert import recipes
from dbert.checkpoint.attempt import Attempt, attempt_numbers
from dbert.checkpoint.format import CheckpointManifest
from dbert.data.mixture import Mixture
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.storage import Location, process
from dbert.training.settings.history import check_same_init, resumed_settings
from dbert.training.settings.settings import read_request
from tests.faults import stop_at
from tests.harness import dbert, the_error, wait_for
from tests.jobs import Job, saved, train
from tests.released.test_released import RELEASED


def test_a_live_job_that_has_not_saved_keeps_its_run_and_a_dead_one_does_not(toy_data, tmp_path):
    flags = {"data": toy_data, "out": tmp_path, "log_every": 1, "save_every": 100_000, "validate_every": 100_000}
    with Job(steps=100_000, **flags) as first:
        first.wait_to_see("step 1/")
        line = the_error(train(status=2, steps=100_000, seed=1, **flags))
        assert "in use by attempt 1, a live job with other settings (--seed was 0, now 1)" in line
        assert attempt_numbers(Location(str(tmp_path))) == [1]
        assert first.ranks[0].is_alive()
    train(steps=1, seed=1, **flags)


@pytest.fixture
def elsewhere(folder, monkeypatch):
    """An attempt on another machine, whose processes cannot be seen from here."""
    with monkeypatch.context() as other:
        other.setattr(process, "_machine", lambda: "another")
        other.setattr(process, "_birth_of", lambda _: "0")
        return Attempt.begin(folder, 1, 10, {"seed": 0})


def test_a_live_attempt_gives_way_only_to_the_same_run(folder, elsewhere):
    for last_step, seed, cause in [(10, 1, "--seed was 0, now 1"), (11, 0, "--steps was 10, now 11")]:
        with pytest.raises(UserError, match=cause):
            Attempt.begin(folder, 1, last_step, {"seed": seed})
    assert Attempt.begin(folder, 1, 10, {"seed": 0}).number == 2


def test_a_failed_start_frees_the_run_at_once(folder, elsewhere):
    elsewhere.heartbeat.end()
    assert Attempt.begin(folder, 1, 10, {"seed": 1}).number == 2


def test_an_attempt_lives_as_long_as_its_heartbeat(folder, elsewhere, monkeypatch):
    now = time.time()
    monkeypatch.setattr("dbert.checkpoint.attempt.HEARTBEAT_EVERY_SECONDS", 0.01)
    monkeypatch.setattr("dbert.checkpoint.attempt.time", type("Clock", (), {"time": lambda: now}))
    heartbeat, now = elsewhere.heartbeat, now + 3600
    assert not heartbeat.is_alive(started=now - 3600)
    heartbeat.start()
    wait_for(lambda: heartbeat.is_alive(started=0))
    with pytest.raises(UserError, match="a live job"):
        Attempt.begin(folder, 1, 10, {"seed": 1})
    heartbeat.end()


def test_another_init_is_refused_and_the_same_or_a_missing_one_is_not(run, toy_data, tmp_path):
    model, tuned = tmp_path / "model", tmp_path / "tuned"
    dbert("consolidate", run, "--out", model)
    copy, other = (shutil.copytree(model, tmp_path / name) for name in ("copy", "other"))
    weights = load_file(other / "model.safetensors")
    save_file(weights | {min(weights): torch.ones_like(weights[min(weights)])}, other / "model.safetensors")
    flags = {"recipe": "finetune", "data": toy_data, "out": tuned, "steps": 1}
    train(init=model, **flags)
    assert f"started from {model}, and --init {other}" in the_error(train(status=2, init=other, **flags))

    def check(init, of=tuned):
        settings = read_request([f"--init={init}"] if init else []).settings
        check_same_init(settings, Mixture.open([Location(str(toy_data))]), saved(of)[0].manifest)

    shutil.rmtree(model)
    for init in (None, copy, model):
        check(init)
    shutil.copytree(other, model)
    for init, of in [(model, tuned), ("none", tuned), (tmp_path / "misspelt", tuned), (copy, run)]:
        with pytest.raises(UserError, match="drop --init"):
            check(init, of)


@pytest.fixture
def changed_recipe(tmp_path):
    (tmp_path / "later.yaml").write_text(
        "{model: {size: base, token_turns: 2}, epochs: 40, batch: 999, lr: 0.5, optimizer: {clip: 9}}"
    )
    return tmp_path / "later.yaml"


def upgrade(recipe):
    recipes.RECIPES["dailydialog"] = recipe


def test_a_run_resumes_as_it_began_whatever_its_recipe_has_become(toy_data, tmp_path, changed_recipe):
    flags = {"recipe": "dailydialog", "data": toy_data, "out": tmp_path / "run"}
    train(status=os.EX_TEMPFAIL, fault=partial(stop_at, 1), model__size="tiny", epochs=0.15, keep=7, **flags)
    assert "so they are the run's: --batch 88" in train(fault=partial(upgrade, changed_recipe), **flags)
    last, *_, first = (checkpoint.manifest for checkpoint in saved(tmp_path / "run"))
    assert (last.settings, last.model, last.progress.step) == (first.settings, first.model, first.last_step)
    assert last.command.routine["keep"] == 7
    assert "--batch was 88, now 999" in the_error(train(status=2, **flags | {"recipe": changed_recipe}))
    assert "--batch was 88, now 24576" in the_error(train(status=2, **flags | {"recipe": "weibo"}))


def released_data():
    return Mixture.open([Location(str(RELEASED / "data"))])


def released_manifest(folder, **changes):
    stored = json.loads((RELEASED / "run/checkpoints/step-4.attempt-1/manifest.json").read_text())
    (folder / "manifest.json").write_text(
        json.dumps(stored | {key: change(stored[key]) for key, change in changes.items()})
    )
    return CheckpointManifest.find(Location(str(folder)))


def test_a_released_run_gives_the_settings_and_the_length_that_it_did_not_record(tmp_path, changed_recipe, monkeypatch):
    monkeypatch.setitem(recipes.RECIPES, "dailydialog", changed_recipe)
    split = released_data().corpora[0].train
    totals = split.manifest.totals.model_copy(update={"packs": 23, "samples": 920})
    data = Mixture.of(Split(split.folder, split.manifest.model_copy(update={"totals": totals})))
    later = ("model.token_turns", "model.copying", "model.shared_embeddings", "model.attention_dropout")
    manifest = released_manifest(
        tmp_path, settings=lambda all_: {key: all_[key] for key in all_ if key not in later} | {"model.dropout": 0.1}
    )
    settings = resumed_settings(read_request(["--recipe=dailydialog", "--data=d"]), manifest, data)
    assert [settings.hyperparameters()[key] for key in later] == [0, False, False, 0.1]
    assert (settings.schedule.epochs, settings.schedule.batch, settings.optimizer.clip) == (2, 160, 1)


def test_an_objective_that_a_stored_run_does_not_name_stays_off(tmp_path):
    manifest = released_manifest(tmp_path, settings=lambda all_: {k: all_[k] for k in all_ if k != "objectives.duor"})
    settings = resumed_settings(read_request(["--data=d"]), manifest, released_data())
    assert settings.objectives.weights.keys() == {"nug", "mur"}
    assert settings.hyperparameters().items() <= manifest.settings.items()


@pytest.mark.parametrize("rates", ["{tiny: 0.003}", "{base: 0.5}"])
def test_a_runs_first_model_still_overrides_the_users_own_recipe(tmp_path, rates):
    (tmp_path / "mine.yaml").write_text(f"{{model: {{size: base, token_turns: 2}}, lr_by_size: {rates}}}")
    data = released_data()
    manifest, asked = released_manifest(tmp_path), read_request([f"--recipe={tmp_path}/mine.yaml", "--data=d"])
    assert resumed_settings(asked, manifest, data).hyperparameters().items() <= manifest.settings.items()


def test_a_repeated_command_whose_recipe_has_a_rate_resumes_at_it_despite_rates_by_size(tmp_path):
    asked = read_request(["--recipe=paper-dailydialog", "--data=d", "--lr_by_size={tiny: 0.5}"])
    manifest = released_manifest(tmp_path, settings=lambda all_: all_ | {"lr": asked.settings.schedule.lr})
    assert resumed_settings(asked, manifest, released_data()).schedule.lr == 5e-5


def test_a_run_that_gives_its_recipe_stays_in_the_folder_that_it_was_found_in(tmp_path):
    data = released_data()
    manifest = released_manifest(tmp_path)
    manifest = manifest.model_copy(update={"command": manifest.command.model_copy(update={"recipe": "weibo"})})
    settings = resumed_settings(read_request(["--data=d"]), manifest, data)
    assert (settings.recipe, settings.out.url) == ("weibo", "runs/demo")


def test_a_released_run_refuses_an_init_of_another_shape(tmp_path):
    data, settings = (
        released_data(),
        read_request([f"--init={RELEASED}/model"]).settings,
    )
    check_same_init(settings, data, released_manifest(tmp_path))
    check_same_init(settings, data, released_manifest(tmp_path, settings=lambda all_: all_ | {"model.size": "small"}))
    with pytest.raises(UserError, match="started from a dbert model"):
        check_same_init(settings, data, released_manifest(tmp_path, model=lambda model: model | {"hidden_size": 32}))
