"""Measures how well the order ranking network (DORN) puts the turns of shuffled contexts back in order."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch

from dbert.model.dialogbert import DialogBert
from dbert.model.objectives import dorn_scores
from dbert.model.packed import GatheredBlocks
from dbert.model.packed_passes import encode_batch
from dbert.packing.batch import Blocks
from dbert.packing.collate import Views, collate
from dbert.packing.corruption import Corruption
from dbert.packing.pack import Pack
from dbert.packing.samples import Samples


@dataclass(frozen=True)
class Ordering:
    pairs: np.ndarray  # [samples]: the pairs of turns in each context, so 0 for a context of one turn
    pairs_in_order: np.ndarray  # [samples]

    @classmethod
    @torch.inference_mode()
    def measure(cls, model: DialogBert, packs: list[Pack], packs_at_once: int, on_batch: Callable[[], object]) -> Self:
        """Shuffles each context, and counts its pairs of turns and those that DORN puts back in order."""
        counts = []
        for start in range(0, len(packs), packs_at_once):
            positions = range(len(packs))[start : start + packs_at_once]
            samples = Samples.of(packs[start : positions.stop], model.config.context_turns)
            counts.append(np.zeros((2, len(samples.replies)), dtype=np.int64))
            if samples.is_long.any():
                counts[-1][:, samples.is_long] = _count_pairs(model, samples, Corruption.draw(samples, 0, positions))
            on_batch()
        return cls(*np.concatenate(counts, axis=1))

    def subset(self, mask: np.ndarray) -> "Ordering":
        return Ordering(self.pairs[mask], self.pairs_in_order[mask])

    def scores(self) -> dict[str, float]:
        """Returns the shares of pairs of turns, and of whole contexts, that are in order."""
        if not self.pairs.any():
            return {}
        return {
            "ordering_accuracy": float(self.pairs_in_order.sum() / self.pairs.sum()),
            "ordering_exact": float((self.pairs_in_order == self.pairs)[self.pairs > 0].mean()),
        }


def _count_pairs(model: DialogBert, samples: Samples, shuffles: Corruption) -> np.ndarray:
    """Returns [2, contexts of several turns]: each one's pairs of turns, and how many the model puts in order."""
    batch = collate(samples, Views(shuffles, mask_turn=[], masked=False), token_turns=0, roles={}).to(model.device)
    assert batch.shuffled
    layout = GatheredBlocks(Blocks.per_sequence(samples.context_lengths[samples.is_long]).to(model.device))
    scores = dorn_scores(model, encode_batch(model, batch).context_states[-len(batch.shuffled.gold_scores) :], layout)
    gold = layout.pad(batch.shuffled.gold_scores[:, None])[..., 0]  # 0 on padding, and above it on turns
    is_pair = (gold[:, :, None] < gold[:, None, :]) & layout.mask[:, :, None]
    is_in_order = is_pair & (scores[:, :, None] < scores[:, None, :])
    return torch.stack([is_pair.sum((1, 2)), is_in_order.sum((1, 2))]).cpu().numpy()
