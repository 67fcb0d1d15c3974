"""Contexts a second, each with 100 candidates, beside a loop over `score` in the code of dbert 0.1.0.

    python -m benchmarks.ranking --data URL

Both load one model that 0.1.0 can read, with random weights, and take turns on one thread.
"""

import json
import random
import statistics
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.commits import ROOT, answers_of, tree_of
from benchmarks.racing import median_and_range
from dbert import DialogBert, DialogBertProcessor
from dbert.checkpoint.folder import write_model
from dbert.data.split import Split
from dbert.data.texts import text_samples
from dbert.errors import reporting_to_user, require_positive
from dbert.evaluation.ranking import draw_candidates
from dbert.flags import Parser
from dbert.model.config import DialogBertConfig
from dbert.model.settings import ModelSettings, Size
from dbert.storage import Location

_RELEASE, _ITS_MODEL_VERSION = "e95b082", 2
_CANDIDATES = 100


def write_inputs(split: Split, size: Size, contexts: int, folder: Path) -> None:
    """A model, and the questions."""
    tokenizer = split.tokenizer
    ids = {
        "pad_token_id": tokenizer.pad_id,
        "decoder_start_token_id": tokenizer.cls_id,
        "eos_token_id": tokenizer.sep_id,
    }
    fields = {"vocab_size": tokenizer.vocab_size, "format_version": _ITS_MODEL_VERSION, **dict(split.manifest.limits)}
    config = DialogBertConfig.of(ModelSettings(size, block="bert"), **ids, **fields)
    write_model(DialogBert(config), processor := DialogBertProcessor.of(tokenizer, config), "", folder)

    samples = list(text_samples(split, split.packs()))
    pairs = list(zip((each.context for each in samples), draw_candidates(samples, _CANDIDATES, processor), strict=True))
    (folder / "questions.json").write_text(json.dumps(random.Random(0).choices(pairs, k=contexts)))


def main() -> None:
    parser = Parser(prog="python -m benchmarks.ranking", description=__doc__)
    parser.add_argument("--data", required=True, metavar="URL", help="DailyDialog, from `dbert prepare`.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--size", type=Size, default="tiny")
    parser.add_argument("--contexts", type=int, default=50, help="A round.")
    parser.add_argument("--rounds", type=int, default=3)
    flags = parser.parse_args()
    require_positive(contexts=flags.contexts, rounds=flags.rounds)

    with TemporaryDirectory() as folder, tree_of(_RELEASE) as release:
        write_inputs(Split.open(Location(flags.data), flags.split), flags.size, flags.contexts, Path(folder))
        with (
            answers_of(ROOT, "ranking_worker.py", folder, "batched") as ours,
            answers_of(release, "ranking_worker.py", folder, "loop") as theirs,
        ):
            rounds = [(next(ours), next(theirs)) for _ in range(flags.rounds)]

    rates = [statistics.median(flags.contexts / lap["seconds"] for lap in laps) for laps in zip(*rounds, strict=True)]
    print(f"contexts a second: {rates[0]:.1f}, against {rates[1]:.1f} of 0.1.0's loop")
    print(f"ratio {median_and_range([old['seconds'] / new['seconds'] for new, old in rounds], digits=1)}")
    print(f"largest difference in a score: {np.abs(np.subtract(*(lap['scores'] for lap in rounds[0]))).max():.1e}")


if __name__ == "__main__":
    with reporting_to_user():
        main()
