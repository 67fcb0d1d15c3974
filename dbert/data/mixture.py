"""Defines the corpora that a run learns from, and their shares of the samples. One corpus is a mixture of one."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from fractions import Fraction
from functools import cached_property
from itertools import accumulate, combinations
from pathlib import PurePosixPath
from typing import Generic, Protocol, Self, TypeVar

from dbert.console.credentials import links
from dbert.data.split import COUNTED, Split, Totals
from dbert.errors import UserError
from dbert.packing.pack import Limits
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer

_NOTABLE_SHARE = 0.1  # of the samples
_WEIGHT_PER_PACK = 1000  # in whole packs, the shares of small corpora would be far off


def corpus_name(url: Location) -> str:
    """Returns the name of the corpus's folder."""
    return PurePosixPath(links(str(url.absolute()))[0]).name


def check_weights(weights: Sequence[float], urls: Sequence[Location]) -> None:
    shown, names = " ".join(f"{weight:g}" for weight in weights), ", ".join(map(corpus_name, urls))
    if len(weights) != len(urls):
        raise UserError(f"--mix {shown} does not match the corpora of --data ({names}); give one weight for each")
    if not any(weights) or not all(0 <= weight < math.inf for weight in weights):
        raise UserError(f"--mix {shown}: the weights of {names} must be 0 or more, and one of them above 0")


@dataclass(frozen=True)
class PreparedCorpus:
    url: Location
    train: Split
    validation: Split | None = None

    @classmethod
    def open(cls, url: Location) -> Self:
        train, validation = Split.open(url, "train"), Split.find(url, "validation")
        train.check_shard_sizes()
        if validation:
            ours, theirs = validation.manifest, train.manifest
            if (ours.tokenizer, ours.limits) != (theirs.tokenizer, theirs.limits):
                raise UserError(
                    f"{validation.folder} has another tokenizer or other limits than {train.folder}; prepare it again"
                )
            validation.check_drawn_with(train)
        return cls(url, train, validation)

    @cached_property
    def name(self) -> str:
        return corpus_name(self.url)

    @cached_property
    def fingerprint(self) -> str:
        return self.train.manifest.fingerprint

    @property
    def totals(self) -> Totals:
        return self.train.manifest.totals

    def check_made_like(self, tokenizer: Tokenizer, limits: Limits, other: object) -> None:
        """Refuses the corpus unless it was prepared with this tokenizer and these limits, which `other` has."""
        ours = self.train.tokenizer
        if ours.vocab_size != tokenizer.vocab_size or not ours.encodes_like(tokenizer):
            raise UserError(
                f"{self.url} was made with another tokenizer than {other}; prepare it again with that --tokenizer"
            )
        own = self.train.manifest.limits
        if differing := [(name, limit) for name, limit in limits if getattr(own, name) != limit]:
            flags = " ".join(f"--{name} {limit}" for name, limit in differing)
            raise UserError(f"{self.url} was made with other limits than {other}; prepare it again with {flags}")


class SizedCorpus(Protocol):
    @property
    def fingerprint(self) -> str: ...

    @property
    def totals(self) -> Totals: ...


C = TypeVar("C", bound=SizedCorpus, covariant=True)


@dataclass(frozen=True)
class MixtureStart:
    """Says where a run stood when it began on a mixture. Only a branch begins later than step 0."""

    step: int = 0
    position: int = 0
    places: Mapping[str, int] = field(default_factory=dict)  # by fingerprint, the packs drawn until then

    def place_of(self, corpus: SizedCorpus) -> int:
        """Returns how many packs the run had drawn from the corpus."""
        return self.places.get(corpus.fingerprint, 0)


@dataclass(frozen=True)
class Proportions(Generic[C]):
    """Does the arithmetic of a mixture. It needs only each corpus's size, so it also serves for data that is gone."""

    corpora: list[C]
    shares: list[float]  # of the samples; a corpus with none is only validated
    start: MixtureStart = field(default_factory=MixtureStart)

    @property
    def with_shares(self) -> list[tuple[C, float]]:
        return list(zip(self.corpora, self.shares, strict=True))

    @property
    def trained(self) -> Self:
        """Returns the mixture without the corpora that are only validated."""
        corpora = [corpus for corpus, share in self.with_shares if share]
        return replace(self, corpora=corpora, shares=list(filter(None, self.shares)))

    @cached_property
    def pack_weights(self) -> list[int]:
        """Returns each corpus's packs in an epoch, in thousandths. An epoch has as many samples as the corpora do."""
        samples = sum(corpus.totals.samples for corpus in self.trained.corpora)
        return [
            max(1, round(_WEIGHT_PER_PACK * share * samples / corpus.totals.samples_a_pack)) if share else 0
            for corpus, share in self.with_shares
        ]

    @property
    def repeats(self) -> list[float]:
        """Returns how often an epoch of the mixture goes through each corpus."""
        weighted = zip(self.pack_weights, self.corpora, strict=True)
        return [weight / (_WEIGHT_PER_PACK * corpus.totals.packs) for weight, corpus in weighted]

    @property
    def reply_tokens(self) -> float:
        """Estimates the distinct tokens that there are to predict."""
        return sum(corpus.totals.reply_tokens for corpus in self.trained.corpora)

    @property
    def with_repeats(self) -> list[tuple[C, float]]:
        return list(zip(self.corpora, self.repeats, strict=True))

    def passes(self, epochs: float) -> list[float]:
        """Returns how often a run will have gone through each corpus after `epochs`, counting those before `start`."""
        return [self.start.place_of(each) / each.totals.packs + epochs * times for each, times in self.with_repeats]

    def most_notable(self, passes: list[float]) -> float:
        """Returns the passes over the most repeated corpus, which overfits first. Slivers of the mix are ignored."""
        falling, shares = zip(*sorted(zip(passes, self.shares, strict=True), reverse=True), strict=True)
        return next(times for times, share in zip(falling, accumulate(shares), strict=True) if share >= _NOTABLE_SHARE)

    @cached_property
    def totals(self) -> Totals:
        """Returns the totals of one epoch of the mixture."""
        repeated = [(corpus.totals, times) for corpus, times in self.with_repeats if times]
        counts = {name: max(1, round(sum(each.counts[name] * times for each, times in repeated))) for name in COUNTED}
        return Totals(**counts, fullest_pack=max(each.fullest_pack or 0 for each, _ in repeated) or None)


@dataclass(frozen=True)
class Mixture(Proportions[PreparedCorpus]):
    @classmethod
    def open(cls, urls: Sequence[Location], weights: Sequence[float] | None = None) -> Self:
        """Opens the corpora, and checks that they can be mixed. Without weights, they count by their samples."""
        if weights:
            check_weights(weights, urls)
        corpora = [PreparedCorpus.open(url) for url in urls]
        for one, other in combinations(corpora, 2):
            if one.fingerprint == other.fingerprint:
                raise UserError(f"{one.url} and {other.url} hold the same data; give it once, and weigh it with --mix")
            if one.name == other.name:
                raise UserError(f"{one.url} and {other.url} are both named {one.name}; rename one of the folders")
        first, *others = corpora
        for other in others:
            other.check_made_like(first.train.tokenizer, first.train.manifest.limits, first.url)
        # As decimals, so that 50 30 20 and .5 .3 .2 give the very same shares.
        exact = [Fraction(str(weight)) for weight in weights or (corpus.totals.samples for corpus in corpora)]
        return cls(corpora, [float(weight / sum(exact)) for weight in exact])

    @classmethod
    def of(cls, split: Split) -> Self:
        """Returns a mixture that trains on this split alone."""
        return cls([PreparedCorpus(split.folder, split)], [1.0])

    def in_order_of(self, fingerprints: Sequence[str]) -> Self:
        """Returns the mixture with its corpora in the order of `fingerprints`. Those not listed come last."""
        ranks = {fingerprint: rank for rank, fingerprint in enumerate(fingerprints)}
        pairs = sorted(self.with_shares, key=lambda pair: ranks.get(pair[0].fingerprint, len(ranks)))
        return replace(self, corpora=[corpus for corpus, _ in pairs], shares=[share for _, share in pairs])

    @property
    def hyperparameters(self) -> dict[str, object]:
        """Returns the data's part of the hyperparameters: the trained corpora's fingerprints, and their shares."""
        fingerprints = [corpus.fingerprint for corpus in self.trained.corpora]
        return {"data": fingerprints, "mix": self.trained.shares} if fingerprints[1:] else {"data": fingerprints[0]}

    @property
    def tokenizer(self) -> Tokenizer:
        return self.corpora[0].train.tokenizer

    @property
    def roles(self) -> list[str]:
        """Returns the roles that speak in the corpora that are trained on."""
        return sorted({role for each in self.trained.corpora for role in each.train.manifest.role_names})

    @property
    def limits(self) -> Limits:
        return self.corpora[0].train.manifest.limits
