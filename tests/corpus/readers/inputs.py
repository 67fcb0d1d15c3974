import io

from dbert.corpus.files import File
from dbert.corpus.findings import Findings, Reading
from dbert.corpus.settings import ReadSettings


def reading(**settings):
    return Reading("chats", ReadSettings(**settings), Findings())


def file_of(content):
    return File("chats", io.BufferedReader(io.BytesIO(content)), is_chosen=True)
