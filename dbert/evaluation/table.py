"""Formats an evaluation's scores as tables."""

from collections.abc import Iterator
from typing import Any

from tabulate import tabulate

from dbert.checkpoint.lineage import describe_missing_corpora

_COLUMNS = {
    "perplexity": ("perplexity\nper token", ".2f"),
    "perplexity_per_sample": ("\nper sample", ".2f"),
    "bits_per_byte": ("bits\nper byte", ".3f"),
    "context_gain": ("context\ngain", ".1%"),
    "ordering_accuracy": ("ordered\npairs", ".1%"),
    "ordering_exact": ("\ncontexts", ".1%"),
    "bleu": ("\nBLEU", ".2f"),
    "nist": ("\nNIST", ".3f"),
    "distinct_1": ("distinct\n1", ".2%"),
    "distinct_2": ("\n2", ".2%"),
    "looping": ("\nlooping", ".1%"),
    "reply_length": ("\nlength", ".1f"),
}
_RANKING_COLUMNS = {"recall_at_1": ("recall at 1", ".1%"), "recall_at_10": ("at 10", ".1%"), "mrr": ("MRR", ".3f")}


def table_lines(scores: dict[str, Any]) -> Iterator[str]:
    among = f", with {scores['candidates']:,} candidates each" if scores["candidates"] else ""
    yield f"All {scores['samples']:,} samples of {scores['split']}{among}\n"
    yield from _tables(scores)
    unseen, checked = scores["unseen"], " or ".join(scores["checked"])
    if not checked:
        yield "\nThere are no scores on unseen samples, since no train split was found to compare with."
    elif not unseen:
        yield f"\nNo sample is unseen: each reply occurs after the same turn in {checked}."
    elif unseen["samples"] == scores["samples"]:
        yield f"\nNone of these replies occurs after the same turn in {checked}."
    else:
        seen = scores["samples"] - unseen["samples"]
        yield f"\nThe {unseen['samples']:,} whose reply does not occur after the same turn in {checked} ({seen:,} do)\n"
        yield from _tables(unseen)
    if scores["not_checked"]:
        yield f"\nNot checked: {describe_unchecked(scores['not_checked'])}."
    yield f"\nBLEU: {scores['bleu_signature']}"


def describe_unchecked(fingerprints: list[str]) -> str:
    return (
        f"the model may have seen any of these samples in {describe_missing_corpora(fingerprints)}, "
        "which it was trained on and which cannot be found or read; --trained_on takes a data set's URL"
    )


def _tables(scores: dict[str, Any]) -> Iterator[str]:
    yield _score_table(scores)
    if intervals := scores.get("confidence_intervals"):
        rankers = {"vector_": "vectors", "": "reranked"} if "vector_mrr" in intervals else {"": "decoder"}
        rows = [
            [name, *(_with_interval(scores, prefix + key, form) for key, (_, form) in _RANKING_COLUMNS.items())]
            for prefix, name in rankers.items()
        ]
        yield "\n" + tabulate(rows, ["with 95% intervals", *(title for title, _ in _RANKING_COLUMNS.values())])


def _with_interval(scores: dict[str, Any], key: str, form: str) -> str:
    low, high = scores["confidence_intervals"][key]
    return f"{scores[key]:{form}} ({low:{form}} to {high:{form}})"


def _score_table(scores: dict[str, Any]) -> str:
    rows = {"model": scores if "bleu" in scores else None, "--replies": scores["replies"]}
    rows |= {name.replace("_", " "): row for name, row in scores["baselines"].items()}
    keys = [key for key in _COLUMNS if any(row and row.get(key) is not None for row in rows.values())]
    return tabulate(
        [[name, *map(row.get, keys)] for name, row in rows.items() if row],
        headers=["", *(_COLUMNS[key][0] for key in keys)],
        floatfmt=["", *(_COLUMNS[key][1] for key in keys)],
    )
