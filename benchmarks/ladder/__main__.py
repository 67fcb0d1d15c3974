"""Trains a few widths on a few amounts of data, fits the loss, and checks the fit on a far longer run.

    python -m benchmarks.ladder --data DATA --out LADDER

That run, the top rung, is the widest model on the largest share, for the first of --passes. Every other combination
with at most a quarter of its FLOPs is fitted. Each rung is an ordinary run in OUT/runs, so the same command resumes.
The result is OUT/table.md and OUT/fit.png. See docs/scaling.md.
"""

from pathlib import Path

from benchmarks.ladder.law import Law
from benchmarks.ladder.report import forecast_table, plot, rung_table
from benchmarks.ladder.rungs import Ladder
from benchmarks.ladder.training import train_all
from benchmarks.trainer import parser_with_trainer_flags
from dbert.errors import UserError, reporting_to_user, require_positive
from dbert.storage import Location


def main(arguments: list[str] | None = None) -> None:
    parser = parser_with_trainer_flags("ladder", __doc__)
    parser.add_argument("--data", required=True, metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--out", default="runs/ladder", metavar="FOLDER", help="By default %(default)s.")
    for flag, kind, default, meaning in (
        ("--widths", int, [64, 128, 256], "Of models with two layers, unless --model.layers says otherwise."),
        ("--shares", float, [1 / 16, 1 / 4, 1], "Of the train split, rounded to whole shards."),
        ("--passes", float, [1, 4], "Over each share."),
    ):
        parser.add_argument(flag, type=kind, nargs="+", default=default, help=f"{meaning} By default %(default)s.")
    parser.add_argument("--forecast", type=float, metavar="SAMPLES", help="Also forecast a corpus of so many samples.")
    parser.add_argument("--jobs", type=int, default=1, help="Concurrent runs, which divide the GPUs or the cores.")
    parser.add_argument("--dry_run", action="store_true", help="List the rungs with their FLOPs, and train nothing.")
    flags, trainer_flags = parser.parse_known_args(arguments)
    require_positive(jobs=flags.jobs, forecast=flags.forecast)
    require_positive(widths=min(flags.widths), shares=min(flags.shares), passes=min(flags.passes))
    if max(flags.shares) > 1:
        raise UserError(f"--shares {max(flags.shares):g} is more than all of the data, which is 1")
    if "://" in flags.out:
        raise UserError("--out must be a folder, and not a URL, since it holds the runs' logs")

    out = Location(flags.out)
    out.probe()
    ladder = Ladder.plan(Location(flags.data), Path(flags.out), flags.widths, flags.shares, flags.passes, trainer_flags)
    if flags.dry_run:
        print(rung_table(ladder, {}, None))
        return
    outcomes = train_all(ladder, flags.jobs)
    law = Law.fit([rung.scale for rung in ladder.fitted], [outcomes[rung.name].loss for rung in ladder.fitted])
    parts = [rung_table(ladder, outcomes, law), str(law)]
    if flags.forecast:
        parts.append(forecast_table(ladder, law, flags.forecast))
    (out / "table.md").publish((text := "\n\n".join(parts) + "\n").encode())
    (out / "fit.png").publish(plot(ladder, outcomes, law))
    print(text, end="")


if __name__ == "__main__":
    with reporting_to_user():
        main()
