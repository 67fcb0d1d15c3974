import re
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import yaml

from benchmarks.study.__main__ import main
from benchmarks.study.grid import GRIDS, Grid, Run, Study
from benchmarks.study.results import Scores, StudyResult, fingerprints, result_settings
from benchmarks.study.workers import Workers, locked
from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.settings.settings import read_request
from tests.harness import ROOT, files_in, finish, the_error

FLAGS = "--model.size tiny --steps 8 --batch 80 --ds_config fp32 --validate_packs 2"
VARIANTS = {
    "ours": {"lr": [1e-3, 2e-3, 4e-3], "seeds": 2},
    "shallow": {"flags": "--model.layers 1", "lr": "ours"},
}


@pytest.fixture
def study(toy_data, tmp_path):
    return Study(Grid(flags=FLAGS, variants=VARIANTS), str(toy_data), tmp_path / "out", [])


def grid_file(folder, variants):
    (folder / "grid.yaml").write_text(yaml.safe_dump({"flags": FLAGS, "variants": variants}, sort_keys=False))
    return folder / "grid.yaml"


def command(study, *more):
    return [f"--grid={grid_file(study.out.parent, VARIANTS)}", f"--data={study.data}", f"--out={study.out}", *more]


def store(study, run, validation, test=None, context_gain=0.2):
    """A result that no training made."""
    scores = {
        split: Scores(perplexity=value, perplexity_per_sample=value - 1, context_gain=context_gain)
        for split, value in (("validation", validation), ("test", test))
        if value
    }
    settings = result_settings(
        read_request(study.arguments(run)).settings,
        study.grid.variants[run.variant].baseline,
        fingerprints(Location(study.data), "validation"),
    )
    result = StudyResult(
        settings=settings, device="a CPU", parameters=10**6, steps=8, curve=[(30, 50), (90, 40)], scores=scores
    )
    study.file(run).publish(result.encode())


def test_other_seeds_and_variants_wait_for_the_rate_that_is_best_on_validation(study):
    sweep = list(study.unfinished())
    assert sweep == [Run("ours", lr, 0) for lr in (1e-3, 2e-3, 4e-3)]
    for run, validation, test in zip(sweep, (31, 30, 32), (29, 33, 28), strict=True):
        store(study, run, validation, test)
    assert list(study.unfinished()) == [Run("ours", 2e-3, 1), Run("shallow", 2e-3, 0)]


@pytest.mark.parametrize(("gains", "chosen"), [((0.1, 0.1, 0.0), 2e-3), ((0.0, 0.0, 0.0), 4e-3)])
def test_a_rate_that_ignores_the_context_wins_only_if_all_do_and_is_then_reported(study, gains, chosen):
    for run, perplexity, gain in zip(study.sweep("ours"), (32, 31, 30), gains, strict=True):
        store(study, run, perplexity, context_gain=gain)
    assert study.chosen_runs("shallow") == [Run("shallow", chosen, 0)]
    main(command(study, "--report"))
    assert ("Ignores the context: ours." in (study.out / "table.md").read_text()) == (not any(gains))


def test_a_rate_that_diverged_loses_and_blocks_nothing(study):
    for run, perplexity in zip(study.sweep("ours"), (30, 31, None), strict=True):
        store(study, run, perplexity)
    assert list(study.unfinished()) == [Run("ours", 1e-3, 1), Run("shallow", 1e-3, 0)]
    store(study, Run("ours", 1e-3, 1), None)
    main(command(study, "--report"))
    table = (study.out / "table.md").read_text()
    assert "the lowest or highest that was tried: ours.\n\nDiverged: ours.lr-0.001.seed-1." in table


def test_a_baselines_other_runs_wait_for_the_steps_that_its_first_finds(study):
    study = replace(study, grid=Grid(flags=FLAGS, variants={"flat": {"baseline": "bart", "lr": [1e-3, 2e-3, 4e-3]}}))
    (first,) = study.unfinished()
    store(study, first, 30)
    assert (study.steps_of("flat"), list(study.unfinished())) == (8, study.sweep("flat")[1:])


def test_the_report_has_the_spread_over_seeds_and_says_what_is_missing(study):
    for lr, seed, perplexity in [(1e-3, 0, 35), (2e-3, 0, 30), (4e-3, 0, 36), (2e-3, 1, 32)]:
        store(study, Run("ours", lr, seed), perplexity)
    main(command(study, "--report"))
    table = re.sub(" +", " ", (study.out / "table.md").read_text())
    assert "| ours | 0.002 | 2 | 1.00M | 8 | 1.5 | 31.00 ± 1.41 | 30.00 ± 1.41 | 20.0% ± 0.0% |" in table
    assert "| ours | 0.004 | 36.00 |" in table
    assert table.endswith("|\n\nNot finished: shallow.\n")
    assert (study.out / "curves.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("flag", "change"),
    [
        ("--epochs=1", "epochs was None, now 1.0; steps was 8, now None"),
        ("--validate_packs=3", "validate_packs was 2, now 3"),
        ("--ds_config=zero2", "ds_config was fp32, now zero2"),
    ],
)
def test_a_result_of_other_settings_is_refused_and_kept(study, flag, change):
    store(study, Run("ours", 1e-3, 0), 30)
    before = study.file(Run("ours", 1e-3, 0)).read()
    with pytest.raises(UserError, match=change):
        main(command(study, flag))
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
        str(result_settings(read_request(study.arguments(Run(name, 1, 0))).settings, variant.baseline, {}))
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
        ({"lr": "nobody"}, "neither a rate"),
        ({"lr": 1e-3, "flags": "--dry_run"}, "no --dry_run"),
        ({"lr": []}, "lr"),
        ({"lr": [-1]}, "lr"),
    ],
)
def test_a_wrong_grid_is_refused_before_anything_is_written(toy_data, tmp_path, variant, cause):
    with pytest.raises(UserError, match=cause):
        main([f"--grid={grid_file(tmp_path, {'mine': variant})}", f"--data={toy_data}", f"--out={tmp_path}/out"])
    assert list(files_in(tmp_path)) == [Path("grid.yaml")]


def test_a_grid_takes_rates_as_they_are_typed_and_no_name_twice(tmp_path):
    (file := tmp_path / "grid.yaml").write_text("variants:\n a: {lr: 1e-3}\n b: {lr: 0.001}\n c: {lr: [1e-3]}\n")
    assert [variant.lr for variant in Grid.read(str(file)).variants.values()] == [[0.001]] * 3
    file.write_text(file.read_text().replace("c:", "a:"))
    with pytest.raises(UserError, match="two variants named a"):
        Grid.read(str(file))


def test_a_baseline_trains_for_the_steps_that_fit_and_is_not_trained_again(study, tmp_path):
    grid = grid_file(tmp_path, {"flat": {"baseline": "gpt2", "lr": [3e-3]}})
    arguments = [f"--grid={grid}", f"--data={study.data}", f"--out={study.out}"]
    main(arguments)
    result, log = StudyResult.read(study.file(Run("flat", 3e-3, 0))), study.out / "work/flat.lr-0.003.seed-0.log"
    ratio = float(re.search(r"gpt2 takes (\S+) steps", log.read_text())[1])
    assert result.steps == pytest.approx(8 * ratio, abs=1)
    assert result.curve[-1][1] < result.curve[0][1]

    log.unlink()
    main(arguments)
    assert not log.exists()


@pytest.mark.long
def test_a_run_that_fails_or_diverges_stops_no_other(study, tmp_path):
    variants = {
        "broken": {"lr": 1e-3, "flags": f"--init {tmp_path}/nothing"},
        "ours": {"lr": [3e-3, 1e30]},
        "bart": {"baseline": "bart", "lr": [3e-3, 1e30]},
        "recurrent": {"baseline": "context-pretrain", "lr": "ours"},
    }
    arguments = [f"--grid={grid_file(tmp_path, variants)}", f"--data={study.data}", f"--out={study.out}", "--jobs=2"]
    output = finish([sys.executable, "-m", "benchmarks.study", *arguments], status=2, cwd=ROOT)
    assert the_error(output).startswith("dbert: error: broken.lr-0.001.seed-0 failed")
    table = (study.out / "table.md").read_text()
    assert re.findall(r"^\| (\S+) +\| 0.003 +\| 1 ", table, re.MULTILINE) == ["ours", "bart", "recurrent"]
    assert re.findall(r"^\| (\S+) +\| 1e\+30 +\| inf ", table, re.MULTILINE) == ["ours", "bart"]
    assert len({StudyResult.read(study.file(Run("bart", lr, 0))).steps for lr in (3e-3, 1e30)}) == 1
