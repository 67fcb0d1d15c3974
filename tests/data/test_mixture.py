"""A mix keeps its shares at every point, takes each corpus through its own epochs, and is cheap to read."""

import shutil
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.defaults import DEFAULT_MODEL
from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.frequencies import reply_token_counts
from dbert.data.interleaving import Interleaving
from dbert.data.mixture import Mixture, MixtureStart
from dbert.data.order import Handover, SampleOrder, ShuffleWindow, part_of
from dbert.data.reader import PackReader
from dbert.data.split import Split
from dbert.errors import UserError
from dbert.packing.pack import Flag
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from dbert.training.batches import Batches
from tests.data.test_order import packs_at, shape_of
from tests.harness import prepared

WINDOWS = [ShuffleWindow(), ShuffleWindow(16, 1), ShuffleWindow(3, 4), ShuffleWindow(16, 250)]


def mixture(folders, weights=None):
    return Mixture.open([Location(str(folder)) for folder in folders], weights)


def enlarged(data):
    """Manifests alone, of ten shards of 10,000 packs each."""

    def large(split):
        shard, totals = split.manifest.shards[0], split.manifest.totals
        shards = [shard.model_copy(update={"name": f"{copy}-{shard.name}", "packs": 10_000}) for copy in range(10)]
        totals = totals.model_copy(update={"packs": 100_000, "samples": round(100_000 * totals.samples_a_pack)})
        return Split(split.folder, split.manifest.model_copy(update={"shards": shards, "totals": totals}))

    return replace(data, corpora=[replace(corpus, train=large(corpus.train)) for corpus in data.corpora])


@given(st.lists(st.integers(0, 10**12), min_size=1, max_size=9).filter(any), st.integers(0, 10**14))
def test_at_any_position_each_corpus_has_had_its_share_to_within_a_few_packs(weights, start):
    interleaving = Interleaving(weights)
    before, after = interleaving.counts(start), interleaving.counts(start + 50)
    owners = interleaving.owners(range(start, start + 50))
    assert np.bincount(owners, minlength=len(weights)).tolist() == [b - a for a, b in zip(before, after, strict=True)]
    for count, weight in zip(before, weights, strict=True):
        assert abs(count * sum(weights) - start * weight) <= len(weights) / 2 * sum(weights)


@pytest.mark.parametrize("window", WINDOWS, ids=shape_of)
def test_the_shares_of_samples_are_within_a_hundredth_after_1000_packs(toy_corpora, window):
    data = mixture(toy_corpora, [50, 30, 20])
    assert data.corpora[0].totals.samples_a_pack > 1.3 * data.corpora[1].totals.samples_a_pack
    reader = PackReader(data, 0, window)
    samples = np.bincount(
        reader.order.corpora_at(range(1000)), [pack.has(Flag.REPLY).sum() for pack in reader.at(range(1000))]
    )
    assert samples / samples.sum() == pytest.approx([0.5, 0.3, 0.2], rel=0.01)


@pytest.mark.parametrize("window", WINDOWS, ids=shape_of)
def test_without_weights_an_epoch_holds_each_pack_once(toy_corpora, window):
    data = mixture(toy_corpora)
    order, packs = SampleOrder(data, 0, window), sum(corpus.totals.packs for corpus in data.corpora)
    assert data.totals.packs == packs
    for epoch in (0, 1, 10**6):
        assert len(set(packs_at(order, range(epoch * packs, (epoch + 1) * packs)))) == packs


@pytest.mark.parametrize("window", WINDOWS, ids=shape_of)
def test_each_corpus_goes_through_its_own_epochs_however_a_step_is_split(toy_corpora, window):
    data = mixture(toy_corpora, [1, 1, 5])
    order = SampleOrder(data, 0, window)
    packs, owners = packs_at(order, range(600)), order.corpora_at(range(600))
    assert [pack for part in range(7) for pack in packs_at(order, part_of(range(600), part, 7))] == packs
    for index, corpus in enumerate(data.corpora):
        own, size = [pack for pack, owner in zip(packs, owners, strict=True) if owner == index], corpus.totals.packs
        assert {name for name, _ in own} == {shard.name for shard in corpus.train.manifest.shards}
        assert len(set(own[:size])) == len(set(own[size : 2 * size])) == size
        assert own[:size] != own[size : 2 * size]


@pytest.mark.parametrize(("ranks", "packs_a_step"), [(1, 4), (3, 29), (8, 256)])
def test_a_rank_reads_a_window_in_a_few_ranges_a_corpus_and_reads_only_its_own(
    toy_corpora, monkeypatch, ranks, packs_a_step
):
    data, spans, windows = enlarged(mixture(toy_corpora, [50, 30, 20])), [], 3
    monkeypatch.setattr(
        Split, "read", lambda _, span: spans.append(span) or [(span.shard.name, i) for i in span.indices]
    )
    for rank in {0, ranks - 1}:
        spans.clear()
        reader = PackReader(data, 0, ShuffleWindow(16, packs_a_step))
        steps = (range(step * packs_a_step, (step + 1) * packs_a_step) for step in range(16 * windows))
        used = [pack for step in steps for pack in reader.at(part_of(step, rank, ranks))]
        assert Counter(used) == Counter((span.shard.name, index) for span in spans for index in span.indices)
        assert len(spans) <= windows * len(data.corpora)


def branched(order, data, position, weights, corpora):
    """The mixture that goes on at `position`, with each corpus's place counted as the trainer counts it."""
    owners = order.corpora_at(range(data.start.position, position))
    drawn = Counter(data.start.places) + Counter(data.corpora[owner].fingerprint for owner in owners)
    return Mixture(corpora, [weight / sum(weights) for weight in weights], MixtureStart(0, position, drawn))


def test_a_chain_of_branches_trains_each_pack_once_an_epoch_whatever_each_of_them_changes(toy_corpora):
    whole = mixture(toy_corpora)
    for chain in range(150):
        random, data, position, handover = Random(chain), whole, 0, Handover()
        order, trained = SampleOrder(data, 0), {corpus.name: [] for corpus in whole.corpora}
        for _ in range(5):
            if random.random() < 0.6:
                corpora = random.sample(whole.corpora, random.randint(1, 3))
                data = branched(order, data, position, [random.randint(1, 9) for _ in corpora], corpora)
            window = ShuffleWindow(random.choice([1, 2, 5, 16]), random.randint(1, 7), handover)
            order, ranks = SampleOrder(data, random.randrange(3), window), random.randint(1, 4)
            positions = range(position, position := position + random.choice([0, 1, 3, 8, 20, 45]))
            packs = [pack for rank in range(ranks) for pack in packs_at(order, part_of(positions, rank, ranks))]
            assert packs == packs_at(order, positions)
            for pack, owner in zip(packs, order.corpora_at(positions), strict=True):
                trained[data.corpora[owner].name].append(pack)
            handover = order.handover_at(position)
        for corpus in whole.corpora:
            assert_once_an_epoch(trained[corpus.name], corpus)


def assert_once_an_epoch(packs, corpus):
    for start in range(0, len(packs), corpus.totals.packs):
        epoch = packs[start : start + corpus.totals.packs]
        assert len(set(epoch)) == len(epoch)


def test_a_branch_reads_in_a_few_ranges_and_at_most_one_of_its_parents_windows_in_vain(toy_corpora, monkeypatch):
    data, spans, ranks, start = enlarged(mixture(toy_corpora, [50, 30, 20])), [], 4, 10 * 256
    monkeypatch.setattr(Split, "read", lambda _, span: spans.append(span) or list(span.indices))
    window = ShuffleWindow(16, 64, SampleOrder(data, 0, ShuffleWindow(16, 256)).handover_at(start))
    steps = range(start, 7 * 16 * 64, 64)  # half a window, and four whole ones
    for rank in range(ranks):
        reader = PackReader(data, 0, window)
        for step in steps:
            reader.at(part_of(range(step, step + 64), rank, ranks))
    assert sum(len(span.indices) for span in spans) <= steps.stop
    assert len(spans) <= ranks * 5 * len(data.corpora)


def test_capacities_cover_a_rare_corpus(toy_corpora):
    pairs, chats = toy_corpora[1], toy_corpora[0]
    capacities = Batches(mixture([pairs, chats], [999, 1]), DEFAULT_MODEL).capacities(1)
    (batch,) = Batches(mixture([chats]), DEFAULT_MODEL, capacities=capacities).at(range(1))
    assert batch.has_fixed_shapes


def test_token_frequencies_follow_the_shares(toy_corpora):
    def a_sample(data):
        counts = reply_token_counts(data)
        return (counts / counts[data.tokenizer.sep_id]).numpy()

    expected = 0.1 * a_sample(mixture(toy_corpora[:1])) + 0.9 * a_sample(mixture(toy_corpora[1:2]))
    assert a_sample(mixture(toy_corpora, [1, 9, 0])) == pytest.approx(expected, abs=1e-3)  # counts are whole numbers


@pytest.mark.parametrize("weights", [[1, 1], [1, -1, 1], [1, float("nan"), 1], [1, float("inf"), 1], [0, 0, 0]])
def test_weights_that_are_no_shares_are_refused(toy_corpora, weights):
    with pytest.raises(UserError, match=r"^--mix .*chats, pairs, odds"):
        mixture(toy_corpora, weights)


def test_corpora_that_cannot_be_mixed_are_refused_by_name(toy_corpora, tokenizer, tmp_path):
    shutil.copytree(toy_corpora[0], tmp_path / "copy")
    shutil.copytree(toy_corpora[1], tmp_path / "chats")
    prepared(synthetic_dialogues(20), Location(str(tmp_path / "words")), Tokenizer.of_whole_words(["tea"]))
    prepared(synthetic_dialogues(20), Location(str(tmp_path / "short")), tokenizer, max_turn_tokens=9)
    for name, cause in {
        "copy": "hold the same data",
        "chats": "are both named chats",
        "words": "another tokenizer",
        "short": "other limits .* --max_turn_tokens 30",
    }.items():
        with pytest.raises(UserError, match=cause) as refused:
            mixture([toy_corpora[0], tmp_path / name])
        assert all(str(folder) in str(refused.value) for folder in (toy_corpora[0], tmp_path / name))


def test_one_tokenizer_in_two_stored_forms_can_be_mixed(toy_corpora, tokenizer, tmp_path):
    prepared(synthetic_dialogues(20), Location(str(tmp_path)), Tokenizer(tokenizer.definition + b"\n"))
    one, other = mixture([toy_corpora[0], tmp_path]).corpora
    assert one.train.manifest.tokenizer != other.train.manifest.tokenizer
