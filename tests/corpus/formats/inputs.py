from dbert.corpus.files import File
from dbert.corpus.reading import Reading
from dbert.corpus.settings import ReadSettings
from dbert.corpus.statistics import Statistics


def reading(**settings):
    return Reading("chats", ReadSettings(**settings), Statistics())


def file_of(content):
    return File("chats", iter([content]))
