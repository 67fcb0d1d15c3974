import re
import sys
from pathlib import Path

import pytest
import yaml

from benchmarks.study.__main__ import main
from benchmarks.study.grid import GRIDS, Grid, Run, Study
from benchmarks.study.results import Result, Scores, deciding
from benchmarks.study.workers import Workers, locked
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.settings import read_settings
from tests.harness import ROOT, files_in, finish, the_error

FLAGS = "--model.size tiny --steps 8 --batch 80 --ds_config fp32 --validate_packs 2"
VARIANTS = {
    "ours": {"lr": [1e-3, 2e-3, 4e-3], "seeds": 2},
    "shallow": {"flags": "--model.context_layers 1", "lr": "ours"},
}


@pytest.fixture
def study(toy_data, tmp_path):
    return Study(Grid(flags=FLAGS, variants=VARIANTS), str(toy_data), tmp_path / "out", [])


def grid_file(folder, variants):
    (folder / "grid.yaml").write_text(yaml.safe_dump({"flags": FLAGS, "variants": variants}, sort_keys=False))
    return folder / "grid.yaml"


def command(study, *more):
    return [f"--grid={grid_file(study.out.parent, VARIANTS)}", f"--data={study.data}", f"--out={study.out}", *more]


def store(study, run, validation, test=None):
    """A result that no training made."""
    fingerprint = Split.open(Location(study.data), "train").manifest.fingerprint
    scores = {
        split: Scores(perplexity=value, perplexity_per_sample=value - 1, context_gain=0.2)
        for split, value in (("validation", validation), ("test", test))
        if value
    }
    settings = deciding(read_settings(study.arguments(run)), None, fingerprint)
    result = Result(
        settings=settings, device="a CPU", parameters=10**6, steps=8, curve=[(30, 50), (90, 40)], scores=scores
    )
    study.file(run).publish(result.encode())


def test_other_seeds_and_variants_wait_for_the_rate_that_is_best_on_validation(study):
    sweep = list(study.unfinished())
    assert sweep == [Run("ours", lr, 0) for lr in (1e-3, 2e-3, 4e-3)]
    for run, validation, test in zip(sweep, (31, 30, 32), (29, 33, 28), strict=True):
        store(study, run, validation, test)
    assert list(study.unfinished()) == [Run("ours", 2e-3, 1), Run("shallow", 2e-3, 0)]


def test_the_report_has_the_spread_over_seeds_and_says_what_is_missing(study):
    for lr, seed, perplexity in [(1e-3, 0, 35), (2e-3, 0, 30), (4e-3, 0, 36), (2e-3, 1, 32)]:
        store(study, Run("ours", lr, seed), perplexity)
    main(command(study, "--report"))
    table = re.sub(" +", " ", (study.out / "table.md").read_text())
    assert "| ours | 0.002 | 2 | 1.00M | 8 | 1.5 | 31.00 ± 1.41 | 30.00 ± 1.41 | 20.0% ± 0.0% |" in table
    assert "| ours | 0.004 | 36.00 |" in table
    assert "Not finished: shallow." in table
    assert (study.out / "curves.png").read_bytes().startswith(b"\x89PNG")


def test_a_result_of_other_settings_is_refused_and_kept(study):
    store(study, Run("ours", 1e-3, 0), 30)
    before = study.file(Run("ours", 1e-3, 0)).read()
    with pytest.raises(UserError, match="steps was 8, now 9"):
        main(command(study, "--steps=9"))
    assert study.file(Run("ours", 1e-3, 0)).read() == before


def test_workers_take_each_run_once_and_leave_what_another_has_locked(study, monkeypatch):
    taken = []
    monkeypatch.setattr(Workers, "_run", lambda _, run: (taken.append(run), store(study, run, 30 + run.lr)))
    for run in study.sweep("ours"):
        store(study, run, 30 + run.lr)
    with locked(study, str(Run("shallow", 1e-3, 0))):
        Workers(study, 3).work()
    assert taken == [Run("ours", 1e-3, 1)]


@pytest.mark.parametrize("name", GRIDS)
def test_each_variant_of_a_shipped_grid_is_another_run(name, toy_data, tmp_path):
    study = Study(Grid.read(name), str(toy_data), tmp_path, [])
    runs = {
        str(deciding(read_settings(study.arguments(Run(name, 1, 0))), variant.baseline, ""))
        for name, variant in study.grid.variants.items()
    }
    assert len(runs) == len(study.grid.variants)


@pytest.mark.parametrize(
    ("variant", "cause"),
    [
        ({"lr": [1e-3], "flags": "--model.from paper"}, "in variant mine: .*did you mean --model.form"),
        ({"lr": [1e-3], "flags": "--seed 3"}, "the study sets --seed"),
        ({"lr": [1e-3], "flags": "--recipe 'demo"}, "No closing quotation"),
        ({"lr": [1e-3], "baseline": "t5"}, "none of bart, gpt2"),
        ({"lr": [1e-3], "seed": 3}, "seed"),
        ({"lr": "nobody"}, "neither a list"),
        ({"lr": []}, "lr"),
        ({"lr": [-1]}, "lr"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_is_written(toy_data, tmp_path, variant, cause):
    with pytest.raises(UserError, match=cause):
        main([f"--grid={grid_file(tmp_path, {'mine': variant})}", f"--data={toy_data}", f"--out={tmp_path}/out"])
    assert list(files_in(tmp_path)) == [Path("grid.yaml")]


def test_a_baseline_trains_for_the_steps_that_fit_and_is_not_trained_again(study, tmp_path):
    grid = grid_file(tmp_path, {"flat": {"baseline": "gpt2", "lr": [3e-3]}})
    arguments = [f"--grid={grid}", f"--data={study.data}", f"--out={study.out}"]
    main(arguments)
    result, log = Result.read(study.file(Run("flat", 3e-3, 0))), study.out / "work/flat.lr-0.003.seed-0.log"
    ratio = float(re.search(r"gpt2 takes (\S+) steps", log.read_text())[1])
    assert result.steps == pytest.approx(8 * ratio, abs=1)
    assert result.curve[-1][1] < result.curve[0][1]

    log.unlink()
    main(arguments)
    assert not log.exists()


@pytest.mark.long
def test_a_run_that_fails_stops_no_other(study, tmp_path):
    variants = {"wild": {"lr": [1e30], "flags": "--warmup 0"}, "ours": {"lr": [3e-3]}}
    variants |= {name: {"baseline": name, "lr": "ours"} for name in ("bart", "context-pretrain")}
    arguments = [f"--grid={grid_file(tmp_path, variants)}", f"--data={study.data}", f"--out={study.out}", "--jobs=2"]
    output = finish([sys.executable, "-m", "benchmarks.study", *arguments], status=2, cwd=ROOT)
    assert "wild.lr-1e+30.seed-0 failed" in the_error(output)
    table = (study.out / "table.md").read_text()
    assert re.findall(r"^\| (\S+) +\| 0.003", table, re.MULTILINE) == ["ours", "bart", "context-pretrain"]
