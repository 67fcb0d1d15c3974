import logging
import os
import signal
import sys
import uuid
from pathlib import Path

import boto3
import pytest

from dbert.corpus.synthetic import synthetic_dialogues
from dbert.storage import Location
from dbert.tokenizer.tokenizer import Tokenizer
from tests.harness import BIN, free_port, prepared, serving
from tests.proxy import proxying

S3_PORT = free_port()

# Set before any client exists, so that no test can reach a real S3 or look for real credentials.
for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= {
    "AWS_ENDPOINT_URL": f"http://127.0.0.1:{S3_PORT}",
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
    "GLOO_SOCKET_IFNAME": "lo",
    "OMP_NUM_THREADS": "1",
    "PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}",
}

# A shell's background job ignores Ctrl-C, and so would every command that the tests start and then interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _logging_as_found():
    """A command that runs in this process takes over the `dbert` logger."""
    yield
    logger = logging.getLogger("dbert")
    logger.handlers, logger.propagate = [], True


@pytest.fixture(scope="session")
def corpora():
    if "DBERT_CORPORA" not in os.environ:
        pytest.skip("DBERT_CORPORA does not name a folder of public corpora")
    return Path(os.environ["DBERT_CORPORA"])


@pytest.fixture(scope="session")
def s3_server():
    with serving([sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", S3_PORT], S3_PORT):
        yield


@pytest.fixture
def bucket(s3_server):
    name = f"bucket-{uuid.uuid4().hex[:8]}"
    boto3.client("s3").create_bucket(Bucket=name)
    return f"s3://{name}"


@pytest.fixture
def proxy(s3_server):
    with proxying(S3_PORT) as proxy:
        yield proxy


@pytest.fixture(params=["local", "s3"])
def folder(request, tmp_path):
    return Location(
        request.getfixturevalue("bucket") + "/folder" if request.param == "s3" else str(tmp_path / "folder")
    )


@pytest.fixture(scope="session")
def tokenizer():
    return Tokenizer.of_whole_words(turn for dialogue in synthetic_dialogues(200) for turn in dialogue)


@pytest.fixture(scope="session")
def tokenizer_folder(tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tokenizer")
    tokenizer.for_transformers().save_pretrained(folder)
    return folder


@pytest.fixture(scope="session")
def toy_data(tokenizer, tmp_path_factory):
    """Synthetic: 1,800 training samples in 20 packs, and 3 packs for validation. Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("toy_data")
    prepared(synthetic_dialogues(400), Location(str(folder)), tokenizer, holdout=40)
    return folder


@pytest.fixture(scope="session")
def toy_corpora(tokenizer, tmp_path_factory):
    """Three that differ in size and in samples a pack. `odds` has no validation split. Tests leave them as they are."""
    folder, dialogues = tmp_path_factory.mktemp("toy_corpora"), list(synthetic_dialogues(1000))
    prepared(dialogues[:400], Location(str(folder / "chats")), tokenizer, holdout=30)
    prepared([turns[:2] for turns in dialogues[400:900]], Location(str(folder / "pairs")), tokenizer, holdout=80)
    prepared(dialogues[900:], Location(str(folder / "odds")), tokenizer)
    return tuple(folder / name for name in ("chats", "pairs", "odds"))


@pytest.fixture(scope="session")
def responder():
    from tests.inference.toys import toy_responder  # once the environment above is set

    return toy_responder()


@pytest.fixture(scope="session")
def model_folder(responder, tmp_path_factory):
    """Tests leave it as it is."""
    folder = tmp_path_factory.mktemp("model")
    responder.model.save_pretrained(folder)
    responder.processor.save_pretrained(folder)
    return folder
