"""What users stored with a release opens, whole, in every later one.

Commit e95b082 wrote the folder of that name, from made-up dialogues: a data set, a model, a run that was stopped at
step 4, and in `expected.json` what it went on to compute from them. Never write these files again.
"""

import json
import shutil
from contextlib import chdir
from pathlib import Path

import pytest

from dbert import Responder
from dbert.data.split import Split
from dbert.storage import Location
from tests.harness import BIN, dbert, finish, learning_curves

RELEASED = Path(__file__).parent / "e95b082"
EXPECTED = json.loads((RELEASED / "expected.json").read_text())
# Without dropout, whose masks follow the layout of a batch, which a release may change.
COMMAND = (
    "train --recipe dailydialog --data data --init model --out run --ds_config fp32 --steps 12 --batch 160 "
    "--lr 0.003 --warmup 2 --model.dropout 0 --log_every 1 --validate_every 6"
)


def test_its_data_set_holds_every_dialogue():
    def letters(dialogues):  # the training split keeps tokens, and no spaces
        return sorted([turn.replace(" ", "") for turn in turns] for turns in dialogues)

    splits = [Split.open(Location(str(RELEASED / "data")), name) for name in ("train", "validation")]
    written = map(json.loads, (RELEASED / "dialogues.jsonl").read_text().splitlines())
    assert letters(turns for split in splits for turns in split.dialogues()) == letters(written)


def test_its_model_replies_and_scores_as_it_did():
    responder, expected = Responder.from_pretrained(str(RELEASED / "model")), EXPECTED["model"]
    assert responder.reply(expected["context"]) == expected["reply"]
    scores = responder.score(expected["context"], expected["candidates"])
    assert list(scores) == pytest.approx(expected["scores"], abs=1e-5)


def test_its_run_resumes_by_the_command_that_began_it_and_has_the_curve_that_it_would_have_had(tmp_path):
    folder = shutil.copytree(RELEASED, tmp_path / "released")
    assert "Resuming from run/checkpoints/step-4.attempt-1" in finish([BIN / "dbert", *COMMAND.split()], cwd=folder)
    curves = learning_curves(folder / "run")
    for tag, expected in EXPECTED["curves"].items():
        assert curves[tag] == pytest.approx({int(step): value for step, value in expected.items()}, abs=1e-4), tag


def test_its_run_consolidates(tmp_path):
    with chdir(shutil.copytree(RELEASED, tmp_path / "released")):
        dbert("consolidate", "run", "--out", "consolidated")
        assert Responder.from_pretrained("consolidated").reply(EXPECTED["model"]["context"])
