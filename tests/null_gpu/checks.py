"""Defines what fails a rehearsal. Each check returns a line for each fault that it finds."""

import re
from collections import Counter

from tests.null_gpu.log import PROVOKED, RECORDED_STEP, UNLOGGED_STEP, in_context, sections

MAX_MEMORY_ERROR = 0.15

_FAULTS = {
    "illegal": "an illegal call: {0.name}",
    "unmodelled": "the mock does not model {0.name}; add it to tests/null_gpu/mock",
    "out of memory": "the card was full, and the allocator had to retry or give up",
    "fallback": "{0.name}",
    "failed": "{0.name}",
}


def faults_in(events):
    """Finds illegal calls, fallbacks, a full card, failed tests, and second waits of the host in an unlogged step."""
    unprovoked = [(event, names) for event, names in in_context(events) if PROVOKED not in names]
    faults = [
        _FAULTS[event.call].format(event) + (f" (in {names[0]})" if names else "")
        for event, names in unprovoked
        if event.call in _FAULTS
    ]
    for step in sections([event for event, _ in unprovoked], UNLOGGED_STEP):
        if (waits := sum(event.call == "sync" for event in step)) > 1:
            faults.append(f"the host waits {waits} times in {UNLOGGED_STEP}")
    return [fault + f" ({count} times)" * (count > 1) for fault, count in Counter(faults).items()]


def peak_reserved_bytes(events):
    """Returns the peak of reserved memory outside the recorded step, which a real run does not take."""
    reserved = (event for event, names in in_context(events) if event.call == "reserved" and RECORDED_STEP not in names)
    return max((event.bytes for event in reserved), default=0)


def estimated_bytes(dry_run_output):
    return 1e9 * float(re.search(r"Memory a GPU, estimated: ([\d.]+) GB", dry_run_output)[1])


def memory_faults(estimated, peak):
    error = abs(estimated - peak) / peak
    if error <= MAX_MEMORY_ERROR:
        return []
    return [f"--dry_run misjudges the peak of reserved memory by {error:.0%}, which is over {MAX_MEMORY_ERROR:.0%}"]
