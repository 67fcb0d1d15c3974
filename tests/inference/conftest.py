import pytest

from tests.inference.toys import toy_responder


@pytest.fixture(scope="session")
def responder():
    return toy_responder()


@pytest.fixture(scope="session")
def model_folder(responder, tmp_path_factory):
    """Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("model")
    responder.model.save_pretrained(folder)
    responder.processor.save_pretrained(folder)
    return folder
