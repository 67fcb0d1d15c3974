"""No score counts a held-out sample that the model was trained on through another corpus."""

import json
import math
import random
import shutil

import pytest
import torch

from dbert import Responder
from dbert.checkpoint.lineage import cache_corpus_urls, find_corpora
from dbert.data.split import Split
from dbert.storage import Location
from dbert.training import leaks
from dbert.training.cluster.ranks import Ranks
from tests.harness import dbert, files_in, prepared, printed
from tests.jobs import saved, train
from tests.released.test_released import HERE, SECOND

WORDS = ["ada", "ben", "cleo", "dev", "soup", "rice", "pizza", "curry", "seoul", "lima", "cairo", "oslo"]
STOCK = ["goodbye", "see you"]
FLAGS = {"steps": 2, "validate_every": 1, "ds_config": "fp32", "sample_replies": False, "model__width": 32}


def dialogues(count, seed, turns=5, words=10):
    choices = random.Random(seed).choices
    return [[" ".join(choices(WORDS, k=words)) for _ in range(turns)] + STOCK for _ in range(count)]


OWN, HELD_OUT, WEB = dialogues(20, 0), dialogues(20, 1), dialogues(20, 2)  # 6 samples each


def corpus(folder, tokenizer, training, held_out=None, **settings):
    location = Location(str(folder))
    prepared(training, location, tokenizer, **settings)
    if held_out:
        prepared(held_out, location, None, split="validation")
    return location.url


@pytest.fixture(scope="module", autouse=True)
def cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(folder := tmp_path_factory.mktemp("cache")))
        yield folder


@pytest.fixture(scope="module")
def own(tokenizer, tmp_path_factory):
    return corpus(tmp_path_factory.mktemp("ours") / "own", tokenizer, OWN, HELD_OUT)


@pytest.fixture(scope="module")
def web(tokenizer, tmp_path_factory):
    """It has 8 of the dialogues that `own` holds out, and the stock exchange of the other 12. It lies elsewhere."""
    return corpus(tmp_path_factory.mktemp("theirs") / "web", tokenizer, WEB + HELD_OUT[:8])


@pytest.fixture(scope="module")
def leaky(own, web, tmp_path_factory):
    folder = tmp_path_factory.mktemp("leaky")
    output = train(2, data=(own, web), out=folder, **FLAGS)
    assert "leaves out 60 of the 120 samples of own, which are trained on: 60 in web" in output
    return folder


@pytest.fixture
def found(planned):
    return lambda **flags: leaks.Leaks.find(planned(**flags), Ranks(0, 1, torch.device("cpu"), None), lambda: None)


def left_out(result):
    return {name: (~kept).sum() for name, kept in result.kept.items()}


def clean_perplexity(model):
    responder = Responder.from_pretrained(model)
    contexts, replies = zip(*((turns[:end], turns[end]) for turns in HELD_OUT[8:] for end in range(1, 6)), strict=True)
    return math.exp(responder.model(**responder.processor(list(contexts), list(replies))).loss.item())


def test_the_score_of_several_ranks_is_that_of_the_other_samples(leaky, tmp_path):
    dbert("consolidate", leaky, "--out", tmp_path, "--step", 2)
    assert saved(leaky)[0].manifest.score.perplexity == pytest.approx(clean_perplexity(tmp_path), rel=1e-5)


LONG = dialogues(1, 3, turns=120)[0]  # several packs
SHORT = [[first, second] for first in WORDS[:2] for second in WORDS]


@pytest.mark.parametrize(
    ("held_out", "copies", "count"),
    [
        ([], [], 0),
        ([], [HELD_OUT[0][:3], HELD_OUT[1][2:4]], 3 + 2),  # with the stock exchanges of these two
        ([WEB[0][:3], WEB[1][2:], WEB[2][2:4]], [], 2 + 4 + 1 + 20),  # over 5%, so every stock exchange goes too
        ([WEB[0][:3], WEB[2][2:4]], [], 3),
        ([LONG], [WEB[0][:3] + LONG[7:]], len(LONG) - 8 + 20),
        (SHORT, SHORT[:5], 5),
    ],
    ids=["a stock exchange", "parts in train", "many parts held out", "a few", "other packs", "short dialogues"],
)
def test_copies_and_parts_of_dialogues_are_left_out(found, tokenizer, tmp_path, monkeypatch, held_out, copies, count):
    monkeypatch.setattr(leaks, "_PACKS_A_ROUND", 1)
    own = corpus(tmp_path / "own", tokenizer, OWN + HELD_OUT[10:], HELD_OUT + held_out)  # its own overlap stays
    web = corpus(tmp_path / "web", tokenizer, WEB + copies)
    assert left_out(found(data=(own, web))) == ({"own": count} if count else {})


def test_a_new_run_with_nothing_to_score_is_refused_before_it_writes(tokenizer, bucket, tmp_path):
    windows = [turns[start : start + 2] for turns in WEB for start in range(6)]
    own, web = corpus(tmp_path / "own", tokenizer, OWN, windows), corpus(f"{bucket}/web", tokenizer, WEB)
    assert "every validation sample of own is in" in train(status=2, data=(own, web), out=tmp_path / "run", **FLAGS)
    assert not files_in(tmp_path / "run")


def test_a_stored_run_with_nothing_to_score_goes_on(leaky, own, web, found, tmp_path, caplog):
    own = shutil.copytree(own, tmp_path / "own")
    prepared(WEB, Location(str(own)), None, split="validation", overwrite=True)
    assert not found(data=(own, web), out=shutil.copytree(leaky, tmp_path / "run"), steps=3).can_score
    assert "so the run will not be scored" in caplog.text


def test_a_restart_and_a_branch_read_no_corpus_again(leaky, own, web, found, tmp_path, monkeypatch):
    monkeypatch.delattr(leaks, "hashes_in")
    run = shutil.copytree(leaky, tmp_path / "run")
    assert left_out(found(data=(own, web), out=run, steps=3)) == {"own": 60}
    assert left_out(found(data=own, branch=run, more_steps=1)) == {"own": 60}


def test_scores_that_counted_leaks_are_never_compared_with_new_ones(leaky, own, web, tmp_path):
    run = shutil.copytree(leaky, tmp_path / "run")
    shutil.rmtree(run / "overlap")
    scores = {each.name: each.manifest.score.perplexity for each in saved(run)}
    for each in saved(run):  # as a release stored them
        flattering = each.manifest.score.model_copy(update={"perplexity": 1.0})
        whole = each.manifest.validation.partition(" without")[0]
        each.manifest.model_copy(update={"validation": whole, "score": flattering}).publish(each.folder)
    train(data=(own, web), out=run, **FLAGS | {"steps": 3})
    assert {each.name: each.manifest.score.perplexity for each in saved(run)[1:]} == pytest.approx(scores, rel=1e-5)


def test_the_corpora_of_a_branchs_ancestors_count_and_a_lost_one_is_named(leaky, own, found, cache, tmp_path, caplog):
    parent, branch = shutil.copytree(leaky, tmp_path / "parent"), tmp_path / "branch"
    train(branch=parent, data=own, out=branch, more_steps=1, ds_config="fp32")
    assert saved(branch)[0].manifest.validation == saved(parent)[0].manifest.validation
    shutil.rmtree(branch / "overlap")
    shutil.rmtree(cache / "dbert/corpora")
    assert left_out(found(branch=branch, more_steps=1)) == {"own": 60}
    shutil.rmtree(parent)
    assert left_out(found(branch=branch, more_steps=1)) == {}
    assert f"not checked against the corpus {saved(leaky)[0].manifest.corpora[1].fingerprint}" in caplog.text


def test_the_corpora_of_the_init_count_under_any_limit(leaky, tokenizer, tmp_path):
    dbert("consolidate", leaky, "--out", tmp_path / "model")
    chats = corpus(tmp_path / "chats", tokenizer, dialogues(5, 4), HELD_OUT + OWN[:1], max_turn_tokens=9)
    output = train(init=tmp_path / "model", data=chats, out=tmp_path / "run", recipe="finetune", steps=1)
    assert "leaves out 66 of the 126 samples of chats" in output
    dbert("consolidate", tmp_path / "run", "--out", tmp_path / "tuned")
    assert len(json.loads((tmp_path / "tuned/config.json").read_text())["trained_on"]) == 3


def test_evaluate_calls_no_sample_of_the_mix_unseen_and_says_what_it_could_not_check(
    leaky, own, web, cache, tmp_path, capsys
):
    def evaluated(*flags):
        return json.loads(printed(capsys, "evaluate", tmp_path, "--data", own, "--json", *flags))

    dbert("consolidate", leaky, "--out", tmp_path)
    scores = evaluated()
    assert (scores["unseen"]["samples"], scores["not_checked"]) == (12 * 5, [])  # both have the stock exchange
    assert scores["checked"] == [f"{own}/train", f"{web}/train"]

    shutil.rmtree(cache / "dbert/corpora")  # as on a colleague's machine
    assert evaluated()["not_checked"] == [Split.open(Location(web), "train").manifest.fingerprint]
    assert evaluated("--trained_on", web) == scores


def test_a_released_model_is_known_by_its_card_and_its_corpora_are_found_side_by_side(capsys):
    folder = HERE / SECOND
    scores = json.loads(printed(capsys, "evaluate", folder / "model", "--data", folder / "shop", "--json"))
    assert (scores["checked"], scores["not_checked"]) == ([f"{folder}/shop/train", f"{folder}/trips/train"], [])


@pytest.fixture
def model(leaky, tmp_path):
    dbert("consolidate", leaky, "--out", tmp_path / "model")
    return tmp_path / "model"


def test_a_user_can_name_the_corpora_that_a_model_does_not_record(model, own, web, found, capsys, caplog):
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"trained_on": ["unknown"]}))
    assert left_out(found(init=model, data=(own, web), mix=(1, 0))) == {"own": 60}
    assert "not checked" not in caplog.text
    scores = json.loads(printed(capsys, "evaluate", model, "--data", own, "--json", "--trained_on", web))
    assert (scores["unseen"]["samples"], scores["not_checked"]) == (12 * 5, [])


def test_an_earlier_corpus_that_is_damaged_only_goes_unchecked(model, own, web, found, tmp_path, capsys, caplog):
    fingerprint = Split.open(Location(web), "train").manifest.fingerprint
    for shard in shutil.copytree(web, tmp_path / "web").glob("train/*.tar"):
        shard.write_bytes(bytes(shard.stat().st_size))
    cache_corpus_urls({fingerprint: str(tmp_path / "web")})
    assert left_out(found(init=model, data=own)) == {}
    assert f"not checked against the corpus {fingerprint}" in caplog.text
    assert json.loads(printed(capsys, "evaluate", model, "--data", own, "--json"))["not_checked"] == [fingerprint]


def test_a_remembered_store_that_is_down_is_not_waited_for(web, proxy, caplog):
    fingerprint = Split.open(Location(web), "train").manifest.fingerprint
    cache_corpus_urls({fingerprint: f"http://127.0.0.1:{proxy.server_port}/web"})
    proxy.choose = lambda method, path: "503"
    assert str(find_corpora([fingerprint], near=[Location(web)])[fingerprint].folder) == f"{web}/train"
    assert proxy.given["503"]
    assert "trying again" not in caplog.text
