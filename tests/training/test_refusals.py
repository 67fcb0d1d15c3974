"""What a run does not do, and how it says so."""

import os
import shutil
from functools import partial

import pytest

from dbert.checkpoint.attempt import Attempt, attempt_numbers
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.errors import UserError
from dbert.storage import Location
from tests.faults import stop_at
from tests.harness import deepspeed, finish, prepared, the_error
from tests.jobs import Job, saved, saved_steps, train
from tests.training.conftest import SHORT


def attempts(run):
    return attempt_numbers(Location(str(run)))


def test_a_shard_that_one_rank_finds_altered_ends_all_ranks_in_one_line(toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    shard = min((data / "train").glob("*.tar"))
    shard.write_bytes(shard.read_bytes()[:1000] + b"!" + shard.read_bytes()[1001:])
    line = the_error(train(2, status=2, data=data, out=tmp_path / "run", epochs=1, batch=1000))
    assert f"{shard} is damaged" in line


def test_a_missing_shard_is_found_before_the_run_begins(toy_data, tmp_path):
    data = shutil.copytree(toy_data, tmp_path / "data")
    shard = max((data / "train").glob("*.tar"))
    shard.unlink()
    assert f"{shard} is missing" in the_error(train(status=2, data=data, out=tmp_path / "run"))
    assert not (tmp_path / "run").exists()


def test_a_misspelt_flag_shows_once_on_two_ranks():
    assert "did you mean --epochs?" in the_error(finish(deepspeed(2, epoch=1), status=2))


def test_a_new_fine_tune_needs_a_model(toy_data, tmp_path):
    assert "needs --init" in the_error(train(status=2, recipe="finetune", data=toy_data, out=tmp_path))


def test_a_wrong_data_url_is_named(s3_server, tmp_path):
    line = the_error(train(status=2, data="s3://no-such-bucket/data", out=tmp_path))
    assert "s3://no-such-bucket/data has no train split" in line


def test_a_finished_run_says_so_and_claims_nothing(run, toy_data):
    assert "has finished, at step 3" in train(data=toy_data, out=run, **SHORT)
    assert attempts(run) == [1]


def test_other_data_or_settings_are_refused_with_the_difference(run, tokenizer, tmp_path):
    prepared(synthetic_dialogues(50, seed=1), Location(str(tmp_path / "other")), tokenizer)
    output = train(status=2, data=tmp_path / "other", out=run, steps=4, warmup=1, seed=7)
    assert "--seed was 0, now 7; --data was" in the_error(output)
    assert "has no validation split" in output
    assert attempts(run) == [1]


def test_an_unfinished_run_is_not_made_shorter(toy_data, tmp_path):
    flags = {"data": toy_data, "out": tmp_path, "warmup": 1}
    train(status=os.EX_TEMPFAIL, fault=partial(stop_at, 3), steps=9, **flags)
    for steps in (2, 8):
        assert f"it was 9 steps, now {steps}" in the_error(train(status=2, steps=steps, **flags))
    assert attempts(tmp_path) == [1]


def test_a_dry_run_prints_the_plan_and_leaves_a_run_as_it_was(run, toy_data):
    before = sorted(run.rglob("*"))
    output = train(2, data=toy_data, out=run, dry_run=True, **SHORT | {"steps": 10})
    assert sorted(run.rglob("*")) == before
    for line in ("--model.size tiny", "  --lr 0.0027", "Steps left: 7 of 10", "Memory a GPU"):
        assert output.count(line) == 1
    megabytes = float(output.split("Checkpoint size: ")[1].split()[0])
    assert megabytes == pytest.approx(saved(run)[0].manifest.files[0].size / 1e6, abs=0.1)


@pytest.mark.parametrize(("method", "verb"), [("PUT", "write"), ("DELETE", "delete")])
def test_the_preflight_finds_a_missing_permission(toy_data, bucket, proxy, method, verb):
    proxy.choose = lambda asked, _: "403" if asked == method else None
    output = train(status=2, env=proxy.env, data=toy_data, out=f"{bucket}/run")
    assert f"cannot {verb} {bucket}/run/probe-" in the_error(output)
    assert attempts(f"{bucket}/run") == []


def test_apex_is_asked_for_by_name_where_it_is_missing(toy_data, tmp_path):
    assert "github.com/NVIDIA/apex" in the_error(train(status=2, data=toy_data, out=tmp_path, apex=True))


def test_a_job_whose_run_was_taken_over_commits_nothing_more(toy_data, tmp_path):
    # With NUG off, so that a frozen decoder is trained past and saved too.
    flags = {"data": toy_data, "out": tmp_path, "steps": 100_000, "save_every": 5, "objectives__nug": 0, "keep": 1000}
    with Job(**flags) as first:
        first.wait_to_see("saved")
        with Job(**flags) as second:
            assert "attempt 2 has taken over" in the_error(first.finish(2))
            second.wait_to_see("saved")
            resumed_at = int(second.output.split("checkpoints/step-")[1].split(".")[0])
    of_first = [c.manifest.progress.step for c in saved(tmp_path) if c.folder.url.endswith("attempt-1")]
    assert max(of_first) <= resumed_at + 5  # a commit may have been under way
    assert all(checkpoint.is_sound() for checkpoint in saved(tmp_path))
    assert saved_steps(tmp_path)[-1] > resumed_at


def test_an_out_folder_that_ranks_do_not_share_is_noticed(tmp_path):
    here, there = Location(str(tmp_path / "node1")), Location(str(tmp_path / "node2"))
    attempt, _ = Attempt.begin(here, 2, 10), Attempt.begin(there, 2, 10)
    attempt.check_visible()
    with pytest.raises(UserError, match="shared or object storage"):
        Attempt(there, attempt.number, attempt.claim).check_visible()
