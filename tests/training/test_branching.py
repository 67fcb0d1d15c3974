"""A branch goes on from its parent's checkpoint, never writes to the parent, and outlives it."""

import json
import shutil
import signal
from collections import defaultdict
from functools import partial

import pytest
import torch

from dbert.checkpoint.card import model_card
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.order import SampleOrder
from dbert.errors import UserError
from dbert.model.settings import OBJECTIVE_NAMES
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.data.test_mixture import assert_once_an_epoch
from tests.data.test_order import packs_at
from tests.faults import at_steps, killed
from tests.harness import files_in, learning_curves, prepared
from tests.jobs import saved, saved_steps, train
from tests.released.test_released import FIRST, HERE, RELEASED, SECOND, expected_of
from tests.training.conftest import MIXED


def at_step(run, step):
    return next(each.manifest for each in saved(run) if each.manifest.progress.step == step)


def test_a_branch_reproduces_its_parent_even_if_it_is_killed_at_once_and_the_parent_deleted(mixed_run, tmp_path):
    parent, branch = shutil.copytree(mixed_run, tmp_path / "parent"), tmp_path / "branch"
    flags = {"branch": parent, "branch_step": 3, "out": branch, "ds_config": "fp32"}
    train(status=-signal.SIGKILL, fault=partial(at_steps, {4}, 0, killed), **flags)
    assert files_in(parent) == files_in(mixed_run)
    shutil.rmtree(parent)

    assert "from step 3 of" in train(**flags)
    last = saved(branch)[0].manifest
    assert last.model_copy(update={"branch": None}) == saved(mixed_run)[0].manifest  # with each file's SHA-256
    assert learning_curves(branch) == {
        tag: {step: value for step, value in curve.items() if step > 3}
        for tag, curve in learning_curves(mixed_run).items()
    }
    assert "parent" not in model_card(last, 1, "fp32")


@pytest.fixture(scope="module")
def finishing(mixed_run, toy_corpora, tmp_path_factory):
    """Two epochs of one corpus, on other ranks and with another batch, after the parent's end."""
    folder = tmp_path_factory.mktemp("finishing")
    flags = {"data": toy_corpora[1], "epochs": 2, "batch": 120, "model__dropout": 0.2, "ds_config": "zero3"}
    train(2, branch=mixed_run, out=folder, **flags)
    return folder


def test_a_branch_finishes_on_other_data_and_is_scored_on_that_alone(finishing, mixed_run, planned, toy_corpora):
    first, last = at_step(finishing, 8), saved(finishing)[0].manifest
    (corpus,) = planned(data=toy_corpora[1]).data.corpora
    assert first.progress == at_step(mixed_run, 8).progress
    assert first.score is None
    assert last.progress.packs - first.progress.packs == 2 * corpus.totals.packs
    assert (last.model["dropout"], list(last.score.corpora)) == (0.2, ["pairs"])
    share = last.progress.corpora[corpus.fingerprint].samples / last.progress.samples
    assert learning_curves(finishing)["mix/pairs"][last.progress.step] == pytest.approx(share)


def test_a_branch_onto_two_turn_dialogues_leaves_what_only_longer_ones_train_as_it_was(finishing):
    before, after = (
        {name: state for file in each.manifest.files for name, state in each.read(file).items()}
        for each in (saved(finishing)[-1], saved(finishing)[0])
    )
    for name in ("model.duor.projection.weight", "model.mur.converter.weight", "model.mur.converter.bias"):
        torch.testing.assert_close(after[name], before[name], rtol=0, atol=0)
    name = "model.context_encoder.transformer.layers.0.self_attention.query_key_value.weight"
    queries, keys, values = (after[name]["weight"] - before[name]["weight"]).chunk(3)
    assert (queries.any(), keys.any(), values.all()) == (False, False, True)


def test_a_branch_goes_on_by_its_own_command_and_by_no_other_branch(finishing, mixed_run, planned, toy_corpora):
    assert planned(branch=mixed_run, out=finishing, epochs=2) is None
    longer = planned(branch=mixed_run, out=finishing, epochs=3)
    assert longer.schedule.end_position - saved(finishing)[0].manifest.progress.packs == longer.data.totals.packs
    for other in ({"branch": mixed_run, "branch_step": 4}, {"branch": RELEASED / "run"}):
        with pytest.raises(UserError, match=f"holds a branch of {mixed_run} at step 8"):
            planned(out=finishing, **other)
    with pytest.raises(UserError, match="holds a run that is no branch"):
        planned(branch=finishing, out=mixed_run)


def test_another_mix_drops_the_weights_aloud_and_keeps_the_typed_order(mixed_run, planned, toy_corpora, caplog):
    flags = {"branch": mixed_run, "data": (toy_corpora[2], toy_corpora[0]), "more_steps": 2}
    planned(**flags)
    assert "these corpora count by size" in caplog.text
    stored = [(source.name, source.share) for source in planned(**flags, mix=(7, 3)).sources]
    assert stored == [(toy_corpora[2].name, 0.7), (toy_corpora[0].name, 0.3)]


def test_the_parents_whole_command_plans_the_parents_steps(mixed_run, planned, toy_corpora):
    flags = MIXED | {"data": toy_corpora, "mix": (0.5, 0.3, 0.2)}
    parent, branch = planned(**flags), planned(branch=mixed_run, branch_step=4, **flags)
    assert (branch.hyperparameters, branch.data.start.position) == (parent.hyperparameters, 0)
    assert [(branch.schedule.lr(step), branch.schedule.positions(step)) for step in branch.schedule.steps] == [
        (parent.schedule.lr(step), parent.schedule.positions(step)) for step in range(5, 9)
    ]


def packs_of(plan, positions):
    """Returns the packs that a run trains at these positions, by the name of their corpus."""
    data, packs = plan.data.trained, defaultdict(list)
    order = SampleOrder(data, plan.settings.seed, plan.window)
    for pack, owner in zip(packs_at(order, positions), order.corpora_at(positions), strict=True):
        packs[data.corpora[owner].name].append(pack)
    return packs


def assert_each_pack_once_an_epoch(*chain):
    """Each run of the chain ends where the next begins, and the last finishes an epoch of each of its corpora."""
    starts = [0, *(plan.parent.manifest.progress.packs for plan in chain[1:])]
    runs = list(map(packs_of, chain, map(range, starts, [*starts[1:], starts[-1] + 300])))
    for corpus in chain[-1].data.trained.corpora:
        assert_once_an_epoch([pack for run in runs for pack in run[corpus.name]], corpus)


@pytest.mark.parametrize(
    "flags", [{"batch": 100}, {"shuffle_steps": 1}, {"seed": 1}, {"mix": (1, 1, 1)}, {"mix": (1, 0, 0)}], ids=str
)
def test_parent_and_branch_train_each_pack_once_an_epoch(mixed_run, planned, toy_corpora, flags):
    parent = planned(data=toy_corpora, mix=(50, 30, 20), **MIXED)
    assert_each_pack_once_an_epoch(parent, planned(branch=mixed_run, branch_step=3, more_steps=5, **flags))


def test_a_branch_of_a_branch_finishes_the_epoch_of_a_corpus_that_was_dropped_in_between(
    mixed_run, finishing, planned, toy_corpora, toy_data
):
    parent = planned(data=toy_corpora, mix=(50, 30, 20), **MIXED)
    branch = planned(branch=mixed_run, data=toy_corpora[1], epochs=2, batch=120)
    last = planned(branch=finishing, data=(toy_data, *toy_corpora[::-1]), epochs=1, seed=1)
    assert_each_pack_once_an_epoch(parent, branch, last)
    assert planned(branch=mixed_run, out=finishing, epochs=3).window == branch.window  # as it is resumed


def released_run(folder, change):
    """Copies the run of 0.2.0 and its data, with the manifest as `change` leaves it."""
    for name in ("run", "shop", "trips"):
        shutil.copytree(HERE / SECOND / name, folder / name)
    (file,) = folder.glob("run/checkpoints/*/manifest.json")
    manifest = json.loads(file.read_text())
    for source in manifest["corpora"]:
        source["url"] = str(folder / source["name"])
    change(manifest)
    file.write_text(json.dumps(manifest))
    return folder / "run"


def test_a_released_parents_packs_are_known_as_long_as_its_data_is_there(planned, tmp_path, caplog):
    run, data = released_run(tmp_path, lambda _: None), (tmp_path / "shop", tmp_path / "trips")
    assert_each_pack_once_an_epoch(planned(out=run, data=data), planned(branch=run, data=data[0]))
    assert "repeated or skipped" not in caplog.text
    shutil.rmtree(data[1])
    assert planned(branch=run, data=data[0])
    assert "the size of trips, which cannot be found" in caplog.text


def test_a_released_branch_resumes_on_the_packs_that_it_would_have_had(planned, tmp_path):
    def as_a_branch(manifest):
        manifest["branch"] = {"parent": "/parent", "step": 4, "mix_start": manifest["progress"]}

    plan = planned(out=released_run(tmp_path, as_a_branch), data=(tmp_path / "shop", tmp_path / "trips"))
    packs = packs_of(plan, range(plan.schedule.start.packs, plan.schedule.end_position))
    named = {name: " ".join(f"{shard[6:8]}{index}" for shard, index in each) for name, each in packs.items()}
    assert named == {"shop": "480 f80 8c0 480 8c0 3d0", "trips": "a80 170 d40 710 460 990 3f0 7a0 4b0 d40"}  # 0.2.0's


def test_a_branch_decays_now_from_the_rate_that_its_parent_had(mixed_run, planned):
    schedule, before = planned(branch=mixed_run, branch_step=4, more_steps=2).schedule, learning_curves(mixed_run)
    rates = [before["train/lr"][4], *map(schedule.lr, schedule.steps)]
    assert (schedule.last_step, rates) == (6, pytest.approx([rates[0], rates[0], rates[0] / 2]))


def decay_and_rate(settings):
    return [settings[f"optimizer.{name}"] for name in ("weight_decay", "ngram_decay", "ngram_rate")]


def test_a_branch_onto_another_mix_is_regularised_as_after_init_and_one_that_cools_down_as_its_parent(
    mixed_run, finishing, planned, toy_corpora
):
    def of_branch(parent, **flags):
        return decay_and_rate(planned(branch=parent, more_steps=50, **flags).hyperparameters)

    after_init = decay_and_rate(planned(init=RELEASED / "model", data=RELEASED / "data").hyperparameters)
    assert of_branch(mixed_run, decay=1) == decay_and_rate(saved(mixed_run)[0].manifest.settings) != after_init
    assert of_branch(mixed_run, data=toy_corpora[0]) == of_branch(mixed_run, mix=(1, 0, 0)) == after_init
    assert of_branch(finishing) == of_branch(finishing, data=toy_corpora[0]) == after_init
    assert of_branch(mixed_run, mix=(1, 0, 0), optimizer__ngram_rate=2)[2] == 2
    assert (
        planned(branch=finishing, data=toy_corpora[0], epochs=5).hyperparameters["model.dropout"] == 0.2
    )  # it was chosen


@pytest.mark.parametrize(("parents", "branchs"), [(5.0, 0.5), (2.0, 2.0)])
def test_a_branch_keeps_an_ngram_rate_that_was_chosen_for_a_released_run(planned, tmp_path, parents, branchs):
    parent = released_run(tmp_path, lambda manifest: manifest["settings"].update({"optimizer.ngram_rate": parents}))
    assert planned(branch=parent, data=tmp_path / "shop").hyperparameters["optimizer.ngram_rate"] == branchs


def test_a_released_run_branches_with_the_curve_that_it_would_have_had(planned, tmp_path):
    with pytest.raises(UserError, match="has no recorded URL; give --data"):
        planned(branch=RELEASED / "run")
    train(branch=RELEASED / "run", data=RELEASED / "data", out=tmp_path, ds_config="fp32", log_every=1)
    expected = {int(step): loss for step, loss in expected_of(FIRST)["curves"]["train/loss"].items() if int(step) > 4}
    assert learning_curves(tmp_path)["train/loss"] == pytest.approx(expected, abs=1e-4)
    assert saved_steps(tmp_path) == [4, 12]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ({}, "starts at step 8, and would end there or before; give --more_steps"),
        ({"branch_step": 5}, "no checkpoint of step 5; it has 3, 4, 6, 8"),
        ({"more_steps": 1, "steps": 20}, "--more_steps sets the branch's length"),
        ({"model__layers": 3}, "--model.layers was 2, now 3"),
        *(({f"objectives__{name}": 0}, rf"--objectives.{name} was \d\.\d, now 0.0") for name in OBJECTIVE_NAMES),
        ({"objectives__duor_task": "classification"}, "--objectives.duor_task was ranking, now classification"),
        ({"optimizer__name": "adamw"}, "--optimizer.name was muon, now adamw"),
        ({"mix": (1, 1)}, r"does not match the corpora of --data \(chats, pairs, odds\)"),
    ],
)
def test_what_a_branch_cannot_do_is_refused_by_name(mixed_run, planned, flags, cause):
    with pytest.raises(UserError, match=cause):
        planned(branch=mixed_run, **flags)


def test_a_branch_keeps_its_parents_tokenizer_and_limits(mixed_run, planned, tokenizer, tmp_path):
    prepared(synthetic_dialogues(20), Location(str(tmp_path / "words")), Tokenizer.of_whole_words(["tea"]))
    prepared(synthetic_dialogues(20), Location(str(tmp_path / "short")), tokenizer, context_turns=2)
    for name, cause in [("words", "another tokenizer than --branch"), ("short", "again with --context_turns 7")]:
        with pytest.raises(UserError, match=cause):
            planned(branch=mixed_run, data=tmp_path / name, epochs=1)


def test_an_out_in_the_parent_is_refused_before_anything_is_written(mixed_run, planned, tmp_path):
    before = files_in(mixed_run)
    (tmp_path / "link").symlink_to(mixed_run)
    for out in (mixed_run, mixed_run / "branch", tmp_path / "link/branch"):
        with pytest.raises(UserError, match="never writes to its parent"):
            planned(branch=mixed_run, out=out, more_steps=1)
    assert files_in(mixed_run) == before


@pytest.mark.parametrize("flag", ["branch_step", "more_steps"])
def test_a_flag_for_a_branch_is_refused_without_one(planned, toy_data, flag):
    with pytest.raises(UserError, match=f"--{flag} .* --branch"):
        planned(data=toy_data, **{flag: 3})
