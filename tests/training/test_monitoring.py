"""What users see of a run, and of their machine."""

import gzip
import html
import json
import math
import os
import re
import shutil
import time
from functools import partial
from statistics import median
from urllib.request import Request, urlopen

import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.plugin_util import markdown_to_safe_html

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.events import EventLog
from dbert.data.mixture import Mixture
from dbert.model.config import DialogBertConfig
from dbert.storage import Location
from dbert.training import monitor
from dbert.training.batches import Batches
from dbert.training.flops import useful_flop
from tests.faults import at_steps, stop_at
from tests.harness import BIN, curves, free_port, printed, refusal, serving, wait_for
from tests.jobs import saved, train
from tests.released.test_released import RELEASED


def texts(run):
    events = EventAccumulator(f"{run}/tensorboard").Reload()
    points = [point for tag in events.Tags()["tensors"] if "replies" in tag for point in events.Tensors(tag)]
    return {point.step: point.tensor_proto.string_val[0].decode() for point in points}


def test_each_validation_shows_replies_unless_they_are_switched_off(run, toy_data, tmp_path):
    assert [text.count("    >") for text in texts(run).values()] == [8, 8, 8]
    train(data=toy_data, out=tmp_path / "private", steps=1, sample_replies=False)
    assert 1 in curves(tmp_path / "private")["valid/perplexity"]
    assert not texts(tmp_path / "private")


def test_the_norms_of_the_groups_are_those_of_the_saved_weights_and_of_their_change(run):
    after, before, _ = (dict(checkpoint.weights()) for checkpoint in saved(run))
    shown = {tag: curve[3] for tag, curve in curves(run).items() if tag.startswith("norm/")}
    for kind, tensors in {"weights": after, "update": {name: after[name] - before[name] for name in after}}.items():
        norms = {name: tensor.double().norm().item() for name, tensor in tensors.items()}
        groups = (shown[f"norm/{kind}/{group}"] for group in ("matrices", "embeddings", "ngrams", "others"))
        assert math.hypot(*groups) == pytest.approx(math.hypot(*norms.values()), rel=1e-5)
        assert shown[f"norm/{kind}/ngrams"] == pytest.approx(norms["model.decoder.ngrams.weight"], rel=1e-5)


def with_a_slow_second_rank():
    monitor.peak_flops = lambda *_: (1e12, "")
    at_steps([3, 4], 1, lambda loss: time.sleep(2) or loss)


def test_mfu_follows_the_throughput_and_a_slow_rank_is_named(toy_data, tmp_path):
    flags = {"steps": 4, "batch": 360, "log_every": 2, "sample_replies": False, "narrow": True}
    train(2, fault=with_a_slow_second_rank, data=toy_data, out=tmp_path, **flags)
    shown = {tag: curve[4] for tag, curve in curves(tmp_path).items()}
    assert shown["perf/slowest_rank"] == 1
    assert 0 < shown["perf/slowest_rank_lag"] <= 0.5  # which it would be if the other took no time at all

    model = DialogBertConfig.from_dict(saved(tmp_path)[0].manifest.model)
    (batch,) = Batches(Mixture.open([Location(str(toy_data))]), model).at(range(8, 16))
    flop_a_sample = useful_flop(batch.counts, model, ["nug", "mur", "duor", "contrast"]) / batch.counts.samples
    assert shown["perf/mfu"] == pytest.approx(shown["perf/samples_per_second"] * flop_a_sample / 2e12, rel=0.02)


def test_replies_are_never_rendered_as_markup(tmp_path):
    lines = ["- ![a](http://127.0.0.1/a.png) <b>b</b> **c**", "- d\n\n# e\r| f |", "- ```", "", "> [g]: h &amp; ```"]
    events = EventLog(Attempt.begin(Location(str(tmp_path)), 1, 1), first_step=1)
    events.add_text(1, "replies", lines)
    events.close()
    (shown,) = re.fullmatch(r"<pre><code>([^<]*)</code></pre>", markdown_to_safe_html(texts(tmp_path)[1])).groups()
    assert html.unescape(shown).split() == " ".join(lines).split()


def test_inspect_tells_where_a_run_stands(toy_data, folder, capsys):
    def inspect(*flags):
        return printed(capsys, "inspect", folder.url, *flags)

    flags = {"data": toy_data, "out": folder.url, "steps": 6, "log_every": 1, "validate_every": 2, "warmup": 1}
    train(2, os.EX_TEMPFAIL, fault=partial(stop_at, 3), env={"SLURM_JOB_ID": 77}, **flags)
    assert re.match(r"Step 3 of 6: 0:\d\d:\d\d left, as of .*\nDuration: 0:\d\d:\d\d\nThroughput: ", inspect())
    assert "\nBest: step 2, perplexity" in inspect()
    first = json.loads(inspect("--json"))["seconds"]
    assert "world size 2, Slurm job 77" in inspect()

    started_at = time.time()
    train(**flags)
    status = json.loads(inspect("--json"))
    assert first < status["seconds"] <= first + time.time() - started_at + 1  # a claim's time is in whole seconds
    speeds = curves(folder.url)["perf/samples_per_second"]
    assert status["samples_per_second"] == pytest.approx(median(speeds[step] for step in (4, 5, 6)))
    assert (status["step"], status["finished"], status["hours_left"]) == (6, True, 0)
    assert [attempt["ranks"] for attempt in status["attempts"]] == [2, 1]
    assert [checkpoint["step"] for checkpoint in status["checkpoints"]] == [3, 4, 6]
    assert status["best"]["perplexity"] == pytest.approx(min(curves(folder.url)["valid/perplexity"].values()))


def test_inspect_compares_runs_by_their_scores_and_the_settings_that_differ(run, mixed_run, toy_data, capsys):
    runs = (run, mixed_run, RELEASED / "run")
    lines = printed(capsys, "inspect", *runs).splitlines()
    rows = {name: cells for name, *cells in (re.split(r"  +", line) for line in lines)}
    score = saved(mixed_run)[0].manifest.score
    assert rows["step"] == ["3 of 3", "8 of 8", "4 of 12"]
    assert rows["pairs: perplexity"] == ["-", f"{score.corpora['pairs'].perplexity:.2f}", "-"]
    assert (rows["--mix"], rows["--batch"]) == (["-", "0.5 0.3 0.2", "-"], ["64", "240", "160"])
    assert "--seed" not in rows
    assert "validated on different data" in lines[-1]

    _, mixed, _ = json.loads(printed(capsys, "inspect", *runs, "--json"))["runs"]
    assert (mixed["score"], mixed["settings"]["batch"]) == ({"step": 8, **score.model_dump()}, 240)
    assert f"{toy_data} holds no run" in refusal(capsys, "inspect", run, toy_data)


def test_inspect_shows_the_init_by_its_name(run, mixed_run, capsys):
    newest = saved(run)[0]
    command = newest.manifest.command.model_copy(update={"init": "models/chat"})
    settings = newest.manifest.settings | {"init": "0123456789abcdef"}
    newest.manifest.model_copy(update={"command": command, "settings": settings}).publish(newest.folder)
    assert re.search(r"--init +models/chat@012345 +-\n", printed(capsys, "inspect", run, mixed_run) + "\n")


def test_tensorboard_lists_each_run_with_its_settings_and_its_scores(run, mixed_run):
    shutil.copytree(mixed_run, run.parent / "mixed")
    port, query = free_port(), {"allowedStatuses": ["STATUS_UNKNOWN"], "sliceSize": 9}

    def trials():
        url = f"http://127.0.0.1:{port}/data/plugin/hparams/session_groups"
        with urlopen(Request(url, json.dumps(query).encode(), {"Content-Type": "application/json"})) as answer:
            groups = json.load(answer).get("sessionGroups", [])
        metrics = [{each["name"]["tag"]: each["value"] for each in group["metricValues"]} for group in groups]
        found = {
            group["hparams"]["batch"]: (group["hparams"], each) for group, each in zip(groups, metrics, strict=True)
        }
        return len(found) == 2 and found[240][1].get("valid/perplexity") == pytest.approx(score.perplexity) and found

    score = saved(mixed_run)[0].manifest.score
    with serving([BIN / "tensorboard", "--logdir", run.parent, "--host=127.0.0.1", f"--port={port}"], port):
        hparams, metrics = wait_for(trials, seconds=60, pause=0.2)[240]
    assert (hparams["mix"], hparams["steps"], hparams["optimizer.name"]) == ("0.5 0.3 0.2", 8, "muon")
    assert metrics["valid/chats/perplexity"] == pytest.approx(score.corpora["chats"].perplexity)


def test_a_profile_has_a_trace_and_a_table_and_no_pass_in_it_reads_a_value(toy_data, bucket):
    folder = Location(bucket)
    output = train(2, data=toy_data, out=folder.url, steps=6, batch=160, profile=True)
    table = (folder / "profile/table.txt").read().decode()
    assert table in output
    assert re.search(r"^3 profiled steps.*^forward .*^aten::mm .*step 6/6", output, re.MULTILINE | re.DOTALL)
    events = json.loads(gzip.decompress((folder / "profile/trace.json.gz").read()))["traceEvents"]
    passes, reads = (
        [event for event in events if event["name"] in names]
        for names in (("forward", "backward"), ("aten::_local_scalar_dense",))
    )
    assert len(passes) == 6
    tests = [event for event in events if event["name"] == "aten::is_nonzero"]
    assert len(tests) == 3  # one a step, of whether to skip the update
    assert not [read for read in reads for one in passes if one["ts"] < read["ts"] < one["ts"] + one["dur"]]


def test_inspect_points_from_a_split_to_its_data_set(toy_data, capsys):
    assert "inspect the whole data set" in refusal(capsys, "inspect", toy_data / "train")


def test_the_doctor_tries_storage_and_fails_only_for_what_training_needs(bucket, capsys):
    verdicts = dict(line.split()[:2] for line in printed(capsys, "doctor", f"{bucket}/run").splitlines())
    assert list(verdicts) == ["versions", "GPUs", "nvcc", "kernels", "apex", "storage"]
    assert (verdicts["versions"], verdicts["storage"]) == ("ok", "ok")
    assert Location(bucket).children() == []
    assert "storage: cannot write s3://no-such-bucket/" in refusal(capsys, "doctor", "s3://no-such-bucket/run")


def test_the_doctor_names_a_library_of_the_wrong_version(monkeypatch, capsys):
    monkeypatch.setattr("importlib.metadata.requires", lambda _: ["deepspeed<0.1"])
    assert "dbert needs deepspeed<0.1" in refusal(capsys, "doctor")
