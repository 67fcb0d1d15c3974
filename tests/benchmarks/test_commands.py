import gzip
import json
import re
import sys
import time
from base64 import urlsafe_b64decode
from functools import partial
from hashlib import sha256
from zipfile import ZipFile

import numpy as np
import pytest
import torch

from benchmarks import gpu_check, retrieval, suggesting, wordpiece
from tests.harness import BIN, ROOT, finish, free_port, the_error

QUICK = ["--rounds=2", "--seconds=0.01", "--batch=160", "--ds_config=fp32"]


def benchmark(name, *arguments, status=0):
    return finish([sys.executable, "-m", f"benchmarks.{name}", *arguments], status, cwd=ROOT)


def row(output, name):
    (figures,) = re.findall(
        rf"^{name} +([\d,.]+) +([\d,]+) +([\d.]+) +([\d.]+)% +([\d.]+) *([\d.]*)", output, re.MULTILINE
    )
    return [float(figure.replace(",", "") or 1) for figure in figures]


@pytest.mark.long
def test_the_benchmark_reports_on_dbert_and_the_padded_baseline(toy_data, tmp_path):
    output = benchmark(
        "throughput", *QUICK, "--rounds=1", "--plain_micro_batches=4", "--data", toy_data, "--out", tmp_path
    )
    ours, plain = row(output, "dbert"), row(output, "plain")
    assert plain[-1] == pytest.approx(ours[0] / plain[0], rel=0.02)
    assert ours[1] / ours[0] == pytest.approx(plain[1] / plain[0], rel=0.02)  # the same tokens a sample
    assert ours[2] > plain[2]  # MUR and DUOR are useful work too


def test_bm25_follows_its_formula():
    scores = retrieval.bm25(["tea tea please", "soup", "no tea"])(["Tea?"], np.array([[0, 1, 2]]))
    idf = np.log(1 + 1.5 / 2.5)
    assert scores[0] == pytest.approx([idf * 2 * 2.2 / (2 + 1.2 * (0.25 + 0.75 * 1.5)), 0, idf])


def test_the_benchmark_of_suggestions_times_each_way(model_folder, toy_data, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(model_folder), "--data", str(toy_data), "--rounds=1", "--replies=9"])
    suggesting.main()
    assert re.search(r"Encoding 9 .*\nscore +[\d.]+ +1 .*\nsuggest, .*\nsuggest ", capsys.readouterr().out, re.DOTALL)


@pytest.mark.long
def test_the_preparing_benchmark_tells_tasks_from_serial_work():
    output = benchmark("preparing", "--dialogues", "10000", "100000", "--task_megabytes=1")
    small, large = (float(share) for share in re.findall(r"\(([\d.]+)%\)", output))
    assert 0 < large < small < 100


@pytest.mark.long
def test_the_benchmark_runs_on_several_ranks(toy_data, tmp_path):
    launcher = [BIN / "torchrun", "--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    flags = [*QUICK, "--profile", "--data", toy_data, "--out", tmp_path]
    output = finish([*launcher, "-m", "benchmarks.throughput", *flags], cwd=ROOT)
    assert "2 ranks" in output
    assert row(output, "plain")
    assert (tmp_path / "profile/table.txt").read_text() in output


@pytest.mark.long
def test_the_gpu_check_can_be_rehearsed(tmp_path):
    benchmark("gpu_check", "--rehearse", "--minutes=14", "--out", tmp_path)
    report = (tmp_path / "report.md").read_text()
    assert report.count("| passed |") == 14
    assert "a rehearsal" in report
    assert "for each of 2 ranks" in report


@pytest.mark.long
def test_the_downstream_benchmark_goes_from_the_corpus_to_its_table(corpora, tmp_path):
    for split, count in {"train": 100, "validation": 10, "test": 25}.items():
        with ZipFile(corpora / f"dailydialog/{split}.zip") as whole, ZipFile(tmp_path / f"{split}.zip", "w") as part:
            for name in whole.namelist():
                part.writestr(name, b"".join(whole.read(name).splitlines(keepends=True)[:count]))
    flags = ["--out", tmp_path / "out", "--pretrain=--model.size tiny --steps 4", "--seeds=2"]
    output = benchmark("downstream", tmp_path, *flags)
    assert len(re.findall(r"^\| (tenth|all) +\| \w+ +(\| [\d.e± -]+){5}\|$", output, re.MULTILINE)) == 8
    assert "Run " not in benchmark("downstream", tmp_path, *flags)


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine with no GPU")
def test_the_gpu_check_cannot_pass_without_a_gpu(tmp_path):
    assert "no CUDA GPU" in the_error(benchmark("gpu_check", "--out", tmp_path, status=2))


@pytest.mark.parametrize(
    ("part", "seconds", "cause"),
    [
        (lambda shell: shell.python("-c 'exit(3)'"), 60, "exit status 3"),
        (lambda shell: shell.python("-c 'import time; time.sleep(600)'"), 0.5, "time ran out"),
        (partial(gpu_check.tests, selection="--version"), 60, "no test passed"),
    ],
)
def test_a_part_of_the_gpu_check_fails_unless_it_has_run_to_its_end(part, seconds, cause):
    assert gpu_check.run("part", part, time.monotonic() + seconds).verdict == f"FAILED: {cause}"


@pytest.mark.parametrize(("chosen", "gpus"), [("", ["0", "1", "2"]), ("4,5,GPU-6f", ["4", "5", "GPU-6f"])])
@pytest.mark.parametrize("name", ["bf16_run", "fp16_run", "speed"])
def test_the_gpu_check_trains_on_every_visible_gpu(monkeypatch, name, chosen, gpus):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 3)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", chosen)
    commands = []
    monkeypatch.setattr(gpu_check.Shell, "python", lambda _, command, under: commands.append(command) or "Ranks: 1 on")
    stages = gpu_check.stages("scratch", "out", gpu_check.visible_gpus(), is_rehearsal=False)
    (part,) = (stage[name] for stage in stages if name in stage)
    assert gpu_check.run(name, part, deadline=0).verdict == "FAILED: the run did not say 'Ranks: 3 on'"
    assert json.loads(urlsafe_b64decode(re.search(r"--world_info=(\S+)", commands[0])[1])) == {"localhost": gpus}


def test_the_gpu_check_races_compiling_right_after_speed():
    _, speed, race, *_ = gpu_check.stages("scratch", "out", ["0"], is_rehearsal=False)
    assert list(speed) == ["speed"]
    assert "--against=--compile=false " in race["compile"].keywords["arguments"]


def test_the_gpu_check_keeps_each_result_when_a_later_part_runs_out_of_time():
    def code(text):
        return lambda shell: shell.python(f"-c '{text}'")

    stages = [{"quick": code("print(6 * 7)")}, {"slow": code("import time; print(7 * 8); time.sleep(600)")}]
    reports, deadline = [], time.monotonic() + 5
    assert not gpu_check.run_stages(
        [*stages, {"last": code("")}], deadline, lambda results: reports.append(gpu_check.report("", list(results)))
    )
    assert [re.findall(r"^\| (?:quick|slow|last) \| (.*?) \|", report, re.MULTILINE) for report in reports[:3]] == [
        ["not run", "not run", "not run"],
        ["passed", "not run", "not run"],
        ["passed", "FAILED: time ran out", "not run"],
    ]
    assert all(text in reports[-1] for text in ("    42", "    56", "--parts slow last"))


@pytest.mark.long
def test_time_to_quality_trains_the_baseline_and_the_default_with_their_own_flags(toy_data, tmp_path):
    flags = ["--recipe=demo", "--ds_config=fp32", f"--data={toy_data}", f"--out={tmp_path}/race"]
    output = benchmark("time_to_quality", *flags, "--baseline=--epochs 0.2", "--lengths=0.1")
    theirs, ours = (
        [float(re.sub("[,%]", "", cell)) for cell in re.search(rf"^{name} +(\d.*)", output, re.MULTILINE)[1].split()]
        for name in ("baseline", "default, 0.1 epochs")
    )
    assert sorted(re.findall(r"Optimizer: (\w+)", output)) == ["adamw", "muon"]
    assert ours[0] < theirs[0]
    seconds, perplexity_ratio, time_ratio = ours[-3:]  # from the end, since the context gain may be blank
    assert perplexity_ratio == pytest.approx(ours[1] / theirs[1], rel=0.01)
    assert (seconds - 0.5) / (theirs[-3] + 0.5) <= time_ratio <= (seconds + 0.5) / (theirs[-3] - 0.5)  # whole seconds


def test_time_to_quality_does_not_time_a_resumed_run(tmp_path):
    assert "exists" in the_error(benchmark("time_to_quality", "--lengths=1", "--out", tmp_path, status=2))


def test_the_vocabulary_of_the_results_can_be_made_again(corpora):
    text = gzip.decompress((corpora / "dailydialog/dialogues_train.txt.gz").read_bytes()).decode()
    vocabulary = json.dumps(wordpiece.train_vocabulary(text), sort_keys=True)
    assert sha256(vocabulary.encode()).hexdigest().startswith("071545d495b28d54")
