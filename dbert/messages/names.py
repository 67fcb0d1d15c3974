"""Recognizes the name of a key, a column or a role, whatever its case, spaces and punctuation."""

import re
import unicodedata
from collections.abc import Iterable
from functools import lru_cache


class Names:
    """Matches names against tiers of regular expressions, most trusted first. Spaces separate a tier's patterns."""

    def __init__(self, *tiers: str) -> None:
        self._tiers = [re.compile("|".join(tier.split())) for tier in tiers]
        self._tier_of = lru_cache(4096)(self._find_tier)

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self._tier_of(key) is not None

    def occur_in(self, text: str) -> bool:
        """Searches a text for the first tier. This tests many words at once, but may also match within a word."""
        return bool(self._tiers[0].search(text.casefold()))

    def among(self, keys: Iterable[str]) -> list[str]:
        """Returns the keys that match the most trusted tier that any key matches."""
        tiers = {key: tier for key in keys if (tier := self._tier_of(key)) is not None}
        return [key for key, tier in tiers.items() if tier == min(tiers.values())]

    def _find_tier(self, key: str) -> int | None:
        spellings = {canonical(key), canonical(key.rpartition(".")[2])}  # flattened records have Answer.sentence1
        return next((tier for tier, pattern in enumerate(self._tiers) if any(map(pattern.fullmatch, spellings))), None)


def canonical(name: str) -> str:
    """Drops case, spaces and punctuation: Dialogue_ID, dialogueId and 'Dialogue ID ' all give dialogueid."""
    return re.sub(r"[\W_]+", "", unicodedata.normalize("NFKC", name).casefold())


def name_key(name: str) -> str:
    """Returns the form under which two spellings are one speaker. A name of symbols alone stays as it is."""
    return canonical(name) or name
