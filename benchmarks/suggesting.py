"""Times one query over many replies: by `suggest`, with and without reranking, and by `score` on them all.

    python -m benchmarks.suggesting MODEL --data URL

The replies and the contexts come from the data's validation split. The three take turns, on one thread.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial

import torch
from tabulate import tabulate

from benchmarks.racing import median_and_range
from dbert import Responder
from dbert.data.split import Split
from dbert.data.texts import text_samples
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.storage import Location

Query = Callable[[list[str]], object]

_QUICK_QUERIES = 50  # a round, since one takes milliseconds


def seconds_each(query: Query, contexts: list[list[str]]) -> float:
    started_at = time.perf_counter()
    for context in contexts:
        query(context)
    return (time.perf_counter() - started_at) / len(contexts)


def main() -> None:
    parser = Parser(prog="python -m benchmarks.suggesting", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("--data", required=True, metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--replies", type=int, default=5000)
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    require_positive(replies=flags.replies, rounds=flags.rounds)

    torch.set_num_threads(1)
    responder, split = Responder.from_pretrained(flags.model), Split.open(Location(flags.data), "validation")
    samples = list(text_samples(split, split.packs()))
    replies = list(dict.fromkeys(sample.reply for sample in samples))[: flags.replies]
    started_at = time.perf_counter()
    index = responder.index(replies)
    print(f"Encoding {len(replies):,} replies took {time.perf_counter() - started_at:.1f} s.\n")

    queries: dict[str, tuple[Query, int]] = {
        "score": (partial(responder.score, candidates=replies, truncate=True), 1),
        "suggest, with no reranking": (partial(responder.suggest, replies=index, rerank=0), _QUICK_QUERIES),
        "suggest": (partial(responder.suggest, replies=index), _QUICK_QUERIES),
    }
    seconds: dict[str, list[float]] = {name: [] for name in queries}
    for number in range(flags.rounds):
        contexts = [sample.context for sample in samples[number :: len(samples) // _QUICK_QUERIES + 1]]
        for name, (query, count) in queries.items():
            seconds[name].append(seconds_each(query, contexts[:count]))
    rows = [
        [name, 1000 * statistics.median(own), median_and_range(list(map(float.__truediv__, seconds["score"], own)), 0)]
        for name, own in seconds.items()
    ]
    print(tabulate(rows, ["", "ms a query", "speed-up"], floatfmt=",.1f"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
