"""Scores replies as text, which needs no model."""

from collections.abc import Sequence

from nltk import ngrams
from nltk.translate.nist_score import corpus_nist
from sacrebleu.metrics import BLEU

_LONGEST_NIST_NGRAM = 5
_FEWEST_REPEATS, _LEAST_REPEATED_SHARE = 5, 0.25  # of the trigrams of a reply that loops


class TextScorer:
    """Scores replies against references. Words are sacreBLEU's, in lower case; in Chinese they are characters."""

    def __init__(self, references: Sequence[str], is_chinese: bool) -> None:
        # `force` spares a warning about " ." in corpora that come tokenised.
        self._bleu = BLEU(lowercase=True, force=True, tokenize="zh" if is_chinese else "13a", references=[references])
        self._references = [[self._words(reference)] for reference in references]

    @property
    def signature(self) -> str:
        return str(self._bleu.get_signature())

    def scores(self, replies: Sequence[str]) -> dict[str, float]:
        words = [self._words(reply) for reply in replies]
        longest = min(_LONGEST_NIST_NGRAM, max(map(len, words)))  # NLTK divides by the count of n-grams of each length
        return {
            "bleu": self._bleu.corpus_score(replies, None).score,
            "nist": corpus_nist(self._references, words, longest) if longest else 0.0,
            "distinct_1": _distinct(words, 1),
            "distinct_2": _distinct(words, 2),
            "looping": sum(map(_is_looping, words)) / len(words),
            "reply_length": sum(map(len, words)) / len(words),
        }

    def _words(self, text: str) -> list[str]:
        return self._bleu.tokenizer(text.lower()).split()


def _is_looping(words: list[str]) -> bool:
    """Tells whether a reply repeats itself. As a measure, it shares no code with the decoder's rule against loops."""
    trigrams = list(ngrams(words, 3))
    return len(trigrams) - len(set(trigrams)) >= max(_FEWEST_REPEATS, _LEAST_REPEATED_SHARE * len(trigrams))


def _distinct(replies: list[list[str]], length: int) -> float:
    """Returns distinct-n: the different n-grams of this length, as a share of all of them."""
    found = [ngram for words in replies for ngram in ngrams(words, length)]
    return len(set(found)) / max(len(found), 1)
