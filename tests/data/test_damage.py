import json
import random

import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.data.split import Span, Split
from dbert.errors import UserError
from dbert.storage import Location
from tests.harness import prepared

MEMBER = 2560  # bytes that a pack takes in a shard, at the default limits


def stored(folder, tokenizer):
    prepared(synthetic_dialogues(1600), folder, tokenizer)
    return Split.open(folder, "train")


def flipped(content, offset):
    return content[:offset] + bytes([content[offset] ^ 1]) + content[offset + 1 :]


def test_each_kind_of_damage_is_named_when_the_pack_is_read(folder, tokenizer):
    split = stored(folder, tokenizer)
    shard, other = split.manifest.shards[-1], split.manifest.shards[-2]
    file = split.folder / shard.name
    sound = file.read()
    damages = [
        (sound[:MEMBER], "cut short"),  # between two packs, where a tar reader sees no error
        (sound[: MEMBER + 900], "cut short"),
        (sound[:100], "cut short"),
        (flipped(sound, MEMBER + 900), "pack 1 fails its checksum"),
        (flipped(sound, MEMBER + 5), "pack 1 fails its checksum"),
        (sound[MEMBER : 2 * MEMBER] + sound[:MEMBER] + sound[2 * MEMBER :], "pack 1 fails its checksum"),
        ((split.folder / other.name).read(), "pack 1 fails its checksum"),
        (bytes(len(sound)), "pack 1 fails its checksum"),
        (None, "is missing"),
    ]
    for content, cause in damages:
        file.delete() if content is None else file.publish(content)
        with pytest.raises(UserError, match=f"{shard.name} .*{cause}"):
            split.read(Span(shard, range(1, 2)))


def test_no_flipped_bit_changes_what_is_read_in_silence(tmp_path, tokenizer):
    split = stored(Location(str(tmp_path)), tokenizer)
    shard = split.manifest.shards[0]
    file, span = tmp_path / "train" / shard.name, Span(shard, range(2))
    sound, expected, refusals = file.read_bytes(), [vars(pack) for pack in split.read(span)], 0
    for offset in random.Random(0).sample(range(2 * MEMBER), 400):
        file.write_bytes(flipped(sound, offset))
        try:
            packs = split.read(span)
        except UserError:
            refusals += 1
        else:  # the bit was in the tar's padding
            assert all((vars(p)[key] == e[key]).all() for p, e in zip(packs, expected, strict=True) for key in e)
    assert refusals > 300


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"version": 4, "new": "field"}, "upgrade dbert"),
        ({"format": "dbert checkpoint"}, "not a 'dbert data set'"),
        ({"shards": [{"name": "../secret.tar", "packs": 1, "size": 1}]}, "damaged: shards.0.name"),
        ({"shards": [{"name": "shard.tar", "packs": 1, "size": 1, "pack_tokens": 512}]}, "damaged: .*packs"),
        ({"limits": None}, "damaged: limits"),
        ({"limits": None, "version": 1}, "damaged: a field is missing or wrong"),
    ],
)
def test_a_manifest_is_checked(toy_data, tmp_path, change, cause):
    manifest = json.loads((toy_data / "train/manifest.json").read_text())
    (tmp_path / "train").mkdir()
    (tmp_path / "train/manifest.json").write_text(json.dumps(manifest | change))
    with pytest.raises(UserError, match=cause):
        Split.open(Location(str(tmp_path)), "train")
