"""Every sample once an epoch, however a step is split."""

import gzip
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import pairwise, product

import fsspec
import numpy as np
import pytest
import torch
from transformers import AutoTokenizer

from benchmarks.defaults import DEFAULT_MODEL
from dbert.checkpoint.format import Progress
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.mixture import Mixture
from dbert.data.order import SampleOrder, ShuffleWindow, part_of
from dbert.data.reader import PackReader
from dbert.data.split import Split
from dbert.model.config import DialogBertConfig
from dbert.packing.batch import CONTRAST_PACKS
from dbert.packing.pack import unpack_dialogues
from dbert.prepare.overlap import overlaps
from dbert.prepare.prepare import prepare
from dbert.prepare.settings import PrepareSettings
from dbert.prepare.tasks import Tasks
from dbert.storage import Location
from dbert.training.batches import Batches
from dbert.training.cluster.ranks import Ranks
from dbert.training.loader import Loader
from dbert.training.settings.flags import ScheduleSettings
from dbert.training.settings.schedule import Schedule
from tests.corpus.layouts import corpus_of
from tests.harness import dbert, prepared
from tests.model.toys import lengths_in


def shape_of(window):
    return f"{window.steps}x{window.packs_a_step}"


def packs_at(order, positions):
    found = {}
    for read in order.reads(positions):
        packs = [(span.shard.name, index) for span in read.spans for index in span.indices]
        found |= {position: packs[pick] for position, pick in zip(read.positions, read.picks, strict=True)}
    return [found[position] for position in positions]


@pytest.mark.parametrize(
    "window",
    [ShuffleWindow(), ShuffleWindow(3, 1), ShuffleWindow(2, 3), ShuffleWindow(16, 6), ShuffleWindow(16, 50)],
    ids=shape_of,
)
def test_epochs_lie_end_to_end_each_in_its_own_order(toy_data, window):
    data = Mixture.open([Location(str(toy_data))])
    order, packs = SampleOrder(data, 0, window), data.totals.packs
    first, second = packs_at(order, range(packs)), packs_at(order, range(packs, 2 * packs))
    assert len(set(first)) == packs
    assert sorted(first) == sorted(second)
    assert second != first != packs_at(SampleOrder(data, 1, window), range(packs))
    assert packs_at(order, range(packs - 2, packs + 3)) == first[-2:] + second[:3]
    for parts in (3, 7):
        assert [
            pack for part in range(parts) for pack in packs_at(order, part_of(range(2 * packs), part, parts))
        ] == first + second


@pytest.mark.parametrize(("ranks", "batch"), [(1, 10_000), (7, 10_000), (64, 10_000), (64, 4_000)])
def test_on_s3_a_rank_reads_little_more_than_its_share(bucket, proxy, tokenizer, ranks, batch, monkeypatch):
    monkeypatch.setitem(fsspec.config.conf, "s3", {"endpoint_url": proxy.env["AWS_ENDPOINT_URL"]})
    prepared(synthetic_dialogues(9000), Location(bucket), tokenizer)
    without_negatives = DialogBertConfig.from_dict(DEFAULT_MODEL.to_dict(), contrast_head=None)
    for rank, model in [*product({0, ranks // 2, ranks - 1}, [without_negatives]), (ranks - 1, DEFAULT_MODEL)]:
        proxy.bytes_sent = 0
        split = Split.open(Location(bucket), "train")
        schedule = Schedule.plan(ScheduleSettings(epochs=1, batch=batch, lr=1.0), split.manifest.totals, Progress())
        batches = Batches(Mixture.of(split), model, window=ShuffleWindow(16, schedule.packs_a_step))
        loader = Loader(batches, 2, Ranks(rank, ranks, torch.device("cpu"), None))
        for step in schedule.steps:
            [parcel.batch for parcel in loader.part(schedule, step).parcels]
        negatives = (CONTRAST_PACKS - 1) / schedule.packs_a_step if model.contrast_head else 0
        share = sum(shard.size for shard in split.manifest.shards) * (1 / ranks + negatives)
        assert 0 < proxy.bytes_sent <= 2 * share


def pieces(values, blocks):
    remaining = iter(values)
    return [tuple(next(remaining) for _ in range(length)) for length in lengths_in(blocks)]


def samples_in(batch):
    turns = pieces(batch.turn_tokens.tolist(), batch.turns.shared)
    contexts = pieces([turns[index] for index in batch.windows.sources.tolist()], batch.views.shared)[
        : batch.counts.samples
    ]
    return zip(contexts, pieces(batch.reply_targets.tolist(), batch.replies.shared), strict=True)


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


@pytest.mark.parametrize(
    ("ranks", "micro_batches"), [(1, 1), (2, 3), (3, 1), pytest.param(19, 2, marks=pytest.mark.long)]
)
def test_an_epoch_of_dailydialog_holds_each_sample_exactly_once(dailydialog, ranks, micro_batches):
    split, expected = dailydialog
    schedule = Schedule.plan(ScheduleSettings(epochs=1, batch=430, lr=1.0), split.manifest.totals, Progress())
    seen = Counter()
    for rank in range(ranks):
        batches = Batches(Mixture.of(split), DEFAULT_MODEL, window=ShuffleWindow(16, schedule.packs_a_step))
        loader = Loader(batches, micro_batches, Ranks(rank, ranks, torch.device("cpu"), None))
        for step in schedule.steps:
            for parcel in loader.part(schedule, step).parcels:
                seen.update(samples_in(parcel.batch))
    assert seen.total() == 76_053
    assert seen == expected


def test_few_packs_keep_their_neighbour_from_one_epoch_to_the_next(dailydialog):
    data = Mixture.of(dailydialog[0])
    packs = data.totals.packs

    def kept(window):
        order = SampleOrder(data, 0, window)
        first, second = (set(pairwise(packs_at(order, range(start, start + packs)))) for start in (0, packs))
        return len(first & second) / packs

    assert kept(ShuffleWindow()) > 0.95
    assert max(kept(ShuffleWindow(16, packs_a_step)) for packs_a_step in (1, 4, 32)) < 0.1


@pytest.mark.parametrize(("ranks", "packs_a_step"), [(1, 1), (1, 4), (3, 29), (8, 256), (8, 900), (2, 5000)])
def test_shuffling_at_most_doubles_a_ranks_requests_and_bytes(dailydialog, monkeypatch, ranks, packs_a_step):
    split, spans = dailydialog[0], []
    monkeypatch.setattr(Split, "read", lambda _, span: spans.append(span) or list(span.indices))

    def cost(window, rank):
        spans.clear()
        starts = range(0, 4 * split.manifest.totals.packs, packs_a_step)
        with ThreadPoolExecutor(4) as threads:  # as the loader has
            reader = PackReader(Mixture.of(split), 0, window)
            for four in (starts[first : first + 4] for first in range(0, len(starts), 4)):
                list(threads.map(reader.at, (part_of(range(at, at + packs_a_step), rank, ranks) for at in four)))
        return np.array([len(spans), sum(len(span.indices) for span in spans)])

    for rank in {0, ranks - 1}:
        assert (cost(ShuffleWindow(16, packs_a_step), rank) <= 2 * cost(ShuffleWindow(), rank)).all()


@pytest.mark.parametrize("token_turns", [0, 4])
@pytest.mark.parametrize(("batch", "most_shapes"), [(430, 20), (6300, 5)])
def test_the_layers_get_nearly_full_blocks_in_few_shapes(dailydialog, batch, most_shapes, token_turns):
    split, model = dailydialog[0], replace(DEFAULT_MODEL, token_turns=token_turns)
    source, packs = Batches(Mixture.of(split), model), split.manifest.totals
    size = packs.packs_for(batch)
    batches = [source.at(range(step * size, (step + 1) * size))[0] for step in range(packs.packs // size)]
    for stack in ("turns", "views", "replies"):
        owners = [getattr(batch, stack).shared.segment_ids for batch in batches]
        assert torch.cat(owners).ge(0).float().mean() > 0.95
        assert len({blocks.shape for blocks in owners}) <= most_shapes


def test_the_overlap_with_train_is_what_a_plain_comparison_of_tokens_finds(dailydialog, corpora, tmp_path):
    train, source = dailydialog[0], corpora / "dailydialog/test.zip"
    prepare(corpus_of(source).dialogues(), Location(str(tmp_path)), train.tokenizer, PrepareSettings(split="test"))
    test = Split.open(Location(str(tmp_path)), "test")
    known, asked = ([tuple(map(tuple, d)) for d in unpack_dialogues(split.packs())] for split in (train, test))
    dialogues, pairs = set(known), {pair for dialogue in known for pair in pairwise(dialogue)}
    overlap = overlaps(train, {"test": test.packs()}, Tasks(tmp_path, None, 2**25))["test"]
    assert overlap.pairs.tolist() == [pair in pairs for dialogue in asked for pair in pairwise(dialogue)]
    assert overlap.dialogues.tolist() == [dialogue in dialogues for dialogue in asked]
    assert overlap.dialogues.sum() >= 112  # so many are the same word for word
