"""Two `prepare`s on one --out."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import find_splits
from dbert.errors import UserError
from dbert.prepare import prepare, publishing
from dbert.storage import Location
from tests.harness import files_in, prepared
from tests.storage.test_lease import paused_elsewhere

OLD, FIRST, SECOND = ([turns] for turns in synthetic_dialogues(3))


@contextmanager
def held_before(monkeypatch, module, name, command):
    """Runs the command in a thread as far as this function, and lets it go on when the block ends."""
    has_arrived, may_go_on, plain = threading.Event(), threading.Event(), getattr(module, name)

    def hold(*arguments, **options):
        monkeypatch.setattr(module, name, plain)
        has_arrived.set()
        may_go_on.wait()
        return plain(*arguments, **options)

    monkeypatch.setattr(module, name, hold)
    with ThreadPoolExecutor(1) as pool:
        try:
            (outcome := pool.submit(command)).add_done_callback(lambda _: has_arrived.set())
            has_arrived.wait()
            yield outcome
        finally:
            may_go_on.set()


def dialogues_in(data):
    return {name: list(split.dialogues()) for name, split in find_splits(data).items()}


@pytest.mark.parametrize("split", ["train", "test"])
def test_the_second_is_refused_whatever_its_split_and_scratch_folder(folder, tmp_path, tokenizer, monkeypatch, split):
    def write(dialogues, scratch, **flags):
        prepared(dialogues, folder, tokenizer, overwrite=True, scratch=f"{tmp_path}/{scratch}", **flags)

    write(OLD, "first")
    with held_before(monkeypatch, publishing, "_replace_manifests", lambda: write(FIRST, "first")) as first:
        with pytest.raises(UserError, match=r"another dbert command \(process \d+ on .*\) is writing to"):
            write(SECOND, "second", split=split)
        assert dialogues_in(folder) == {"train": OLD}
    first.result()
    assert dialogues_in(folder) == {"train": FIRST}
    assert folder.children() == ["train"]


@pytest.mark.parametrize(
    ("module", "name", "scratch"),
    [
        (prepare, "shuffle", "second"),
        (prepare, "publish", "first"),
        (publishing, "_replace_manifests", "first"),
        (publishing, "_clear_older_files", "first"),
    ],
)
def test_a_paused_one_that_has_lost_its_claim_changes_nothing(tmp_path, tokenizer, monkeypatch, module, name, scratch):
    def write(dialogues, scratch):
        prepared(dialogues, Location(f"{tmp_path}/out"), tokenizer, overwrite=True, scratch=f"{tmp_path}/{scratch}")

    write(OLD, "first")
    with ExitStack() as paused:
        with paused_elsewhere(monkeypatch):
            first = paused.enter_context(held_before(monkeypatch, module, name, lambda: write(FIRST, scratch)))
        # The first wakes while the second has yet to publish from its scratch folder.
        with held_before(monkeypatch, prepare, "publish", lambda: write(SECOND, "second")) as second:
            before = files_in(tmp_path / "out")
            paused.close()
            assert files_in(tmp_path / "out") == before
    second.result()
    with pytest.raises(UserError, match="has taken over"):
        first.result()
    assert dialogues_in(Location(f"{tmp_path}/out")) == {"train": SECOND}
