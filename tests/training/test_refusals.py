"""What a run does not do, and how it says so."""

import shutil
import subprocess

import pytest

from dbert.checkpoint.attempt import Attempt
from dbert.checkpoint.format import checkpoints
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.prepare import PrepareSettings, prepare
from dbert.errors import UserError
from dbert.storage import Location
from tests.harness import dbert, refusal, running, the_error, train, trainer, wait_for

SHORT = {"steps": 2, "save_every": 1, "validate_every": 1}


@pytest.fixture(scope="module")
def finished(toy_data, tmp_path_factory):
    folder = tmp_path_factory.mktemp("finished")
    train(data=toy_data, out=folder, **SHORT)
    return folder


@pytest.fixture
def run(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def attempts(run):
    return [file.name for file in (run / "attempts").iterdir()]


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
    assert "did you mean --epochs?" in the_error(train(2, status=2, epoch=1))


def test_a_wrong_data_url_is_named(s3_server, tmp_path):
    line = the_error(train(status=2, data="s3://no-such-bucket/data", out=tmp_path))
    assert "s3://no-such-bucket/data has no train split" in line


def test_a_finished_run_says_so_and_claims_nothing(run, toy_data):
    assert "has finished, at step 2" in train(data=toy_data, out=run, **SHORT)
    assert attempts(run) == ["attempt-1"]


def test_other_data_or_settings_are_refused_with_the_difference(run, tokenizer, tmp_path):
    prepare(synthetic_dialogues(50, seed=1), Location(str(tmp_path / "other")), tokenizer, PrepareSettings())
    output = train(status=2, data=tmp_path / "other", out=run, steps=4, seed=7)
    assert "--seed was 0, now 7; --data was" in the_error(output)
    assert "has no validation split" in output
    assert attempts(run) == ["attempt-1"]


def test_a_damaged_checkpoint_is_named_and_never_loaded(run, toy_data, capsys):
    file = run / "checkpoints/step-2.attempt-1/rank-00000.safetensors"
    file.write_bytes(file.read_bytes()[:-1] + b"\xff")
    assert f"{file} is damaged" in the_error(train(status=2, data=toy_data, out=run, steps=4))
    assert f"{file} is damaged" in refusal(capsys, "consolidate", run, "--out", run / "model")


def test_a_job_whose_run_was_taken_over_commits_nothing_more(toy_data, tmp_path):
    # With NUG off, so that a frozen decoder is trained past and saved too.
    command = trainer(data=toy_data, out=tmp_path, steps=100_000, save_every=5, objectives__nug=0)
    run = Location(str(tmp_path))
    with running(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as job:
        wait_for(lambda: next(checkpoints(run), None))
        Attempt.claim(run)
        at_most = next(checkpoints(run)).manifest.progress.step + 5  # a commit may have been under way
        assert "attempt 2 has taken over" in the_error(job.communicate(timeout=120)[0])
    assert next(checkpoints(run)).manifest.progress.step <= at_most


def test_an_out_folder_that_ranks_do_not_share_is_noticed(tmp_path):
    here, there = Location(str(tmp_path / "node1")), Location(str(tmp_path / "node2"))
    attempt, _ = Attempt.claim(here), Attempt.claim(there)
    attempt.check_visible()
    with pytest.raises(UserError, match="shared or object storage"):
        Attempt(there, attempt.number, attempt.token).check_visible()


def test_consolidate_takes_a_step_and_replaces_no_model_unasked(run, toy_data, capsys):
    def weights(*flags):
        dbert("consolidate", run, "--out", run / "model", *flags)
        return (run / "model/model.safetensors").read_bytes()

    latest = weights()
    assert weights() == latest
    assert "--overwrite" in refusal(capsys, "consolidate", run, "--out", run / "model", "--step", 1)
    first = weights("--step", 1, "--overwrite")
    assert first != latest
    second_score, first_score = (saved.manifest.score.perplexity for saved in checkpoints(Location(str(run))))
    assert weights("--step", "best", "--overwrite") == (latest if second_score <= first_score else first)
    assert "it has 1, 2" in refusal(capsys, "consolidate", run, "--out", run / "other", "--step", 3)
    assert "has no checkpoint" in refusal(capsys, "consolidate", toy_data, "--out", run / "other")
