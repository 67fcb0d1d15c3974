"""Two commands that publish a model to one --out."""

import pytest

from dbert.checkpoint import folder as model_folder
from dbert.errors import UserError
from dbert.storage import Location
from tests.prepare.test_rivals import held_before
from tests.storage.test_staging import contents


@pytest.mark.parametrize("moment", [(model_folder, "replace_files"), (Location, "copy_to")], ids=["staging", "swap"])
def test_a_second_model_is_refused_while_the_first_is_being_published(folder, tmp_path, monkeypatch, moment):
    def publish(model):
        (tmp_path / model).mkdir()
        for name in ("model.safetensors", "config.json"):
            (tmp_path / model / name).write_text(model)
        model_folder.publish_model(tmp_path / model, folder, overwrite=False)

    with held_before(monkeypatch, *moment, lambda: publish("first")) as first:
        for rival in (lambda: publish("second"), lambda: model_folder.check_classifier_destination(folder, False)):
            with pytest.raises(UserError, match="is writing to"):
                rival()
    first.result()
    assert contents(folder) == {"model.safetensors": b"first", "config.json": b"first"}
