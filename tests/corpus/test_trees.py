"""Each reply of a forest is trained once, after its true ancestors."""

import random
from collections import Counter
from contextlib import closing

import pytest

from dbert.corpus.dialogue import Dialogue, Post, Turn
from dbert.corpus.extract.trees import Forest, paths_in
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics
from dbert.errors import UserError
from dbert.messages.content import BadRecord


def post_of(own, parent, text, speaker=None, is_reply=True, thread=None, split=None):
    return Post(own, parent, Turn(text, speaker, None, is_reply), thread, split)


def paths_of(*files, statistics=None, **settings):
    with closing(Forest()) as forest:
        for number, posts in enumerate(files):
            forest.add(post._replace(file=f"file{number}", line=line) for line, post in enumerate(posts, 1))
        return list(forest.paths(ReadState("", ReadSettings(**settings), statistics or Statistics())))


def samples_in(paths):
    """Each trained reply, after all its context."""
    return Counter(
        tuple(path.texts[: turn + 1])
        for path in paths
        for turn in range(1, len(path.turns))
        if turn not in path.context_only
    )


def chain_of(*texts, **fields):
    return [post_of(str(n + 1), str(n) if n else None, text, **fields) for n, text in enumerate(texts)]


@pytest.mark.parametrize("has_threads", [False, True])
def test_any_forest_in_any_order_trains_each_reply_once_after_its_ancestors(has_threads):
    for seed in range(100):
        rng, posts, contexts, tops, expected = random.Random(seed), [], {}, {}, Counter()
        for number in range(rng.randint(1, 40)):
            parent = rng.choice([None, post_of("lost", None, "", split="lost"), *posts, *posts[-2:] * 5])
            text, split = rng.choice([f"p{number}"] * 9 + [""]), rng.choice(["train"] * 9 + ["test"])
            top = tops[text] = tops[str(number)] = tops.get(parent.id, "lost") if parent else str(number)
            thread = top if has_threads and (parent or seed % 2) else None
            post = post_of(str(number), parent and parent.id, text, None, rng.random() < 0.9, thread, split)
            sees_parent = parent and parent.turn.text.strip() and parent.split in ("train", split)
            contexts[post.id] = (*(contexts[parent.id] if sees_parent else ()), text)
            expected[split, contexts[post.id]] += bool(sees_parent and text.strip() and post.turn.is_reply)
            posts.append(post)
        rows = rng.sample(posts + posts[:2], len(posts + posts[:2]))
        paths = paths_of(rows[::2], rows[1::2])
        assert Counter((path.split, sample) for path in paths for sample in samples_in([path])) == +expected
        families = {(tops[text], path.group) for path in paths for text in path.texts}
        assert len(families) == len(dict(families)) == len({family for _, family in families})


def test_a_path_has_its_speakers_its_thread_and_what_others_trained():
    posts = [*chain_of("a", "b", "c", speaker="ann", thread="t"), post_of("4", "2", "d", thread="t")]
    assert list(paths_in(posts, "tree")) == [
        Dialogue([Turn(text, "ann") for text in "abc"], "t", None, "tree"),
        Dialogue([*(Turn(text, "ann", is_reply=False) for text in "ab"), Turn("d")], "t", None, "tree"),
    ]
    assert list(paths_in(chain_of("a", "b"), "tree")) == [Dialogue([Turn("a"), Turn("b")], "1", None, "tree")]


@pytest.mark.parametrize("threads", [(None, None), ("1", "1"), (None, "1")])
def test_files_that_each_count_from_one_are_not_mixed(threads):
    orphan = [post_of("9", "3", "y", thread=threads[1]), post_of("10", "9", "z", thread=threads[1])]
    paths = paths_of(chain_of("a", "b", "c", thread=threads[0]), chain_of("x", "b", thread=threads[1]) + orphan)
    assert sorted(path.texts for path in paths) == [["a", "b", "c"], ["x", "b"], ["y", "z"]]


def test_threads_that_each_count_from_one_are_not_mixed():
    paths = paths_of(chain_of("a", "b", thread="s") + chain_of("x", "y", thread="t"))
    assert [(path.id, path.texts) for path in paths] == [("s", ["a", "b"]), ("t", ["x", "y"])]


def test_orphans_and_repeated_rows_are_counted():
    statistics, orphan = Statistics(), post_of("7", "6", "c")
    paths_of([*chain_of("a", "b"), orphan, orphan, post_of("8", "6", "d")], statistics=statistics)
    assert statistics.dropped == {"links from orphans to missing parents": 2, "repeated posts": 1}


@pytest.mark.parametrize("thread", [None, "t"])
@pytest.mark.parametrize(
    ("bad", "problem"),
    [
        ([post_of("2", "9", "c")], 'line 3: another post has the id "2"'),
        ([post_of("3", "3", "c")], 'line 3: the post "3" .* cycle'),
        ([post_of("5", "4", "e"), post_of("3", "4", "c"), post_of("4", "3", "d")], 'line 5: the post "4" .* cycle'),
    ],
)
def test_a_second_use_of_an_id_and_a_cycle_are_refused_by_file_and_line(thread, bad, problem):
    posts = [post._replace(thread=thread) for post in chain_of("a", "b") + bad]
    with pytest.raises(UserError, match=f"file1, {problem}"):
        paths_of([], posts)
    with pytest.raises(BadRecord):
        list(paths_in(posts, "tree"))
    assert samples_in(paths_of(posts, skip_bad_records=True)) == {("a", "b"): 1}


def test_dumps_that_overlap_may_not_disagree():
    with pytest.raises(UserError, match="file1, line 3: another post"):
        paths_of(chain_of("a", "b", "c"), chain_of("a", "b", "edited"))


def test_a_long_chain_needs_no_recursion_and_a_deep_comb_no_more_context_than_a_model_sees():
    chain = chain_of(*map(str, range(20_000)))
    teeth = [post_of(f"{post.id}b", post.id, "tooth") for post in chain[::100]]
    spine, *others = paths_of(chain + teeth)
    assert len(spine.turns) == 20_000
    assert max(len(path.turns) for path in others) == 256
    assert [path.texts[-2] for path in others] == [post.turn.text for post in chain[::100]][::-1]
    assert {len(path.turns) - len(path.context_only) for path in others} == {2}
