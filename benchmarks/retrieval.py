"""Scores BM25 and a sentence encoder at selecting replies, among the candidates of `dbert evaluate --candidates 100`.

    python -m benchmarks.retrieval --data URL [--encoder sentence-transformers/all-MiniLM-L6-v2] [--models MODEL ...]

Neither is trained. Each reads the flattened context, with the number of latest turns that does best on a sample of the
validation split. A dbert model is scored by its vectors, in a small part of the time that reranking takes.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from sklearn.feature_extraction.text import CountVectorizer
from tabulate import tabulate
from transformers import AutoModel, AutoTokenizer

from dbert import DialogBertProcessor, Responder
from dbert.commands.parsers import MOST_PACKS
from dbert.data.split import Split
from dbert.errors import reporting_to_user
from dbert.evaluation.evaluate import EvaluationSet, seen_in
from dbert.evaluation.ranking import Ranking, draw_candidates
from dbert.flags import Parser
from dbert.inference.contexts import batches
from dbert.storage import Location

Scorer = Callable[[list[str], np.ndarray], np.ndarray]  # queries and their [queries, candidates] -> their scores

_CANDIDATES, _TUNING_SAMPLES = 100, 500
_TURNS = (1, 2, 3, 7)
_K1, _B = 1.2, 0.75
_WORD = r"[\u4e00-\u9fff]|[^\W\u4e00-\u9fff]+"  # each Chinese character is a word


@dataclass(frozen=True)
class Selection:
    """Holds a split's contexts, and their candidates as indices into its distinct replies."""

    eval_set: EvaluationSet
    replies: list[str]
    candidates: np.ndarray  # [samples, candidates], the true one first

    @classmethod
    def read(cls, split: Split) -> Self:
        eval_set = EvaluationSet.read(split, MOST_PACKS)
        processor = DialogBertProcessor(split.tokenizer.for_transformers(), **dict(split.manifest.limits))
        drawn = draw_candidates(eval_set.samples, _CANDIDATES, processor)
        replies, numbers = np.unique(np.array(drawn, dtype=object), return_inverse=True)
        return cls(eval_set, replies.tolist(), numbers)

    def rank(self, scorer: Scorer, turns: int, every: int = 1) -> Ranking:
        queries = [" ".join(sample.context[-turns:]) for sample in self.eval_set.samples[::every]]
        scores = scorer(queries, self.candidates[::every])
        return Ranking.of_scores(scores + np.random.default_rng(0).random(scores.shape) * 1e-9)  # ties go by lot

    def rank_by_vectors(self, responder: Responder) -> Ranking:
        contexts = responder.embed([sample.speech for sample in self.eval_set.samples])
        return Ranking.of_scores(
            np.take_along_axis(contexts @ responder.embed_replies(self.replies).T, self.candidates, 1)
        )


def bm25(replies: list[str]) -> Scorer:
    """Returns Okapi BM25 over the replies. In Chinese, its terms are characters and pairs of them."""
    is_chinese = np.mean([not reply.isascii() for reply in replies]) > 0.5
    counter = CountVectorizer(token_pattern=_WORD, ngram_range=(1, 1 + is_chinese))
    counts = counter.fit_transform(replies).astype(float)
    lengths, frequencies = np.asarray(counts.sum(1)).ravel(), counts.getnnz(0)
    idf = np.log(1 + (len(replies) - frequencies + 0.5) / (frequencies + 0.5))
    damping = np.repeat(_K1 * (1 - _B + _B * lengths / lengths.mean()), counts.getnnz(1))
    counts.data = idf[counts.indices] * counts.data * (_K1 + 1) / (counts.data + damping)

    def score(queries: list[str], candidates: np.ndarray) -> np.ndarray:
        rows = zip(counter.transform(queries), candidates, strict=True)
        return np.stack([(counts[own] @ query.T).toarray().ravel() for query, own in rows])

    return score


def sentence_encoder(name: str) -> Callable[[list[str]], Scorer]:
    """Returns a builder of scorers that take the cosine of mean token states, as sentence-transformers does."""
    model: Any = AutoModel.from_pretrained(name)
    tokenizer = AutoTokenizer.from_pretrained(name, truncation_side="left")

    @torch.inference_mode()
    def embed(texts: Sequence[str]) -> np.ndarray:
        order, vectors = np.argsort([len(text) for text in texts]), []
        for batch in batches((texts[place] for place in order), 32):
            inputs = tokenizer(batch, padding=True, truncation=True, max_length=256, return_tensors="pt")
            vectors.append((model(**inputs).last_hidden_state * inputs["attention_mask"][..., None]).sum(1))
        return F.normalize(torch.cat(vectors)).numpy()[order.argsort()]

    def over(replies: list[str]) -> Scorer:
        vectors = embed(replies)
        return lambda queries, own: np.take_along_axis(embed(queries) @ vectors.T, own, 1)

    return over


def main() -> None:
    parser = Parser(prog="python -m benchmarks.retrieval", description=__doc__)
    parser.add_argument("--data", required=True, metavar="URL", help="The --out of `dbert prepare`.")
    parser.add_argument("--split", default="test")
    parser.add_argument("--encoder", help="A sentence-transformers model with mean pooling.")
    parser.add_argument("--models", nargs="+", default=[], help="dbert models to score by their vectors alone.")
    flags = parser.parse_args()

    data = Location(flags.data)
    validation, scored = (Selection.read(Split.open(data, name)) for name in ("validation", flags.split))
    is_unseen = ~seen_in(Split.open(data, "train"), scored.eval_set)
    baselines = {"BM25": bm25} | ({flags.encoder: sentence_encoder(flags.encoder)} if flags.encoder else {})
    every, rows = max(1, len(validation.candidates) // _TUNING_SAMPLES), []
    for name, over in baselines.items():
        scorer = over(validation.replies)
        mrr = {turns: validation.rank(scorer, turns, every).scores()["mrr"] for turns in _TURNS}
        ranking = scored.rank(over(scored.replies), best := max(mrr, key=mrr.__getitem__))
        rows.append([name, best, *ranking.scores().values(), ranking.subset(is_unseen).scores()["recall_at_1"]])
    for name in flags.models:
        ranking = scored.rank_by_vectors(responder := Responder.from_pretrained(name))
        unseen = ranking.subset(is_unseen).scores()["recall_at_1"]
        rows.append([name, responder.processor.context_turns, *ranking.scores().values(), unseen])
    print(tabulate(rows, ["", "turns", "recall at 1", "at 10", "MRR", "recall at 1, unseen"], floatfmt=".3f"))


if __name__ == "__main__":
    with reporting_to_user():
        main()
