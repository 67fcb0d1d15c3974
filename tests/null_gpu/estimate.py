"""Estimates a step's time from the launches of the last unlogged step, and their operands in the recorded step."""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, replace

from tabulate import tabulate

from tests.null_gpu.costs import OPTIMIZER_AND_HOST, Cost, cost_of, cost_of_transfer
from tests.null_gpu.log import PASSES, RECORDED_STEP, UNLOGGED_STEP, graphs, in_context, sections
from tests.null_gpu.timeline import Timeline

_MIN_SECONDS_SHOWN = 3e-4
_LONGEST_NAME = 64


class LaunchMismatch(Exception):
    """The recorded step launched other kernels than the step that is being estimated."""


@dataclass(frozen=True)
class Estimate:
    rows: list[Cost]
    seconds: float  # with the overlap that the streams allow

    @property
    def seconds_without_overlap(self):
        return sum(row.seconds for row in self.rows)

    def table(self):
        shown = sorted((row for row in self.rows if row.seconds >= _MIN_SECONDS_SHOWN), key=lambda row: -row.seconds)
        rest = sum((row for row in self.rows if row not in shown), Cost("the rest"))
        cells = [
            (row.kind[:_LONGEST_NAME], row.launches, row.blocks, row.bytes / 1e9, row.flop / 1e12, row.seconds * 1e3)
            for row in (*shown, rest, sum(self.rows, Cost("all")))
        ]
        return tabulate(cells, ["", "launches", "blocks", "GB", "TFLOP", "ms"], floatfmt=".1f", intfmt=",")


def estimate_step(events):
    step, held = sections(events, UNLOGGED_STEP)[-1], graphs(events)
    costed = list(_costed_launches(sections(events, RECORDED_STEP)[0]))
    ran = [each for event in step for each in (held[event.handle] if event.call == "replay" else [event])]
    _check_same([event for event in ran if event.is_launch], [launch for _, launches in costed for launch in launches])

    rows, durations = {}, defaultdict(deque)
    for cost, launches in costed:
        rows[cost.kind] = rows.get(cost.kind, Cost(cost.kind)) + cost
        for launch in launches:
            durations[_signature(launch)].append(cost.seconds / len(launches))
    timeline = Timeline(held, lambda launch: durations[_signature(launch)].popleft())
    host = Cost("host", max(0.0, OPTIMIZER_AND_HOST - rows.get("optimizer", Cost("optimizer")).seconds))
    return Estimate([*rows.values(), host], timeline.run(step) + host.seconds)


def _costed_launches(recorded):
    """Yields each cost with the launches that it covers. A launch belongs to the innermost op that is open."""
    open_sections = [[]]
    for event, names in in_context(recorded):
        if event.call == "network":
            yield cost_of_transfer(event), [event]
        elif event.is_launch:
            open_sections[-1].append(event)
        elif event.call == "begin":
            open_sections.append([])
        elif event.call == "end" and (launches := open_sections.pop()) and event.op:
            cost = cost_of(event.op, launches)
            yield cost if PASSES in names else replace(cost, kind="optimizer"), launches


def _check_same(ran, costed):
    ran, costed = Counter(map(_signature, ran)), Counter(map(_signature, costed))
    if ran != costed:
        raise LaunchMismatch(
            f"the step has {(ran - costed).total()} launches with no cost, and lacks {(costed - ran).total()} "
            f"that have one, such as {next(iter((ran - costed) + (costed - ran)))}"
        )


def _signature(launch):
    return launch.call, launch.name, launch.blocks, launch.flop, launch.bytes
