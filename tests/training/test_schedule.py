from types import SimpleNamespace

import numpy as np
import pytest
import torch

from dbert.checkpoint.format import Progress
from dbert.data.split import Totals
from dbert.training.cluster.ranks import Ranks
from dbert.training.settings.describe import describe_plan
from dbert.training.settings.flags import ScheduleSettings
from dbert.training.settings.schedule import Schedule

TOTALS = Totals(dialogues=1, turns=1, tokens=1, samples=100, packs=10)


def plan(start=None, **settings):
    return Schedule.plan(ScheduleSettings(**{"batch": 42, "lr": 1.0} | settings), TOTALS, start or Progress())


def positions(schedule):
    return [schedule.positions(step) for step in schedule.steps]


def test_the_last_step_is_cut_at_the_last_epochs_end():
    assert positions(plan(epochs=1)) == [range(4), range(4, 8), range(8, 10)]
    assert positions(plan(steps=3)) == [range(4), range(4, 8), range(8, 12)]


def test_the_ranks_share_a_run_that_is_shorter_than_one_batch():
    schedule = plan(epochs=2, batch=1000)
    assert (schedule.packs_a_step, positions(schedule)) == (20, [range(20)])


@pytest.mark.parametrize(
    ("flags", "steps"),
    [
        ({"epochs": 3, "batch": 24_576}, "1, of about {60}; a step is 3 epochs"),
        ({"epochs": 1, "batch": 720}, "3, of about {8} each, and the last of about {4}; an epoch is 3 steps"),
        ({"steps": 2, "batch": 720}, "2, of about {8} each; an epoch is 3 steps"),
    ],
)
def test_the_plan_gives_the_steps_that_the_run_will_take(planned, toy_data, caplog, flags, steps):
    caplog.set_level("INFO", "dbert")
    run = planned(data=toy_data, **flags)
    describe_plan(run, Ranks(0, 1, torch.device("cpu"), None))
    sizes = [f"{packs * run.data.totals.samples_a_pack:,.0f} samples ({packs} packs)" for packs in range(61)]
    assert f"Steps: {steps.format(*sizes)}" in caplog.messages


def test_a_run_made_longer_skips_no_pack():
    longer = plan(Progress(step=3, packs=10), epochs=2)
    assert (longer.steps, positions(longer)) == (range(4, 7), [range(10, 14), range(14, 18), range(18, 20)])
    assert not plan(Progress(step=3, packs=10), epochs=1).steps
    assert not plan(Progress(step=3, packs=10), steps=2).steps


@pytest.mark.parametrize("warmup", [2, 1 / 3])
def test_the_learning_rate_rises_and_falls_linearly(warmup):
    schedule = plan(steps=6, warmup=warmup, decay=1)
    assert [schedule.lr(step) for step in schedule.steps] == [0.5, 1.0, 1.0, 0.75, 0.5, 0.25]


@pytest.mark.parametrize(("decay", "end"), [(0.4, [0.75, 0.5, 0.25]), (0, [1.0] * 3)])
def test_the_rate_is_constant_until_the_decay(decay, end):
    schedule = plan(steps=10, warmup=2, decay=decay)
    assert [schedule.lr(step) for step in schedule.steps] == [0.5, *[1.0] * 6, *end]


def saved_at(schedule, step):
    return SimpleNamespace(
        progress=Progress(step=step, packs=schedule.positions(step).stop),
        last_step=schedule.last_step,
        rewarmup=schedule.rewarmup,
        mix_start=Progress(),
        settings={"lr": schedule.peak_lr, "warmup": schedule.warmup_steps, "decay": schedule.decay},
    )


@pytest.mark.parametrize("warmup", [0.1, 10])
@pytest.mark.parametrize(("step", "steps"), [(100, 200), (100, 120), (100, 1000), (60, 300), (5, 300)])
def test_a_run_made_longer_warms_up_again_and_resumes_on_the_same_rates(warmup, step, steps):
    short, settings = plan(steps=100, warmup=warmup), ScheduleSettings(steps=steps, batch=42, lr=1.0, warmup=warmup)
    longer = Schedule.after(saved_at(short, step), settings, TOTALS)
    rates, planned = [short.lr(step), *map(longer.lr, longer.steps)], plan(steps=steps, warmup=warmup)
    assert max(np.diff(rates)) <= 1.001 / planned.warmup_steps
    warm = range(step + planned.warmup_steps, steps + 1)
    assert list(map(longer.lr, warm)) == list(map(planned.lr, warm))
    again = Schedule.after(saved_at(longer, step + 2), settings, TOTALS)
    assert list(map(again.lr, again.steps)) == rates[3:]


@pytest.mark.parametrize(
    ("step", "changes", "highest"),
    [
        (20, {"steps": 40}, 1.0),  # in the constant phase, and shorter
        (65, {"steps": 80}, 36 / 70),  # in the decay, and shorter
        (100, {"steps": 130}, 21 / 91),  # finished, and longer
        (100, {"steps": 130, "lr": 0.5}, 0.5 * 21 / 30),
        (20, {"lr": 2.0}, 2.0),
        (5, {"steps": 50}, 1.0),  # in the warm-up
    ],
)
def test_a_branchs_rate_goes_on_from_its_parents_and_falls_to_zero(step, changes, highest):
    parent = plan(steps=100, warmup=10)
    settings = ScheduleSettings(**{"steps": 100, "batch": 42, "lr": 1.0, "warmup": 10} | changes)
    branch = Schedule.branching(saved_at(parent, step), settings, TOTALS, 0)
    rates = [parent.lr(step), *map(branch.lr, branch.steps)]
    assert max(np.abs(np.diff(rates))) <= 0.1001
    assert max(rates) == pytest.approx(highest)
    assert rates[-1] <= 0.05
    again = Schedule.after(saved_at(branch, step + 2), settings, TOTALS)
    assert list(map(again.lr, again.steps)) == rates[3:]


@pytest.mark.parametrize(("every", "steps"), [(4, [4, 8, 10]), (0.3, [3, 6, 9, 10]), (0.01, list(range(1, 11)))])
def test_an_interval_is_in_steps_or_a_share_of_the_run(every, steps):
    schedule = Schedule(packs_a_step=1, last_step=10, warmup_steps=0, peak_lr=1, start=Progress(), end_position=10)
    assert [step for step in schedule.steps if schedule.is_due(step, schedule.interval(every))] == steps
