"""For `benchmarks.ranking`, in this tree or in that of 0.1.0: ranks all the questions once for each line of stdin."""

import json
import sys
import time
from pathlib import Path

from dbert import Responder


def main(folder: str, way: str) -> None:
    responder, questions = Responder.from_pretrained(folder), json.loads(Path(folder, "questions.json").read_text())

    def scores(count: int) -> list[list[float]]:
        if way == "loop":
            return [responder.score(context, candidates) for context, candidates in questions[:count]]
        contexts, candidates = zip(*questions[:count], strict=True)
        return responder.score(contexts, candidates, truncate=True)

    scores(2)  # first calls set things up
    for _ in sys.stdin:
        started_at = time.perf_counter()
        found = scores(len(questions))
        print(json.dumps({"seconds": time.perf_counter() - started_at, "scores": found}), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
