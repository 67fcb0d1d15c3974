import re

import pytest

from dbert.console.durations import clock_time
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.storage import Location
from dbert.training.batches import Batches
from dbert.training.flops import useful_flop
from dbert.training.probe import TimeEstimate
from dbert.training.settings.advice import advice
from dbert.training.settings.scale import Scale
from tests.harness import prepared
from tests.jobs import train

SOUND = {"recipe": "dailydialog", "model__size": "tiny", "model__width": 32, "epochs": 8}


def scale_of(plan):
    return Scale.of(plan.settings, plan.model, plan.data, plan.epochs)


@pytest.fixture
def advised(planned, toy_data):
    def advised(**flags):
        plan = planned(**{"data": toy_data} | SOUND | flags)
        return list(advice(plan, scale_of(plan)))

    return advised


def test_the_scale_is_close_to_a_count_of_the_whole_run(planned, toy_data):
    plan = planned(data=toy_data, **SOUND | {"epochs": 3})
    [epoch] = Batches(plan.data, plan.model).at(range(plan.data.totals.packs))
    scale = scale_of(plan)
    assert scale.passes == pytest.approx(3)
    assert scale.distinct_tokens == pytest.approx(epoch.counts.reply_tokens, rel=0.1)
    counted = useful_flop(epoch.counts, plan.model, plan.settings.objectives.weights)
    assert scale.flop == pytest.approx(3 * counted, rel=0.05)


def test_a_corpus_that_is_repeated_in_a_mix_adds_no_distinct_tokens(planned, toy_corpora):
    plan = planned(data=toy_corpora, mix=(0, 0, 1), **SOUND)
    assert scale_of(plan).distinct_tokens == pytest.approx(plan.data.corpora[2].totals.reply_tokens)


def test_a_sound_plan_gets_no_advice(advised):
    assert advised() == []


@pytest.mark.parametrize(
    ("flags", "remedy"),
    [
        ({"epochs": 409}, "--epochs"),
        ({"epochs": 0.05}, "--epochs"),
        ({"batch": 900}, "--batch"),
    ],
)
def test_following_the_advice_ends_it(advised, flags, remedy):
    [sentence] = advised(**flags)
    value = re.search(rf"{remedy} ([\d.]+)", sentence)[1]
    assert advised(**flags | {remedy.removeprefix("--"): value}) == []


def test_two_pieces_of_advice_agree(advised):
    on_length, on_batch = advised(epochs="null", steps=150, batch=9000)
    assert "--epochs 8 instead of --steps" in on_length and "--epochs 8 instead of --steps" in on_batch
    assert advised(epochs=8, batch=re.search(r"--batch (\d+)", on_batch)[1]) == []


def test_advice_on_the_batch_of_a_barely_trained_model_is_for_the_longer_run(advised):
    on_length, on_batch = advised(epochs="null", steps=1, batch=150)
    assert re.search(r"--epochs [\d.]+ instead", on_length)[0] in on_batch


def test_advice_to_train_longer_keeps_within_the_passes_of_a_mix(advised, toy_data, toy_corpora, tokenizer, tmp_path):
    prepared(synthetic_dialogues(12), Location(str(tmp_path / "few")), tokenizer)
    flags = {"data": (toy_data, toy_corpora[0], tmp_path / "few"), "mix": (1, 1, 2), "model__width": 24}
    assert "passes over a corpus" in advised(**flags, epochs=1)[0]
    [sentence] = advised(**flags, epochs=0.01)
    assert advised(**flags, epochs=re.search(r"at least --epochs ([\d.]+)", sentence)[1]) == []


def test_advice_on_the_size_names_the_flags_that_would_override_it(advised):
    assert "--model.size tiny without --model.width, or" in advised(model__width=1024)[0]
    assert "--model.size tiny, or" in advised(model__size="base", model__width="null")[0]


def test_the_most_repeated_corpus_of_a_mix_decides_the_passes(advised, toy_corpora):
    assert advised(data=toy_corpora) == []
    [sentence] = advised(data=toy_corpora, mix=(1, 1, 8))
    assert "passes over a corpus" in sentence


def test_a_dry_run_warns_of_a_large_model_on_little_data(toy_data, tmp_path):
    output = train(recipe="dailydialog", model__size="large", epochs=409, data=toy_data, out=tmp_path, dry_run=True)
    assert re.search(
        r"Tokens for each parameter: [\d.]+, .*\nPasses over the data: 409.00\nFLOPs: [\d.]+e\+1\d", output
    )
    assert re.search(r"warning: 409 passes .* --epochs 8\n", output)
    assert re.search(r"warning: .* too few .* --model.size tiny", output)


@pytest.mark.parametrize(("ranks", "ds_config"), [(1, "zero2"), (2, "zero3")])
def test_a_probe_estimates_the_time_and_writes_nothing(tmp_path, ranks, ds_config):
    flags = {"steps": 4, "batch": 200, "validate_every": 3, "model__width": 32, "ds_config": ds_config}
    output = train(ranks, out=tmp_path / "run", probe=True, **flags)
    assert re.search(r"4 x [\d.]+ s of steps, and 2 x [\d.]+ s of validation", output)
    assert len(re.findall(r"^Estimated time: \d+:\d\d:\d\d$", output, re.MULTILINE)) == 1
    assert not (tmp_path / "run").exists()


def test_a_probe_of_a_stored_run_counts_what_is_left_and_changes_nothing(run, toy_data):
    before = {file: file.stat().st_mtime_ns for file in run.rglob("*")}
    assert " 2 x " in train(data=toy_data, out=run, steps=5, dry_run=True, probe=True)
    assert {file: file.stat().st_mtime_ns for file in run.rglob("*")} == before


def test_the_estimate_adds_up_its_parts_in_hours_beyond_a_day():
    assert str(TimeEstimate(61, 0.5, 200_000, 20, 10)).endswith("\nEstimated time: 27:51:01")
    assert clock_time(59.6) == "0:01:00"
