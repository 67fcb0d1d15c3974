import json
import math
import re

import numpy as np
import pytest
import sacrebleu
import torch

from dbert.data.split import Split
from dbert.data.texts import TextSample
from dbert.evaluation.ordering import Ordering
from dbert.evaluation.ranking import Ranking, dialogue_numbers, draw_candidates, rank_candidates
from dbert.evaluation.text import TextScorer
from dbert.evaluation.vectors import SampleVectors
from dbert.storage import Location
from tests.harness import dbert, prepared, printed, refusal
from tests.inference.toys import TOKENIZER, toy_responder
from tests.model.toys import CONTEXT_TURNS, LONGEST_TURN

LIMITS = {"max_turn_tokens": LONGEST_TURN, "context_turns": CONTEXT_TURNS}
TRAIN = [["tea?", "yes please"], ["soup?", "yes please"], ["rice?", "no thanks"]]
TEST = [
    ["tea?", "Yes please", "It is hot, it is good tea, and Zoë made it."],
    ["is it good?", "It is good soup.", "thanks", "no", "yes", "Rice please."],
]
SAMPLES = [(turns[max(0, i - CONTEXT_TURNS) : i], turns[i]) for turns in TEST for i in range(1, len(turns))]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    prepared(TRAIN, Location(str(folder)), TOKENIZER, **LIMITS)
    prepared(TEST, Location(str(folder)), None, split="test")
    return folder


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    folder, responder = tmp_path_factory.mktemp("model"), toy_responder()
    responder.model.save_pretrained(folder)
    responder.processor.save_pretrained(folder)
    return folder


def references(capsys, data):
    contexts = printed(capsys, "inspect", data, "--split", "test", "--contexts").splitlines()
    return [{json.dumps(context, ensure_ascii=False): reply for context, reply in SAMPLES}[line] for line in contexts]


def test_scores_equal_those_worked_out_a_sample_at_a_time(model, data, capsys):
    scores, responder = json.loads(printed(capsys, "evaluate", model, "--data", data, "--json")), toy_responder()

    def check(found, samples):
        contexts, replies = map(list, zip(*samples, strict=True))
        losses = [-responder.score(context, [reply], truncate=True)[0] for context, reply in samples]
        assert found["samples"] == len(samples)
        assert found["perplexity_per_sample"] == pytest.approx(math.exp(sum(losses) / len(losses)), rel=1e-4)
        loss = responder.model(**responder.processor(contexts, replies)).loss
        assert found["perplexity"] == pytest.approx(loss.exp().item(), rel=1e-4)
        for row, texts in [
            (found, responder.reply(contexts)),
            (found["baselines"]["last_turn"], [context[-1] for context in contexts]),
            (found["baselines"]["commonest_reply"], ["yes please"] * len(samples)),
        ]:
            assert row["bleu"] == pytest.approx(sacrebleu.corpus_bleu(texts, [replies], lowercase=True).score)
            assert row["nist"] == pytest.approx(TextScorer(replies, is_chinese=False).scores(texts)["nist"])

    check(scores, SAMPLES)
    check(scores["unseen"], SAMPLES[1:])
    table = printed(capsys, "evaluate", model, "--data", data)
    assert all(text in table for text in (f"{scores['perplexity']:.2f}", "commonest reply", "The 6 whose", "tok:13a"))


def test_the_table_comes_once_if_all_samples_are_unseen(model, tmp_path, capsys):
    prepared(TRAIN[1:], Location(str(tmp_path)), TOKENIZER, **LIMITS)
    prepared(TEST, Location(str(tmp_path)), None, split="test")
    table = printed(capsys, "evaluate", model, "--data", tmp_path)
    assert table.count("commonest reply") == 1
    assert f"None of these replies occurs after the same turn in {tmp_path}/train." in table
    assert "Not checked: the model may have seen any of these samples in data with no record" in table


def test_with_all_replies_as_candidates_ranks_equal_those_worked_out_one_by_one(model, data, capsys):
    scores, responder = (
        json.loads(printed(capsys, "evaluate", model, "--data", data, "--json", "--candidates", 7)),
        toy_responder(),
    )
    replies = [reply for _, reply in SAMPLES]
    for prefix, rerank in [("", 7), ("vector_", 0)]:
        suggested = responder.suggest([context for context, _ in SAMPLES], replies, top=7, rerank=rerank)
        ranks = [
            [each["reply"] for each in own].index(reply) + 1 for own, reply in zip(suggested, replies, strict=True)
        ]
        assert len(set(ranks)) > 2
        for found, expected in [(scores, ranks), (scores["unseen"], ranks[1:])]:
            assert found[f"{prefix}mrr"] == pytest.approx(sum(1 / rank for rank in expected) / len(expected))
            assert found[f"{prefix}recall_at_1"] == expected.count(1) / len(expected)
            assert found[f"{prefix}recall_at_10"] == 1
            low, high = found["confidence_intervals"][f"{prefix}mrr"]
            assert low < found[f"{prefix}mrr"] < high
    table = printed(capsys, "evaluate", model, "--data", data, "--candidates", 2)
    assert re.search(r"MRR\n.*\nvectors +[\d.]+% \([\d.]+% to [\d.]+%\).*\nreranked ", table)
    assert "the 7 different replies" in refusal(capsys, "evaluate", model, "--data", data, "--candidates", 8)
    assert "from 2 to" in refusal(capsys, "evaluate", model, "--data", data, "--candidates", 1)


def test_a_model_without_vectors_is_ranked_by_its_decoder():
    responder, replies = toy_responder(contrast=0.0), [reply for _, reply in SAMPLES]
    samples = [TextSample(*sample) for sample in SAMPLES]
    candidates = [replies[place:] + replies[:place] for place in range(len(replies))]
    scores = responder.score([context for context, _ in SAMPLES], candidates, truncate=True, pmi=True)
    rankings = rank_candidates(responder, samples, candidates)
    assert {key: each.ranks.tolist() for key, each in rankings.items()} == {
        "": [sorted(own, reverse=True).index(own[0]) + 1 for own in scores]
    }
    assert dialogue_numbers(samples).tolist() == [0, 0, 1, 1, 1, 1, 1]


def test_an_interval_covers_the_true_recall_although_a_dialogues_samples_are_alike():
    source, dialogues, covered = np.random.default_rng(0), np.repeat(np.arange(200), 8), []
    for _ in range(400):
        hits = source.random(len(dialogues)) < source.beta(0.3, 0.7, 200)[dialogues]
        low, high = Ranking(2 - hits).intervals(dialogues)["recall_at_1"]
        covered.append(low < 0.3 < high)
    assert 0.92 < np.mean(covered) < 0.98


def test_validations_recall_is_the_mean_over_all_draws_of_99_other_replies():
    source = np.random.default_rng(0)
    replies = source.normal(size=(101, 4))
    contexts = replies + 0.3 * source.normal(size=replies.shape)
    vectors, scores = SampleVectors(contexts, replies, np.arange(101)), contexts @ replies.T
    expected = [
        np.mean([own[i] == np.delete(own, out).max() for out in range(101) if out != i]) for i, own in enumerate(scores)
    ]
    assert len(set(expected)) == 3
    pools = [(replies, vectors.hashes), (replies[:50], vectors.hashes[:50])]  # copies count once
    assert vectors.chances_of_first(pools) == pytest.approx(expected)


def test_no_candidate_is_the_true_reply_again_and_a_tie_is_lost(responder):
    samples = [TextSample(["tea"], reply) for reply in ("yes", "YES", "no", "soup", "yes", "rice")]
    for sample, own in zip(samples, draw_candidates(samples, 3, responder.processor), strict=True):
        assert (own[0], len(set(map(str.lower, own)))) == (sample.reply, 3)
    assert Ranking.of_scores(np.array([[1, 1, 0], [2, 1, 0], [np.nan, 1, 0]])).ranks.tolist() == [2, 1, 3]


def test_generated_replies_score_as_the_model_does(model, data, tmp_path, capsys):
    (tmp_path / "contexts.jsonl").write_text(printed(capsys, "inspect", data, "--split", "test", "--contexts"))
    (tmp_path / "replies.txt").write_text(printed(capsys, "generate", model, tmp_path / "contexts.jsonl", "--top_k", 5))
    flags = ["--data", data, "--replies", tmp_path / "replies.txt", "--top_k", 5, "--json"]
    scores = json.loads(printed(capsys, "evaluate", model, *flags))
    assert scores["replies"] == {name: scores[name] for name in scores["replies"]}


@pytest.mark.parametrize(
    ("start", "between", "end"), [("", "\n", ""), ("\ufeff", "\r\n", "\r\n"), ("\n", " \n\n", "\n\n\n"), ("", "\r", "")]
)
def test_the_raw_references_score_100_however_they_are_saved(data, tmp_path, capsys, start, between, end):
    (tmp_path / "replies.txt").write_bytes((start + between.join(references(capsys, data)) + end).encode())
    scores = json.loads(printed(capsys, "evaluate", "--data", data, "--replies", tmp_path / "replies.txt", "--json"))
    assert (scores["replies"]["bleu"], scores["unseen"]["replies"]["bleu"]) == pytest.approx((100, 100))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"yes\n" * 6, "6 replies, and there are 7 samples"),
        (b"reply\n" + b"yes\n" * 7, "a title"),
        (b"yes\n\n" * 4, "unclear"),
        ("yes\n".encode("utf-16") * 7, "not UTF-8"),
        (b'{"reply": "yes"}\n' * 7, "holds JSON"),
        (b"y" * 5_000_001, "line 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_replies_that_may_be_out_of_step_are_refused(data, tmp_path, capsys, content, cause):
    (tmp_path / "replies.txt").write_bytes(content)
    assert cause in refusal(capsys, "evaluate", "--data", data, "--replies", tmp_path / "replies.txt")


def test_replies_to_the_whole_split_serve_for_its_first_packs(toy_data, tmp_path, capsys):
    contexts = printed(capsys, "inspect", toy_data, "--split", "validation", "--contexts").splitlines()
    (tmp_path / "replies.txt").write_text("\n".join(json.loads(context)[-1] for context in contexts))
    flags = ["--data", toy_data, "--replies", tmp_path / "replies.txt", "--packs", 1, "--json"]
    scores = json.loads(printed(capsys, "evaluate", *flags))
    assert scores["samples"] < len(contexts)
    assert scores["replies"] == scores["baselines"]["last_turn"]


def test_data_that_the_model_would_misread_is_refused(model, toy_data, tmp_path, capsys):
    assert "another tokenizer" in refusal(capsys, "evaluate", model, "--data", toy_data)
    prepared(TEST, Location(str(tmp_path)), TOKENIZER, split="test")
    assert "--max_turn_tokens 30, and the model's is 8" in refusal(capsys, "evaluate", model, "--data", tmp_path)


def test_a_trained_tokenizers_spelling_of_the_references_scores_100(tmp_path, capsys):
    reply = "I ’ m at Zoë's café: bob@example.com (5.5%)"
    data = Location(str(tmp_path))
    prepared([["Where?", reply], ["And now?", reply]], data, None, train_tokenizer=300)
    prepared([["Where are you?", reply]], data, None, split="test")
    (replies := tmp_path / "replies.txt").write_text(reply)
    scores = json.loads(printed(capsys, "evaluate", "--data", data, "--replies", replies, "--json"))
    assert scores["baselines"]["commonest_reply"] == scores["replies"]
    assert scores["replies"]["bleu"] == pytest.approx(100)


def test_text_scores_count_words_or_chinese_characters():
    english = TextScorer(["a b", "a c"], is_chinese=False)
    assert english.scores(["A a a.", "a b"]) | {"bleu": 0, "nist": 0} == {
        "bleu": 0,
        "nist": 0,
        "distinct_1": 3 / 6,
        "distinct_2": 3 / 4,
        "looping": 0,
        "reply_length": 3,
    }
    assert english.scores(["a b c, A b c", "a b, A b, a b, a b"])["looping"] == 0.5
    # Of four words, a is worth 1 bit, and b and c 2 each; after a, b and c are worth 1 each.
    assert english.scores(["a b", "a c"])["nist"] == pytest.approx((1 + 2 + 1 + 2) / 4 + (1 + 1) / 2)
    assert set(english.scores(["", ""]).values()) == {0}
    chinese = TextScorer(["今 天 天 气 好"], is_chinese=True).scores(["今天天气好"])
    assert (chinese["bleu"], chinese["reply_length"], chinese["distinct_1"]) == pytest.approx((100, 5, 4 / 5))


def test_ordering_counts_the_pairs_of_each_context_and_a_tie_is_wrong(data):
    model, packs = toy_responder().model, list(Split.open(Location(str(data)), "test").packs())
    ordering = Ordering.measure(model, packs, 1, lambda: None)
    assert sorted(ordering.pairs) == sorted(math.comb(len(context), 2) for context, _ in SAMPLES)

    with torch.no_grad():
        model.duor.projection.weight.neg_()
    reversed_ = Ordering.measure(model, packs, 1, lambda: None)
    assert (ordering.pairs_in_order + reversed_.pairs_in_order == ordering.pairs).all()

    with torch.no_grad():
        model.duor.projection.weight.zero_()
    assert Ordering.measure(model, packs, 1, lambda: None).scores() == {"ordering_accuracy": 0, "ordering_exact": 0}


def test_data_prepared_with_a_model_has_its_very_tokenizer(model, tmp_path):
    """`prepare` would give this one, as it would a BERT's, a rule that straightens quotes."""
    (tmp_path / "test.jsonl").write_text("\n".join(map(json.dumps, TEST)))
    dbert("prepare", tmp_path / "test.jsonl", "--tokenizer", model, "--out", tmp_path / "data")
    assert Split.open(Location(str(tmp_path / "data")), "train").tokenizer.encodes_like(TOKENIZER)
