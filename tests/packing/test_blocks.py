import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from dbert.model.layout import segment_mask
from dbert.model.packed import GatheredBlocks
from dbert.packing.batch import Blocks, Ragged, RowMap
from dbert.packing.blocks import choose_paired_blocks


@settings(derandomize=True, deadline=None, database=None)
@given(st.lists(st.tuples(st.integers(1, 45), st.integers(1, 9)), min_size=1, max_size=150))
def test_each_row_sees_its_own_sequence_and_its_partner_whole_and_in_order(pairs):
    lengths, partner_lengths = np.array(pairs).T.copy()
    shared = Ragged.of(lengths).shared
    for rows in (shared.from_rows, shared.to_rows):
        torch.testing.assert_close(vars(rows), vars(RowMap.of(rows.sources.numpy(), len(rows.reader_offsets) - 1)))
    chosen = choose_paired_blocks(lengths, shared.segment_ids.shape[1], partner_lengths, 12)
    paired = Ragged.of(lengths, chosen=chosen).shared
    partners = Blocks.of(partner_lengths, chosen, (len(paired.segment_ids), 12), partner_lengths.sum())
    sequences = torch.repeat_interleave(torch.from_numpy(lengths))
    for own, seen_blocks, key_lengths in [(shared, shared, lengths), (paired, partners, partner_lengths)]:
        queries, keys = GatheredBlocks(own), GatheredBlocks(seen_blocks)
        numbers = torch.arange(1.0, key_lengths.sum() + 1)
        assert torch.equal(keys.unpad(keys.pad(numbers[:, None]))[:, 0], numbers)
        visible = segment_mask(queries, keys)[:, 0]
        assert visible.any(-1).all()
        seen = queries.unpad(visible * keys.pad(numbers[:, None]).mT)
        wanted = numbers.split(key_lengths.tolist())
        assert torch.equal(seen[seen > 0], torch.cat([wanted[sequence] for sequence in sequences]))
        assert queries.unpad(visible.float()).sum(1).tolist() == key_lengths[sequences.numpy()].tolist()
