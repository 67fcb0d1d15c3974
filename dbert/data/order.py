"""The sample order: which pack stands at each position. A pure function of the manifest and the seed.

Each epoch permutes the shards, and epochs lie end to end. So a resumed run needs no loader state and replays nothing.
"""

import hashlib
from collections.abc import Iterator
from functools import lru_cache

from dbert.data.shard import Shard
from dbert.data.split import Span, SplitManifest, spans_in


class SampleOrder:
    def __init__(self, manifest: SplitManifest, seed: int) -> None:
        self._manifest, self._seed = manifest, seed
        self._shards_in = lru_cache(maxsize=2)(self._permuted_shards)

    def spans(self, positions: range) -> Iterator[Span]:
        packs = self._manifest.totals.packs
        for epoch in range(positions.start // packs, -(-positions.stop // packs)):
            start = epoch * packs
            yield from spans_in(self._shards_in(epoch), range(positions.start - start, positions.stop - start))

    def _permuted_shards(self, epoch: int) -> list[Shard]:
        # A hash, since NumPy and Python may change what their shuffles give from one version to the next.
        def place(shard: Shard) -> bytes:
            return hashlib.sha256(f"{self._seed} {epoch} {shard.name}".encode()).digest()

        return sorted(self._manifest.shards, key=place)


def part_of(whole: range, index: int, parts: int) -> range:
    """One of `parts` contiguous parts, whose sizes differ by one at most."""
    return whole[index * len(whole) // parts : (index + 1) * len(whole) // parts]
