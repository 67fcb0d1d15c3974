"""S3-compatible stores that are not AWS, through a stand-in with their quirks."""

import itertools
import json
import os
import random
import socket
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
import s3fs

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.errors import UserError
from dbert.storage import Location, s3
from dbert.storage.exclusive import create_by_election, create_exclusively
from tests.conftest import S3_PORT
from tests.harness import dbert
from tests.jobs import saved, train
from tests.proxy import QUIRKS, loopback_names, proxying

ALIBABA = ("no trailers", "no path style", "no conditions")
WITHOUT_CONDITIONS = ("no conditions", "ignored conditions")


@pytest.fixture
def store(bucket, tmp_path, monkeypatch):
    with proxying(S3_PORT, tls_folder=tmp_path) as store:
        for name, value in (store.env | {"DBERT_RETRY_SECONDS": "0"}).items():
            monkeypatch.setenv(name, value)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_names)
        monkeypatch.setattr(s3fs.S3FileSystem, "_cache", {})
        yield store


def use_loopback_names():
    socket.getaddrinfo = loopback_names


@pytest.mark.parametrize(
    "quirks", [ALIBABA, *(pytest.param([quirk], marks=pytest.mark.long) for quirk in QUIRKS)], ids=", ".join
)
def test_a_run_is_prepared_trained_resumed_and_consolidated(store, bucket, quirks, tokenizer_folder, tmp_path):
    store.quirks = quirks
    source = tmp_path / "dialogues.jsonl"
    source.write_text("\n".join(map(json.dumps, synthetic_dialogues(60))))
    dbert("prepare", source, "--tokenizer", tokenizer_folder, "--out", f"{bucket}/data")
    for steps in (1, 2):
        output = train(data=f"{bucket}/data", out=f"{bucket}/run", steps=steps, fault=use_loopback_names)
        assert "trying again" not in output
    assert [c.folder.url[-9:] for c in saved(f"{bucket}/run")] == ["attempt-2", "attempt-1"]
    dbert("consolidate", f"{bucket}/run", "--out", f"{bucket}/model")
    assert "model.safetensors" in Location(f"{bucket}/model").children()


@pytest.mark.parametrize("quirk", QUIRKS)
def test_the_preflight_finds_what_the_store_lacks_and_the_first_claim_wins(store, bucket, quirk, caplog):
    store.quirks = [quirk]
    with caplog.at_level("INFO", "dbert"):
        Location(bucket).probe()
    assert ("If-None-Match" in caplog.text) == (quirk in WITHOUT_CONDITIONS)
    file = Location(bucket) / "claim"
    assert [create_exclusively(file, content) for content in (b"first", b"second")] == [True, False]
    assert (file.read(), Location(bucket).children()) == (b"first", ["claim"])


@pytest.mark.parametrize("quirk", WITHOUT_CONDITIONS)
def test_of_jobs_that_start_together_one_gets_the_claim(store, bucket, quirk):
    """No vote or claim is written until all have found the file absent."""
    contents, all_write = [b"a", b"b", b"c"], threading.Barrier(3, action=lambda: setattr(store, "choose", unhindered))
    unhindered = store.choose

    def hold_writes(method, path):
        if method == "PUT" and (path.endswith("/claim") or ".votes/" in path):
            all_write.wait(60)

    store.quirks, store.choose = [quirk], hold_writes
    file = Location(bucket) / "claim"
    with ThreadPoolExecutor(3) as pool:
        won = list(pool.map(create_exclusively, [file] * 3, contents))
    assert won == [content == file.read() for content in contents]
    assert won.count(True) == 1


class Race:
    """Rivals whose requests reach a store one at a time. `turns` says whose, and how many. The first rival may die."""

    def __init__(self, rivals, turns, first_dies_after=1000):
        self.files, self.claims, self.won = {}, [], {}
        self._go, self._paused = {}, threading.Semaphore(0)
        self._lives = {rivals[0]: first_dies_after}
        for rival in rivals:
            self._go[rival] = threading.Semaphore(0)
            threading.Thread(target=self._run, args=[rival], name=rival, daemon=True).start()
            self._paused.acquire()
        while self._go:
            rival, requests = next(turns)
            for _ in range(requests):
                if rival in self._go:
                    self._go[rival].release()
                    self._paused.acquire()

    def request(self):
        rival = threading.current_thread().name
        self._paused.release()
        self._go[rival].acquire()
        self._lives[rival] = self._lives.get(rival, 1000) - 1
        if self._lives[rival] < 0:
            raise InterruptedError
        return self.files

    def _run(self, rival):
        try:
            self.won[rival] = create_by_election(RacedFile(self, "claim"), RacedFile(self, "votes"), rival.encode())
        except InterruptedError:
            pass
        finally:
            del self._go[rival]
            self._paused.release()


class RacedFile:
    def __init__(self, race, name):
        self.race, self.name = race, name

    def __truediv__(self, name):
        return RacedFile(self.race, name)

    def read(self):
        if self.name not in (files := self.race.request()):
            raise FileNotFoundError(self.name)
        return files[self.name]

    read_if_present = Location.read_if_present

    def publish(self, content):
        self.race.request()[self.name] = content
        self.race.claims += [content] * (self.name == "claim")

    def children(self):
        return sorted(set(self.race.request()) - {"claim"})

    def delete_folder(self):
        for name in self.children():
            self.race.request().pop(name, None)


def test_an_election_has_one_winner_wherever_two_rivals_stall():
    for (one, other), first, second in itertools.product(["ab", "ba"], range(10), range(20)):
        race = Race("ab", iter([(one, first), (other, second), (one, 1000), (other, 1000)]))
        [winner] = set(race.claims)
        assert race.won == {"a": winner == b"a", "b": winner == b"b"}, (one, first, second)


@pytest.mark.parametrize("races", [100, pytest.param(5000, marks=pytest.mark.long)])
def test_an_election_has_one_winner_when_three_race_and_one_dies(races):
    rng = random.Random(0)
    turns = ((rng.choice("abc"), rng.choice([1, 1, 2, 5, 13, 30])) for _ in itertools.count())
    for _ in range(races):
        race = Race("bac", turns, first_dies_after=rng.randrange(30))
        [winner] = set(race.claims)
        assert {"a", "c"} <= set(race.won)
        assert race.won == {rival: rival.encode() == winner for rival in race.won}


def test_a_voter_wins_though_a_rival_clears_its_vote_while_it_is_written(tmp_path, monkeypatch):
    def let_the_rival_finish(_):
        if list(tmp_path.glob("votes/0-*")) and list(tmp_path.glob("votes/.*.partial")):
            monkeypatch.undo()
            won["b"] = create_by_election(file, votes, b"b")

    file, votes, won = Location(f"{tmp_path}/claim"), Location(f"{tmp_path}/votes"), {}
    monkeypatch.setattr(os, "fsync", let_the_rival_finish)
    won["a"] = create_by_election(file, votes, b"a")
    assert won == {"a": True, "b": False}
    assert list(tmp_path.iterdir()) == [tmp_path / "claim"]


@pytest.mark.parametrize("meanwhile", ["a late rival votes", "the claim is given up"])
def test_what_happens_while_the_votes_are_cleared_does_not_change_the_result(tmp_path, monkeypatch, meanwhile):
    def rmdir(path):
        if meanwhile == "a late rival votes":
            (tmp_path / "votes/0-late").touch()
        else:
            (tmp_path / "claim").unlink()
        plain_rmdir(path)

    plain_rmdir = os.rmdir
    monkeypatch.setenv("DBERT_RETRY_SECONDS", "0")
    monkeypatch.setattr(os, "rmdir", rmdir)
    assert create_by_election(Location(f"{tmp_path}/claim"), Location(f"{tmp_path}/votes"), b"a")


def test_a_store_whose_listing_lags_elects_nobody(tmp_path, monkeypatch):
    monkeypatch.setattr(Location, "children", lambda _: [])
    with pytest.raises(UserError, match="does not give back"):
        create_by_election(Location(f"{tmp_path}/claim"), Location(f"{tmp_path}/votes"), b"a")


def test_a_refusal_of_paths_in_other_words_is_understood_and_archives_are_reached(store, bucket, tmp_path):
    store.quirks, store.path_style_refusal = ALIBABA, "AccessDenied"
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("a.txt", "text")
    Location(f"{bucket}/all.zip").publish(tmp_path / "all.zip")
    assert Location(f"zip://a.txt::{bucket}/all.zip").read() == b"text"
    assert Location(bucket.replace("s3:", "s3a:")).children() == ["all.zip"]


def test_a_misspelt_bucket_is_not_blamed_on_the_address(store):
    store.quirks = ALIBABA
    with pytest.raises(UserError, match="bucket does not exist"):
        Location("s3://misspelt/file").publish(b"")


def test_a_store_that_goes_by_paths_is_not_taken_for_another_when_it_refuses_once(store, bucket):
    faults = ["403"]
    store.choose = lambda method, path: faults.pop() if faults else None
    Location(f"{bucket}/file").publish(b"text")
    assert Location(bucket).children() == ["file"]


def test_an_outage_settles_no_address(store, bucket, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    store.quirks, store.choose = ALIBABA, lambda method, path: "503"
    with pytest.raises(UserError, match="gave up"):
        Location(bucket).children()
    store.choose = lambda method, path: None
    assert Location(bucket).children() == []


@pytest.mark.parametrize(
    ("place", "setting", "refusal"),
    [
        ("file", "s3 =\n  addressing_style = path", "SecondLevelDomainForbidden"),
        ("file", "request_checksum_calculation = when_supported", "NotImplemented"),
        ("variable", "when_supported", "NotImplemented"),
        ("fsspec", {"s3": {"addressing_style": "path"}}, "SecondLevelDomainForbidden"),
        ("fsspec", {"request_checksum_calculation": "when_supported"}, "NotImplemented"),
    ],
)
def test_a_users_own_aws_config_wins(store, bucket, tmp_path, monkeypatch, place, setting, refusal):
    store.quirks = ALIBABA
    if place == "file":
        (tmp_path / "config").write_text(f"[default]\n{setting}\n")
        monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    elif place == "variable":
        monkeypatch.setenv("AWS_REQUEST_CHECKSUM_CALCULATION", setting)
    else:
        monkeypatch.setitem(fsspec.config.conf, "s3", {"config_kwargs": setting})
    with pytest.raises(UserError, match=refusal):
        Location(f"{bucket}/file").publish(b"text")


def test_aws_itself_keeps_botocores_defaults(store, monkeypatch):
    monkeypatch.delenv("AWS_ENDPOINT_URL")  # no request is made, and `loopback_names` would let none out
    config = fsspec.filesystem("s3", **s3.s3_options("bucket/file")).s3.meta.config
    assert (config.request_checksum_calculation, config.s3) == ("when_supported", None)
