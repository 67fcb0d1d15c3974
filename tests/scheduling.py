"""A pytest plugin that keeps the cores busy to the end of the run, and with useful work."""

import os

# Workers take whole files in this order, and then the rest. A long file that started late would end alone.
LONGEST_FIRST = [
    "test_wheel.py",
    "test_resume.py",
    "test_compiling.py",
    "test_slurm.py",
    "test_end_to_end.py",
    "test_spread_prepare.py",
    "test_stopping.py",
    "test_launchers.py",
    "test_sanitizers.py",
    "test_world_size.py",
    "test_fixed_shapes.py",
    "test_checkpoints.py",
    "test_warm_start.py",
    "test_refusals.py",
    "test_history.py",
    "test_stores.py",
]


def pytest_configure():
    # gloo's network thread spins on a lock. With more threads than cores, it would often preempt the lock's holder.
    os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))


def pytest_collection_modifyitems(items):
    places = {name: place for place, name in enumerate(LONGEST_FIRST)}
    items.sort(key=lambda item: places.get(item.path.name, len(places)))
