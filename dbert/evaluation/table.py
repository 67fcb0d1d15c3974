"""An evaluation, for people."""

from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

_COLUMNS = {
    "perplexity": ("perplexity\nper token", ".2f"),
    "perplexity_per_sample": ("\nper sample", ".2f"),
    "context_gain": ("context\ngain", ".1%"),
    "ordering_accuracy": ("ordered\npairs", ".1%"),
    "ordering_exact": ("\ncontexts", ".1%"),
    "recall_at_1": ("recall\nat 1", ".1%"),
    "recall_at_10": ("\nat 10", ".1%"),
    "mrr": ("\nMRR", ".3f"),
    "bleu": ("\nBLEU", ".2f"),
    "nist": ("\nNIST", ".3f"),
    "distinct_1": ("distinct\n1", ".2%"),
    "distinct_2": ("\n2", ".2%"),
    "looping": ("\nlooping", ".1%"),
    "reply_length": ("\nlength", ".1f"),
}


def table_lines(scores: dict[str, Any]) -> Iterator[str]:
    among = f", with {scores['candidates']:,} candidates each" if scores["candidates"] else ""
    yield f"All {scores['samples']:,} samples of {scores['split']}{among}\n"
    yield _table(scores)
    if unseen := scores["unseen"]:
        yield f"\nThe {unseen['samples']:,} whose reply does not occur in train after the same turn\n"
        yield _table(unseen)
    else:
        yield "\nThere are no scores on unseen samples: the data has no train split, or all of these occur in it."
    yield f"\nBLEU: {scores['bleu_signature']}"


def _table(scores: dict[str, Any]) -> str:
    rows = {"model": scores if "bleu" in scores else None, "--replies": scores["replies"]}
    rows |= {name.replace("_", " "): row for name, row in scores["baselines"].items()}
    keys = [key for key in _COLUMNS if any(row and row.get(key) is not None for row in rows.values())]
    return tabulate(
        [[name, *map(row.get, keys)] for name, row in rows.items() if row],
        headers=["", *(_COLUMNS[key][0] for key in keys)],
        floatfmt=["", *(_COLUMNS[key][1] for key in keys)],
    )
