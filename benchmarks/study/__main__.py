"""Trains each run of a grid that has no result yet, and writes table.md and curves.png. See docs/results.md.

Several of these commands may share one --out, as the tasks of a Slurm array do.
"""

from pathlib import Path

from benchmarks.study.grid import GRIDS, Grid, Study
from benchmarks.study.report import finished_rows, plot, tables
from benchmarks.study.workers import Workers, locked
from benchmarks.trainer import parser_with_trainer_flags
from dbert.errors import UserError, reporting_to_user, require_positive
from dbert.storage import Location


def write_report(study: Study) -> None:
    with locked(study, "report"):
        rows, out = finished_rows(study), Location(str(study.out))
        (out / "table.md").publish((text := tables(study, rows)).encode())
        if rows:
            (out / "curves.png").publish(plot(rows))
    print(text, end="")


def main(arguments: list[str] | None = None) -> None:
    parser = parser_with_trainer_flags("study", __doc__)
    parser.add_argument("--grid", default="paper", metavar="NAME|FILE", help=f"{', '.join(GRIDS)}, or a YAML file.")
    parser.add_argument("--data", required=True, metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--out", metavar="FOLDER", help="For results and logs. By default runs/study-GRID.")
    parser.add_argument("--jobs", type=int, default=1, help="Concurrent runs. They share the cores, or the first GPU.")
    parser.add_argument("--report", action="store_true", help="Train nothing, and report what has finished.")
    flags, trainer_flags = parser.parse_known_args(arguments)
    require_positive(jobs=flags.jobs)
    out = flags.out or f"runs/study-{Path(flags.grid).stem}"
    if "://" in out:
        raise UserError("--out must be a folder, and not a URL, since workers lock files in it")
    study = Study(Grid.read(flags.grid), flags.data, Path(out), trainer_flags)
    study.check()
    Location(out).probe()
    workers = Workers(study, flags.jobs)
    if not flags.report:
        workers.work()
    write_report(study)
    if workers.failed:
        raise UserError(f"{', '.join(sorted(map(str, workers.failed)))} failed; the same command tries again")


if __name__ == "__main__":
    with reporting_to_user():
        main()
