import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from dbert.console.credentials import without_credentials
from dbert.errors import UserError
from dbert.storage import Location
from dbert.training.settings.settings import read_request
from tests.harness import dbert, free_port, refusal, the_error

SECRET = "hunter2"
SHOWN = {
    "http://hunter2@host/file": "http://host/file",
    "http://hunter2:@host:80/file": "http://host:80/file",
    "https://me@example.org:hun@ter2@host/a": "https://host/a",
    "https://me:it's?#hunter2@host/a?b=c": "https://host/a",
    "s3://key:12/hunter2@bucket/run": "s3://bucket/run",
    "https://host/a.gz?signature=hun'ter2&mail=me@example.org": "https://host/a.gz",
    "https://host/a.gz#access_token=hunter2": "https://host/a.gz",
    "zip://a.txt::https://hunter2@host/all.zip?b=c": "zip://a.txt::https://host/all.zip",
    "simplecache::https://hunter2@host/a": "simplecache::https://host/a",
}
HARMLESS = ["hf://datasets/owner/name@main/a.txt", "http://host:80/a@b", "s3://bucket/#1/a", "runs/what?", "a:b@c"]


@pytest.mark.parametrize(("url", "shown"), [*SHOWN.items(), *zip(HARMLESS, HARMLESS, strict=True)])
def test_a_url_is_shown_without_its_credentials_and_with_all_else(url, shown):
    assert (str(Location(url)), repr(Location(url))) == (shown, f"Location({shown!r})")
    message = "cannot read {0}: 403, url='{0}'; ask me@example.org, or see ({0})"
    assert without_credentials(message.format(url)) == message.format(shown)


def test_a_password_may_hold_a_space():
    assert str(Location("ftp://me:hunter2 again@host/a")) == "ftp://host/a"


@pytest.fixture(scope="module")
def port():
    """Of a server that answers `/404` with 404, and so on."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_error(int(self.path[1:4] or 404))

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.02], daemon=True).start()
        yield server.server_port
        server.shutdown()


@pytest.mark.parametrize(
    "url",
    [
        "http://{secret}@127.0.0.1:{port}/404",
        "http://{secret}@127.0.0.1:{port}/403?token={secret}",
        "http://me:{secret}@127.0.0.1:{port}/503?token={secret}",
        "http://{secret}@127.0.0.1:{closed}/file",
        "http://{secret}@127.0.0.1:no-port/file",
        "ftp://me:{secret}/more@127.0.0.1:{closed}/file",
        "ftp://me:{secret}@127.0.0.1:{closed}/file",
        "unknown://{secret}@127.0.0.1/file",
        "zip://a.txt::http://{secret}@127.0.0.1:{port}/404",
        "zip://a.txt::http://{secret}@127.0.0.1:{port}/403?token={secret}",
        "s3://key:{secret}/more@bucket/file",
        "s3://bucket?token={secret}",
    ],
)
def test_no_failure_shows_a_credential(url, port, tokenizer_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("DBERT_RETRY_SECONDS", "0")
    url = url.format(secret=SECRET, port=port, closed=free_port())
    with pytest.raises(SystemExit):
        dbert("prepare", url, "--tokenizer", tokenizer_folder, "--out", tmp_path)
    output = capsys.readouterr().err
    assert the_error(output)
    assert SECRET not in output
    with pytest.raises((UserError, FileNotFoundError)) as raised:
        Location(url).read()
    assert SECRET not in "".join(traceback.format_exception(raised.value))


def test_a_url_in_the_wrong_place_is_shown_without_its_credentials(capsys):
    assert "http://127.0.0.1/file" in refusal(capsys, "doctor", "a", f"http://{SECRET}@127.0.0.1/file")


def test_a_recipes_credentials_reach_no_setting_that_is_shown(monkeypatch):
    monkeypatch.setattr(Location, "read", lambda _: b"batch: 8")
    settings = read_request([f"--recipe=http://{SECRET}@127.0.0.1/mine.yaml?token={SECRET}.b", "--data=data"]).settings
    assert SECRET not in str(settings.as_flags())
    assert settings.out.url == "runs/mine"
