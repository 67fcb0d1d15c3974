import math
from itertools import product

import pytest

from benchmarks.ladder import __main__ as command
from benchmarks.ladder.law import Law
from benchmarks.ladder.rungs import Ladder
from benchmarks.ladder.subsets import subset
from benchmarks.ladder.training import Outcome, train_all
from dbert.checkpoint.attempt import attempt_numbers
from dbert.data.mixture import PreparedCorpus
from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.settings.scale import Scale
from tests.harness import unless_quick
from tests.jobs import saved

TRUTH = Law(c=3.8, a=0.7, alpha=0.6, beta=0.1, repeats_worth=3.0)
GRID = {"widths": [16, 32, 64], "shares": [0.1, 0.25, 1], "passes": [1, 2]}


def arguments(data, out, **grid):
    listed = [str(word) for flag, values in (GRID | grid).items() for word in (f"--{flag}", *values)]
    return [f"--data={data}", f"--out={out}", *listed]


def test_the_fit_recovers_a_law_well_beyond_its_rungs():
    grid = product([5e5, 2e6, 6e6], [2e5, 8e5, 3e6], [1, 4])
    scales = [Scale(parameters, passes * tokens, tokens, math.nan) for parameters, tokens, passes in grid]
    far = Scale(1e8, 8e8, 1e8, math.nan)
    assert Law.fit(scales, list(map(TRUTH.loss, scales))).loss(far) == pytest.approx(TRUTH.loss(far), rel=1e-3)


def test_a_repeat_is_worth_less_than_new_data():
    once, twice, endless = (TRUTH.effective_tokens(Scale(1, passes * 10, 10, 0)) for passes in (1, 2, 1000))
    assert (once, endless) == pytest.approx((10, 40))
    assert 15 < twice < 20


def test_a_subset_has_the_first_packs_and_the_whole_validation_split(toy_data, tmp_path):
    whole = PreparedCorpus.open(Location(str(toy_data)))
    part = PreparedCorpus.open(subset(whole, 0.25, Location(str(tmp_path))))
    tokens = [[pack.tokens.tolist() for pack in corpus.train.packs()] for corpus in (part, whole)]
    assert tokens[0] == tokens[1][: round(whole.totals.packs / 4)]
    assert part.validation.manifest.fingerprint == whole.validation.manifest.fingerprint
    assert list(part.validation.dialogues()) == list(whole.validation.dialogues())


def test_the_top_rung_is_foretold_from_far_smaller_ones_alone(toy_data, tmp_path, monkeypatch):
    def outcomes_with_a_surprise_on_top(ladder, _):
        assert all(4 * rung.scale.flop <= ladder.top.scale.flop for rung in ladder.fitted)
        losses = {rung.name: TRUTH.loss(rung.scale) * (1.25 if rung is ladder.top else 1) for rung in ladder.rungs}
        return {name: Outcome(loss, 60) for name, loss in losses.items()}

    monkeypatch.setattr(command, "train_all", outcomes_with_a_surprise_on_top)
    command.main([*arguments(toy_data, tmp_path), "--forecast=1e6"])
    table = (tmp_path / "table.md").read_text()
    assert "-20.0%" in next(line for line in table.splitlines() if "top, not fitted" in line)
    assert "A forecast, and no measurement" in table
    assert (tmp_path / "fit.png").read_bytes().startswith(b"\x89PNG")


def test_a_rung_is_a_real_run_that_is_trained_once_and_refuses_other_settings(toy_data, tmp_path):
    def cheapest(*flags):
        rung = Ladder.plan(Location(str(toy_data)), tmp_path, *GRID.values(), list(flags)).fitted[0]
        return Ladder(tmp_path, [], rung)

    unless_quick()
    top = (ladder := cheapest()).top
    first, again = train_all(ladder, jobs=1), train_all(ladder, jobs=1)
    assert first == again
    assert first[top.name].loss == math.log(saved(top.settings.out)[0].manifest.score.perplexity)
    assert attempt_numbers(top.settings.out) == [1]
    with pytest.raises(UserError, match=r"--seed was 0, now 1"):
        train_all(cheapest("--seed=1"), jobs=1)


@pytest.mark.parametrize(
    ("grid", "flags", "words"),
    [
        ({"shares": [1]}, [], "the fit needs 7"),
        ({"shares": [0.5, 2]}, [], "more than all of the data"),
        ({"passes": [1], "shares": [0.05, 0.1, 0.2, 1]}, [], "do not differ in --passes"),
        ({"passes": [0]}, [], "--passes"),
        ({}, ["--epochs", "3"], "the ladder decides --epochs"),
    ],
)
def test_a_ladder_that_cannot_be_fitted_is_refused_before_it_trains(toy_data, tmp_path, grid, flags, words):
    with pytest.raises(UserError, match=words):
        command.main([*arguments(toy_data, tmp_path, **grid), *flags])
    assert not (tmp_path / "runs").exists()
