"""Rehearses the CUDA path on the null GPU. Any other flag goes to the Weibo run, as in `--compile false`."""

import argparse
import sys
import time

from tests.null_gpu.build import build_library
from tests.null_gpu.parts import NOT_REHEARSED, PARTS
from tests.null_gpu.stage import Crash, Stage


def main():
    parser = argparse.ArgumentParser("python -m tests.null_gpu", description=__doc__, allow_abbrev=False)
    parser.add_argument("--parts", nargs="+", choices=PARTS, default=list(PARTS), help="By default all of them.")
    flags, trainer_flags = parser.parse_known_args()
    build_library()
    stages = [_rehearse(name, trainer_flags) for name in flags.parts]

    _print_list("Skipped", [*NOT_REHEARSED, *(line for stage in stages for line in stage.skipped)])
    faults = [f"{stage.name}: {fault}" for stage in stages for fault in stage.faults]
    _print_list("FAILED", faults)
    for estimate in filter(None, (stage.estimate for stage in stages)):
        print(f"\n{estimate.table()}\n")
        print(f"without overlap: {1e3 * estimate.seconds_without_overlap:.0f} ms")
        print(f"estimated step: {1e3 * estimate.seconds:.0f} ms")
    sys.exit(1 if faults else 0)


def _rehearse(name, trainer_flags):
    stage, started_at = Stage(name, trainer_flags), time.monotonic()
    print(f"{name}, with its logs in {stage.folder}", flush=True)
    try:
        PARTS[name](stage)
    except Crash as crash:
        stage.faults.append(str(crash))
    stage.say(f"{'FAILED' if stage.faults else 'passed'} in {time.monotonic() - started_at:.0f} s")
    return stage


def _print_list(title, lines):
    if lines:
        print(f"\n{title}:", *dict.fromkeys(lines), sep="\n  ")


if __name__ == "__main__":
    main()
