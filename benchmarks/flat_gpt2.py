"""Fine-tunes a GPT-2 on whole dialogues, as DialoGPT does, for a given time, and prints its bits per byte.

    python -m benchmarks.flat_gpt2 distilbert/distilgpt2 --data URL --minutes 30

It is scored on the replies that `dbert evaluate` scores with the same --split and --packs. It reads each one's whole
dialogue so far, where dbert reads a few turns.
"""

import json
import math
import random
import time
from collections.abc import Iterable, Iterator
from itertools import cycle, islice
from typing import Any

import torch
import torch.nn.functional as F
from transformers import AutoModelForCausalLM, AutoTokenizer

from dbert.commands.parsers import MOST_PACKS
from dbert.data.split import Split
from dbert.errors import reporting_to_user
from dbert.evaluation.evaluate import EvaluationSet
from dbert.flags import Parser
from dbert.labelling.fitting import optimizer_for
from dbert.storage import Location

_WARMUP = 0.1


class FlatGpt2:
    def __init__(self, name: str) -> None:
        self.model: Any = AutoModelForCausalLM.from_pretrained(name, attn_pdrop=0, embd_pdrop=0, resid_pdrop=0)
        self._tokenizer = AutoTokenizer.from_pretrained(name)

    def reply_losses(self, turns: list[str]) -> list[torch.Tensor]:
        """Returns the loss of each token of each turn after the first. A dialogue runs alone, so it has no padding."""
        end = [self._tokenizer.eos_token_id]
        first, *replies = (ids + end for ids in self._tokenizer(turns).input_ids)
        tokens = torch.tensor([*end, *first, *(token for reply in replies for token in reply)])
        lengths = list(map(len, replies))
        logits = self.model(tokens[None, :-1], logits_to_keep=sum(lengths), use_cache=False).logits[0]
        return list(F.cross_entropy(logits, tokens[-sum(lengths) :], reduction="none").split(lengths))

    def train(self, dialogues: Iterator[list[str]], batch: int, lr: float, seconds: float) -> int:
        """Trains for so many seconds of processor time, with warm-up and linear decay. Returns the replies seen."""
        optimizer, started_at, seen = optimizer_for(self.model.train(), lr), time.process_time(), 0
        while (done := (time.process_time() - started_at) / seconds) < 1:
            step = list[list[str]]()
            while sum(len(turns) - 1 for turns in step) < batch:
                step.append(next(dialogues))
            losses = torch.cat([loss for turns in step for loss in self.reply_losses(turns)])
            losses.mean().backward()
            torch.nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
            for group in optimizer.param_groups:
                group["lr"] = lr * min(done / _WARMUP, (1 - done) / (1 - _WARMUP))
            optimizer.step()
            optimizer.zero_grad()
            seen += sum(len(turns) - 1 for turns in step)
        return seen

    @torch.inference_mode()
    def bits_per_byte(self, dialogues: Iterable[list[str]], samples: int) -> float:
        self.model.eval()
        pairs = (pair for turns in dialogues for pair in zip(self.reply_losses(turns), turns[1:], strict=True))
        losses, replies = zip(*islice(pairs, samples), strict=True)
        return float(torch.cat(losses).sum()) / math.log(2) / len("".join(replies).encode())


def main() -> None:
    parser = Parser(prog="python -m benchmarks.flat_gpt2", description=__doc__)
    parser.add_argument("model", metavar="MODEL")
    parser.add_argument("--data", required=True, metavar="URL", help="A data set in which every later turn is a reply.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--packs", type=int, default=MOST_PACKS)
    parser.add_argument("--minutes", type=float, required=True, help="Of processor time, summed over the threads.")
    parser.add_argument("--batch", type=int, default=25, help="Replies a step, at least.")
    parser.add_argument("--lr", type=float, default=1e-4)
    flags = parser.parse_args()

    data, flat = Location(flags.data), FlatGpt2(flags.model)
    train, scored = list(Split.open(data, "train").dialogues()), Split.open(data, flags.split)
    seen = flat.train(cycle(random.Random(0).sample(train, len(train))), flags.batch, flags.lr, 60 * flags.minutes)
    samples = len(EvaluationSet.read(scored, flags.packs).samples)
    print(
        json.dumps(
            {"trained": seen, "samples": samples, "bits_per_byte": flat.bits_per_byte(scored.dialogues(), samples)}
        )
    )


if __name__ == "__main__":
    with reporting_to_user():
        main()
