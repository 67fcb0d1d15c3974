"""Shows what a prepared data set holds, where a run stands, or how runs compare."""

import json
from argparse import Namespace

from dbert.commands.output import print_lines
from dbert.corpus.splits import require_split
from dbert.data.split import COUNTED, Split, find_splits
from dbert.data.texts import text_samples
from dbert.errors import UserError
from dbert.storage import Location
from dbert.storage.manifest import MANIFEST


def main(flags: Namespace) -> None:
    if flags.contexts and not flags.split:
        raise UserError("--contexts needs the --split that will be evaluated; see `dbert inspect --help`")

    url, *others = map(Location, flags.urls)
    if others:
        if flags.split or flags.dialogues:
            raise UserError("--split, --dialogues and --contexts are for one data set; give one URL")
        _print_comparison([url, *others], flags.json)
    elif not (splits := _open_splits(url, flags.split)):
        _print_run(url, flags.json, flags.dialogues or flags.contexts)
    elif flags.dialogues or flags.contexts:
        split = next(iter(splits.values()))
        contexts = (sample.context for sample in text_samples(split, split.packs()))
        lists = contexts if flags.contexts else split.whole_dialogues()
        print_lines(json.dumps(turns, ensure_ascii=False) for turns in lists)
    elif flags.json:
        print(json.dumps({"splits": {name: split.manifest.totals.counts for name, split in splits.items()}}))
    else:
        _print_table(splits)


def _open_splits(data: Location, spelling: str | None) -> dict[str, Split]:
    splits = {require_split(spelling): Split.open(data, require_split(spelling))} if spelling else find_splits(data)
    for split in splits.values():
        split.check_shard_sizes()
    return splits


def _print_run(run: Location, as_json: bool, wants_dialogues: bool) -> None:
    from dbert.checkpoint.status import RunStatus  # it imports torch, which a data set can do without

    status = RunStatus.read(run)
    if status is None and MANIFEST in run.children():
        raise UserError(f"{run} is one split or checkpoint; inspect the whole data set or run that holds it")
    if status is None:
        raise UserError(f"{run} holds no prepared data set and no run; check the URL, or make one with `dbert prepare`")
    if wants_dialogues:
        raise UserError(f"{run} is a run, and only a data set has dialogues")
    print_lines([json.dumps(status.as_json())] if as_json else str(status).split("\n"))


def _print_comparison(runs: list[Location], as_json: bool) -> None:
    from dbert.checkpoint.comparison import Comparison
    from dbert.checkpoint.status import RunStatus

    statuses = []
    for run in runs:
        if not (status := RunStatus.read(run)):
            raise UserError(f"{run} holds no run, and only runs can be compared; check the URL, or inspect it alone")
        statuses.append(status)
    comparison = Comparison(statuses)
    print_lines([json.dumps(comparison.as_json())] if as_json else str(comparison).split("\n"))


def _print_table(splits: dict[str, Split]) -> None:
    print(f"{'split':12}" + "".join(f"{column:>14}" for column in COUNTED))
    for name, split in splits.items():
        print(f"{name:12}" + "".join(f"{count:>14,}" for count in split.manifest.totals.counts.values()))
    any_split = next(iter(splits.values()))
    limits = any_split.manifest.limits
    lengths = f"up to {limits.max_turn_tokens} tokens a turn and {limits.context_turns} turns a context"
    print(f"\nVocabulary of {any_split.tokenizer.vocab_size:,}; {lengths}.")
