"""Time and peak memory of the whole `dbert prepare` command on Weibo-like dialogues, beside the bare tokenizer.

    python -m benchmarks.preparing

The bare tokenizer is the stock one, on text that is in memory already. It runs before and after each command, in two
ways: with its own threads, and as one process for each core.
"""

import csv
import gc
import json
import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from contextlib import suppress
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil
import tokenizers

from benchmarks.weibo_like import reddit_like, weibo_like
from dbert.errors import reporting_to_user
from dbert.flags import Parser

TOKENIZER = "bert-base-chinese"
_BARE_DIALOGUES = 100_000
_TURNS_A_CALL = 4096
_SUFFIXES = {"txt": "txt", "json": "json", "csv": "csv", "tree": "jsonl"}


def write_corpus(file: Path, count: int, alphabet: list[str]) -> None:
    dialogues = weibo_like(count, alphabet)
    with file.open("w", encoding="utf-8") as text:
        if file.suffix == ".jsonl":
            text.writelines(json.dumps(comment, ensure_ascii=False) + "\n" for comment in reddit_like(count, alphabet))
            return
        if file.suffix == ".txt":
            text.writelines("\n".join(turns) + "\n\n" for turns in dialogues)
            return
        if file.suffix == ".csv":
            rows = ((number, index, turn) for number, turns in enumerate(dialogues) for index, turn in enumerate(turns))
            csv.writer(text).writerows(chain([("dialogue_id", "turn_id", "text")], rows))
            return
        records = (("," if n else "") + json.dumps(turns, ensure_ascii=False) for n, turns in enumerate(dialogues))
        text.writelines(chain(['{"train": ['], records, ["]}"]))


def ideographs_of(tokenizer: tokenizers.Tokenizer) -> list[str]:
    return sorted(token for token in tokenizer.get_vocab() if len(token) == 1 and "\u4e00" <= token <= "\u9fff")


def bare_seconds(definition: str, turns: list[str], with_threads: bool) -> float:
    os.environ["TOKENIZERS_PARALLELISM"] = str(with_threads).lower()
    gc.disable()  # or it would search the lists of ids again and again
    tokenizer = tokenizers.Tokenizer.from_str(definition)
    started_at = time.perf_counter()
    for start in range(0, len(turns), _TURNS_A_CALL):
        batch = turns[start : start + _TURNS_A_CALL]
        _ = [encoding.ids for encoding in tokenizer.encode_batch_fast(batch, add_special_tokens=False)]
    return time.perf_counter() - started_at


def bare_rates(definition: str, turns: list[str], cores: int) -> tuple[float, float]:
    """Turns a second with threads, and with processes."""
    with multiprocessing.get_context("spawn").Pool(cores) as pool:
        apart = max(pool.starmap(bare_seconds, [(definition, turns[i::cores], False) for i in range(cores)], 1))
    return len(turns) / bare_seconds(definition, turns, True), len(turns) / apart


def run_watched(command: list[str]) -> tuple[float, int]:
    """Seconds, and the peak of the resident bytes of the process and its workers together."""
    started_at, peak = time.perf_counter(), 0
    with subprocess.Popen(command, stdout=subprocess.DEVNULL) as job:
        parent = psutil.Process(job.pid)
        while job.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, sum(process.memory_info().rss for process in [parent, *parent.children()]))
            time.sleep(0.1)
    if job.returncode:
        sys.exit(job.returncode)
    return time.perf_counter() - started_at, peak


def main() -> None:
    parser = Parser(prog="python -m benchmarks.preparing", description=__doc__)
    parser.add_argument("--dialogues", type=int, nargs="+", default=[500_000, 5_000_000], help="Or comments.")
    parser.add_argument("--layout", choices=_SUFFIXES, default="txt", help="txt is Weibo's own, and tree Reddit's.")
    parser.add_argument("--out", metavar="FOLDER", help="Keep the data sets in this new folder, by size.")
    flags = parser.parse_args()

    stock, cores = tokenizers.Tokenizer.from_pretrained(TOKENIZER), len(os.sched_getaffinity(0))
    alphabet = ideographs_of(stock)
    turns = list(chain.from_iterable(weibo_like(_BARE_DIALOGUES, alphabet)))
    unit, turns_in_one = ("comments", 1) if flags.layout == "tree" else ("dialogues", len(turns) / _BARE_DIALOGUES)
    print(f"On {cores} cores. Rates are in {unit} a second.")
    print(f"{unit:>10} {'seconds':>8} {'peak MB':>8} {'rate':>7} {'to bare threads':>20} {'to bare processes':>20}")
    for count in flags.dialogues:
        with TemporaryDirectory() as folder:
            write_corpus(source := Path(folder, f"corpus.{_SUFFIXES[flags.layout]}"), count, alphabet)
            command = [str(Path(sys.executable).with_name("dbert")), "prepare", str(source), "--tokenizer", TOKENIZER]
            before = bare_rates(stock.to_str(), turns, cores)
            seconds, peak = run_watched([*command, "--holdout", "2000", "--out", f"{flags.out or folder}/{count}"])
            after = bare_rates(stock.to_str(), turns, cores)
        bare = [statistics.mean(rates) / turns_in_one for rates in zip(before, after, strict=True)]
        ratios = "".join(f"{f'{count / seconds / rate:.2f} of {rate:,.0f}':>21}" for rate in bare)
        print(f"{count:10,} {seconds:8.1f} {peak / 1e6:8.0f} {count / seconds:7,.0f}{ratios}", flush=True)


if __name__ == "__main__":
    with reporting_to_user():
        main()
