"""Every sample once an epoch, however a step is split."""

import gzip
from collections import Counter

import pytest
import torch
from transformers import AutoTokenizer

from dbert.checkpoint.format import Progress
from dbert.data.order import SampleOrder
from dbert.data.split import Split
from dbert.model.objectives import ObjectiveSettings
from dbert.storage import Location
from dbert.training.feed import Feed
from dbert.training.ranks import Ranks
from dbert.training.schedule import Schedule, ScheduleSettings
from tests.harness import dbert


def packs_at(order, positions):
    return [(span.shard.name, index) for span in order.spans(positions) for index in span.indices]


def test_epochs_lie_end_to_end_each_in_its_own_order(toy_data):
    manifest = Split.open(Location(str(toy_data)), "train").manifest
    order, packs = SampleOrder(manifest, seed=0), manifest.totals.packs
    first, second = packs_at(order, range(packs)), packs_at(order, range(packs, 2 * packs))
    assert len(set(first)) == packs
    assert sorted(first) == sorted(second)
    assert second != first != packs_at(SampleOrder(manifest, seed=1), range(packs))
    assert packs_at(order, range(packs - 2, packs + 3)) == first[-2:] + second[:3]


def pieces(values, ragged):
    lengths = ragged.mask.sum(1).tolist()
    remaining = iter(values)
    return [tuple(next(remaining) for _ in range(length)) for length in lengths]


def samples_in(batch):
    turns = pieces(batch.turn_tokens.tolist(), batch.turns)
    contexts = pieces([turns[index] for index in batch.windows.sources.tolist()], batch.contexts)
    return zip(contexts, pieces(batch.reply_targets.tolist(), batch.replies), strict=True)


@pytest.fixture(scope="module")
def dailydialog(corpora, tmp_path_factory):
    """The prepared split, and its samples as stock transformers makes them of the raw file."""
    source, folder = corpora / "dailydialog/dialogues_train.txt.gz", tmp_path_factory.mktemp("dailydialog")
    dbert("prepare", source, "--tokenizer", "bert-base-uncased", "--out", folder)
    tokenizer, samples = AutoTokenizer.from_pretrained("bert-base-uncased"), Counter()
    for line in gzip.decompress(source.read_bytes()).decode().split("\n")[:-1]:
        whole = tokenizer(line.split("__eou__")[:-1])["input_ids"]
        cut = [tuple(turn[:-1][:29] + turn[-1:]) for turn in whole]
        for index in range(1, len(whole)):
            reply = cut[index][1:] if len(whole[index]) <= 30 else cut[index][1:-1]
            samples[tuple(cut[max(0, index - 7) : index]), reply] += 1
    return Split.open(Location(str(folder)), "train"), samples


@pytest.mark.parametrize(("ranks", "micro_batches"), [(1, 1), (2, 3), (3, 1), (19, 2)])
def test_an_epoch_of_dailydialog_holds_each_sample_exactly_once(dailydialog, ranks, micro_batches):
    split, expected = dailydialog
    schedule = Schedule.plan(ScheduleSettings(epochs=1, batch=430, lr=1.0), split.manifest.totals, Progress())
    seen = Counter()
    for rank in range(ranks):
        feed = Feed(split, ObjectiveSettings(), 0, micro_batches, Ranks(rank, ranks, torch.device("cpu"), None))
        for step in schedule.steps:
            for batch in feed.batches(schedule.positions(step)):
                seen.update(samples_in(batch))
    assert seen.total() == 76_053
    assert seen == expected
