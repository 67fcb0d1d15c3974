"""Defines the decoding flags."""

from dataclasses import dataclass

from dbert.errors import UserError, require_positive

BATCH = 256
_MOST_BEAMS = 256


@dataclass(frozen=True)
class Decoding:
    """How replies are chosen, which by default is greedily, and without loops.

    Args:
        num_beams: Search with so many beams.
        top_k: Sample from so many of the likeliest tokens.
        top_p: Sample from the likeliest tokens that together have this probability.
        temperature: Sample with the logits divided by this.
        seed: For sampling. The same seed gives the same replies.
        no_repeat_ngram_size: Instead of taking loops out, let no run of so many tokens come twice; 0 allows any.
        repetition_penalty: Above 1, a token is less likely once the reply has it.
        min_tokens: A reply has at least so many tokens, or as many as the model allows.
        prefix: Each reply begins with these words.
    """

    num_beams: int = 1
    top_k: int | None = None
    top_p: float | None = None
    temperature: float | None = None
    seed: int = 0
    no_repeat_ngram_size: int | None = None
    repetition_penalty: float = 1.0
    min_tokens: int = 1
    prefix: str = ""

    def __post_init__(self) -> None:
        require_positive(top_k=self.top_k, temperature=self.temperature)
        require_positive(repetition_penalty=self.repetition_penalty, min_tokens=self.min_tokens)
        if not 1 <= self.num_beams <= _MOST_BEAMS:
            raise UserError(f"--num_beams {self.num_beams} is not from 1 to {_MOST_BEAMS}")
        if self.top_p is not None and not 0 < self.top_p <= 1:
            raise UserError(f"--top_p {self.top_p:g} is not a probability above 0, such as 0.9")
        for name in ("seed", "no_repeat_ngram_size"):
            if (getattr(self, name) or 0) < 0:
                raise UserError(f"--{name} {getattr(self, name)} is below 0")
        if self.samples and self.num_beams > 1:
            raise UserError("--num_beams searches, and --top_k, --top_p and --temperature sample; choose one way")

    @property
    def samples(self) -> bool:
        return (self.top_k, self.top_p, self.temperature) != (None, None, None)


@dataclass(frozen=True)
class Search:
    """How replies are picked from a fixed set.

    Args:
        top: How many replies to suggest for each dialogue.
        rerank: The decoder reranks so many of the nearest replies, and at least --top. With 0, vectors alone decide.
    """

    top: int = 5
    rerank: int = 20

    def __post_init__(self) -> None:
        require_positive(top=self.top)
        if self.rerank < 0:
            raise UserError(f"--rerank {self.rerank} is below 0")
