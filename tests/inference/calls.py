"""Each use of a trained model, for the tests that compare another device with the CPU."""

from functools import partial

import numpy as np
import pytest

from dbert import DialogBertProcessor
from dbert.evaluation.ordering import Ordering
from dbert.evaluation.perplexity import HeldOutPacks, scorer
from dbert.evaluation.vectors import SampleVectors
from dbert.labelling.labeller import Labeller
from dbert.model.classifier import DialogBertForSequenceClassification
from tests.inference.toys import TOKENIZER, lossless_responder, random_contexts, toy_responder
from tests.model.toys import CONTEXT_TURNS, SOME_PACKS

CONTEXTS, CANDIDATES = random_contexts(6), ["yes please", "no", "it is good"]
DECODINGS = {
    "greedy": {},
    "num_beams": {"num_beams": 3},
    "top_k": {"top_k": 5},
    "top_p": {"top_p": 0.8},
    "temperature": {"temperature": 1.5, "seed": 7},
    "no_repeat_ngram_size": {"no_repeat_ngram_size": 1},
    "repetition_penalty": {"repetition_penalty": 1.5},
    "min_tokens": {"min_tokens": 4},
    "prefix": {"prefix": "tea"},
    "beams with all limits": {"num_beams": 2, "no_repeat_ngram_size": 2, "repetition_penalty": 1.5, "min_tokens": 4},
}


def reply(responder, **decoding):
    return responder.reply(CONTEXTS, **decoding)


def generate(responder):
    return responder.model.generate(**responder.processor(CONTEXTS).to(responder.model.device)).tolist()


def held_out_losses(responder):
    losses = HeldOutPacks(SOME_PACKS[0], SOME_PACKS[1], CONTEXT_TURNS).losses(scorer(responder.model), 4)
    return np.stack([losses.with_right_context, losses.with_wrong_context])


def suggested_scores(responder):
    return np.array([[each["score"] for each in own] for own in responder.suggest(CONTEXTS, CANDIDATES)])


def held_out_vectors(responder):
    vectors = SampleVectors.compute(responder.model, SOME_PACKS[0], 4, lambda: None)
    return np.stack([vectors.contexts, vectors.replies])


def pairs_in_order(responder):
    return Ordering.measure(responder.model, SOME_PACKS[0], 4, lambda: None).pairs_in_order


def toy_labeller():
    model = DialogBertForSequenceClassification(toy_responder().model.config).eval()
    return Labeller(model, DialogBertProcessor.of(TOKENIZER, model.config))


paper_responder = partial(toy_responder, "paper")
# What makes the model's holder, and what is asked of that.
CALLS = {
    **{name: (toy_responder, partial(reply, **decoding)) for name, decoding in DECODINGS.items()},
    "paper's form": (paper_responder, reply),
    "bytes": (lossless_responder, reply),
    "bytes with beams": (lossless_responder, partial(reply, num_beams=2)),
    "generate": (toy_responder, generate),
    "score": (toy_responder, lambda responder: np.array(responder.score(CONTEXTS, CANDIDATES))),
    "pmi": (toy_responder, lambda responder: np.array(responder.score(CONTEXTS, CANDIDATES, pmi=True))),
    "embed": (toy_responder, lambda responder: responder.embed(CONTEXTS)),
    "embed_replies": (toy_responder, lambda responder: responder.embed_replies(CANDIDATES)),
    "suggest": (toy_responder, suggested_scores),
    "recall": (toy_responder, held_out_vectors),
    "order": (toy_responder, lambda responder: responder.order(CANDIDATES)),
    "perplexity": (toy_responder, held_out_losses),
    "ordering": (toy_responder, pairs_in_order),
    "label": (toy_labeller, lambda labeller: list(labeller.classes(CONTEXTS))),
}


def same_as(expected):
    """Devices add in other orders, which in fp32 moves a result by far less than this."""
    return pytest.approx(expected, rel=1e-3, abs=1e-3) if isinstance(expected, np.ndarray) else expected
