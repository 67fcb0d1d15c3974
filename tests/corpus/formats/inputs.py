from dbert.corpus.files import File
from dbert.corpus.reading import ReadState
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics


def reading(**settings):
    return ReadState("chats", ReadSettings(**settings), Statistics())


def file_of(content):
    return File("chats", iter([content]))
