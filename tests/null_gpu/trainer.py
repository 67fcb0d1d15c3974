"""Runs a command that trains, on the null GPU, and marks its steps in the log.

    python -m tests.null_gpu.trainer [--record] train|demo FLAG ...

With --record, the last unlogged step is taken once more when the run has ended, with each op recorded.
"""

import sys
from functools import partial, wraps

from dbert import cli
from dbert.inference.responder import Responder
from dbert.training.loop import Loop
from dbert.training.validation import Validator
from dbert.training.zero import graph
from dbert.training.zero.engine import Engine
from dbert.training.zero.passes import Passes
from tests.null_gpu.integers import ComputeIntegersOnHost
from tests.null_gpu.log import PASSES, RECORDED_STEP, UNLOGGED_STEP
from tests.null_gpu.notes import mock, section
from tests.null_gpu.patches import patch_every_process, stand_in_for_other_ranks
from tests.null_gpu.recording import recording


def main(arguments):
    patch_every_process()
    stand_in_for_other_ranks()
    _run_within(ComputeIntegersOnHost, Validator, "validate")
    _run_within(ComputeIntegersOnHost, Responder, "reply")
    _mark_steps()
    if arguments[0] == "--record":
        _record_a_step_at_the_end()
        arguments = arguments[1:]
    cli.main(arguments)


def _run_within(context, owner, name):
    method = getattr(owner, name)

    @wraps(method)
    def within(*arguments, **options):
        with context():
            return method(*arguments, **options)

    setattr(owner, name, within)


def _mark_steps():
    """Wraps each iteration of the loop, from the fetch to the check for a stop, in a section of the log."""
    plain_steps = Loop.steps

    def marked_steps(loop, stop):
        steps = plain_steps(loop, stop)
        for step in loop.schedule.steps:
            is_logged = loop.schedule.is_due(step, loop.log_every)
            with section("a logged step" if is_logged else UNLOGGED_STEP):
                progress = next(steps)
            yield progress
        yield from steps  # it has no more, but has yet to finish its save

    Loop.steps = marked_steps


def _record_a_step_at_the_end():
    """Repeats a step with recording after the run, since recording changes what torch keeps in memory."""
    plain_steps, plain_step, plain_capture = Loop.steps, Engine.step, graph.capture
    repeat, is_recording = None, False

    def step(engine, batch, lr, is_logged):
        nonlocal repeat
        if not is_logged:
            repeat = partial(plain_step, engine, batch, lr, is_logged)
        return plain_step(engine, batch, lr, is_logged)

    def capture(function, *arguments, **options):
        replay = plain_capture(function, *arguments, **options)

        def replay_or_run():
            replayed = replay()  # in either case, since it also launches the kernels that seed dropout
            return function() if is_recording else replayed

        return replay_or_run

    def steps(loop, stop):
        nonlocal is_recording
        yield from plain_steps(loop, stop)
        if not repeat:
            sys.exit("every step was logged, so there is none to estimate; raise --log_every or --steps")
        mock.null_gpu_lift_memory_limit()  # the graph still holds its own
        is_recording = True
        with section(RECORDED_STEP), recording():
            repeat()

    Loop.steps, Engine.step, graph.capture = steps, step, capture
    _run_within(partial(section, PASSES), Passes, "__call__")


if __name__ == "__main__":
    main(sys.argv[1:])
