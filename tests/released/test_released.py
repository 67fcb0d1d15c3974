"""What users stored with a release opens, whole, in every later one.

Each folder was written by the commit of its name, from made-up dialogues. It has data, a model, a run that was stopped
at step 4, and in `expected.json` what that commit went on to compute from them. Never write these files again.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest

from dbert import DialogBertForSequenceClassification, DialogBertProcessor, Responder
from dbert.data.split import Split
from dbert.storage import Location
from tests.harness import BIN, dbert, finish, learning_curves, printed

HERE = Path(__file__).parent
FIRST, SECOND = "e95b082", "02a720f"  # 0.1.0 and 0.2.0
RELEASED = HERE / FIRST  # the oldest, for other tests
# Without dropout, whose masks follow the layout of a batch, which a release may change.
COMMANDS = {
    FIRST: "train --recipe dailydialog --data data --init model --out run --ds_config fp32 --steps 12 --batch 160 "
    "--lr 0.003 --warmup 2 --model.dropout 0 --log_every 1 --validate_every 6",
    SECOND: "train --recipe dailydialog --data shop trips --mix 0.7 0.3 --out run --ds_config fp32 --steps 12 "
    "--batch 64 --model.layers 2 --model.width 16 --model.heads 2 --model.ngram_rows 256 --model.dropout 0 "
    "--log_every 1 --validate_every 6",
}


def expected_of(release):
    return json.loads((HERE / release / "expected.json").read_text("utf-8"))


@pytest.mark.parametrize(
    ("release", "data", "source"),
    [(FIRST, "data", "dialogues.jsonl"), (SECOND, "shop", "shop.jsonl"), (SECOND, "trips", "trips.jsonl")],
)
def test_its_data_set_holds_every_dialogue(release, data, source):
    def letters(dialogues):  # a WordPiece vocabulary keeps no spaces
        return sorted([turn.replace(" ", "") for turn in turns] for turns in dialogues)

    splits = [Split.open(Location(str(HERE / release / data)), name) for name in ("train", "validation")]
    written = map(json.loads, (HERE / release / source).read_text("utf-8").splitlines())
    assert letters(turns for split in splits for turns in split.dialogues()) == letters(written)


@pytest.mark.parametrize(
    ("release", "expected"),
    [(FIRST, expected_of(FIRST)["model"]), *((SECOND, each) for each in expected_of(SECOND)["model"])],
)
def test_its_model_replies_scores_and_embeds_as_it_did(release, expected):
    responder = Responder.from_pretrained(str(HERE / release / "model"))
    assert responder.reply(expected["context"]) == expected["reply"]
    scores = responder.score(expected["context"], expected["candidates"])
    assert list(scores) == pytest.approx(expected["scores"], abs=1e-5)
    if "vector" in expected:
        assert list(responder.embed([expected["context"]])[0]) == pytest.approx(expected["vector"], abs=1e-5)


def test_its_classifier_labels_as_it_did(tmp_path, capsys):
    folder, expected = HERE / SECOND / "tagger", expected_of(SECOND)["tagger"]
    turns = expected["turns"]
    (tmp_path / "new.jsonl").write_text(json.dumps(turns))
    assert json.loads(printed(capsys, "label", folder, tmp_path / "new.jsonl")) == expected["labels"]
    inputs = DialogBertProcessor.from_pretrained(folder)([turns[: end + 1] for end in range(len(turns))])
    logits = DialogBertForSequenceClassification.from_pretrained(folder)(**inputs).logits
    assert logits.detach().cpu().numpy() == pytest.approx(np.array(expected["logits"]), abs=1e-5)


@pytest.mark.parametrize("release", COMMANDS)
def test_its_run_resumes_by_the_command_that_began_it_and_has_the_curve_that_it_would_have_had(release, tmp_path):
    folder = shutil.copytree(HERE / release, tmp_path / "released")
    output = finish([BIN / "dbert", *COMMANDS[release].split()], cwd=folder)
    assert "Resuming from run/checkpoints/step-4.attempt-1" in output
    curves = learning_curves(folder / "run")
    for tag, expected in expected_of(release)["curves"].items():
        by_step = {int(step): value for step, value in expected.items()}
        # The relative bound is for a perplexity of some hundreds, which float32 cannot hold to the absolute one.
        assert curves[tag] == pytest.approx(by_step, abs=1e-4, rel=2e-6), tag


@pytest.mark.parametrize("release", COMMANDS)
def test_its_run_consolidates(release, tmp_path):
    with chdir(shutil.copytree(HERE / release, tmp_path / "released")):
        dbert("consolidate", "run", "--out", "consolidated")
        assert Responder.from_pretrained("consolidated").reply(["hello"], min_tokens=1)
