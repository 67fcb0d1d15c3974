"""Greedy replies a second, from text to text, beside a baseline: one context at a time, with no cache.

    python -m benchmarks.decoding MODEL --data URL

Each round, both answer the same contexts of the test split, in turn. They do so in the split's order, where the
contexts of a dialogue share turns, and then with contexts drawn from all over it, which share few.
"""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial

import torch

from dbert.data.split import Split
from dbert.data.texts import text_samples
from dbert.errors import reporting_to_user, require_positive
from dbert.flags import Parser
from dbert.inference.responder import Responder
from dbert.inference.settings import BATCH
from dbert.storage import Location

Contexts = list[list[str]]


@torch.inference_mode()
def plain_replies(responder: Responder, contexts: Contexts) -> list[str]:
    """Each context is encoded once, and the decoder reads the whole reply so far for every token."""
    model, processor = responder.model, responder.processor
    inputs = (processor(context).to(model.device) for context in contexts)
    return [processor.decode(model.generate(**one, use_cache=False)[0]) for one in inputs]


def timed(reply: Callable[[Contexts], list[str]], contexts: Contexts) -> tuple[list[str], float]:
    started_at = time.perf_counter()
    return reply(contexts), len(contexts) / (time.perf_counter() - started_at)


def compare(responder: Responder, contexts: Contexts, rounds: int, title: str) -> None:
    print(f"{title}\n{'round':>5} {'dbert, replies/s':>17} {'plain':>8} {'ratio':>6} {'same replies':>13}")
    ratios = []
    for number in range(rounds):
        chosen = [contexts[(number * responder.batch + place) % len(contexts)] for place in range(responder.batch)]
        (ours, our_rate), (theirs, their_rate) = (
            timed(responder.reply, chosen),
            timed(partial(plain_replies, responder), chosen),
        )
        ratios.append(our_rate / their_rate)
        same = f"{sum(map(str.__eq__, ours, theirs))}/{len(chosen)}"
        print(f"{number + 1:5} {our_rate:17.1f} {their_rate:8.1f} {ratios[-1]:6.1f} {same:>13}", flush=True)
    print(f"median ratio {statistics.median(ratios):.1f} (from {min(ratios):.1f} to {max(ratios):.1f})")


def main() -> None:
    parser = Parser(prog="python -m benchmarks.decoding", description=__doc__)
    parser.add_argument("model", metavar="MODEL", help="The --out of `dbert consolidate`.")
    parser.add_argument("--data", required=True, metavar="URL", help="DailyDialog, from `dbert prepare`.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--batch", type=int, default=BATCH, help="Contexts a round.")
    parser.add_argument("--rounds", type=int, default=5)
    flags = parser.parse_args()
    require_positive(rounds=flags.rounds)

    responder = Responder.from_pretrained(flags.model, batch=flags.batch)
    split = Split.open(Location(flags.data), flags.split)
    contexts = [sample.context for sample in text_samples(split, split.packs())]
    print(f"On {responder.model.device.type}, with {torch.get_num_threads()} threads")
    responder.reply(contexts[:2])  # first calls set things up
    plain_replies(responder, contexts[:2])
    compare(responder, contexts, flags.rounds, "In order")
    compare(responder, random.Random(0).sample(contexts, len(contexts)), flags.rounds, "Shuffled")


if __name__ == "__main__":
    with reporting_to_user():
        main()
