"""Keeps the secret parts of URLs out of messages and stored files: all before the host, and the query."""

import re
from collections.abc import Iterator

_URL_IN_TEXT = re.compile(r"""\b\w+://\S*[^\s'"`:;,)]""")
_CHAIN = re.compile(r"::(?=\w+://)")  # zip://a.txt::https://host/all.zip
# A password may hold anything, even a slash. But in `http://host:80/a@b`, the colon is a port's.
_USER = re.compile(r"https?://[^/@]*:\d+/|://([^/:]*:.*@|[^/?]*@)")
_QUERY = re.compile(r"://.*?(\?.+|#\w+=.*)")


def without_credentials(text: str, url: str = "") -> str:
    """s3://key:secret@bucket/a?token=x -> s3://bucket/a, for each URL in the text.

    The secrets of `url` go wherever they stand, since libraries also quote pieces of a URL.
    """
    return _URL_IN_TEXT.sub(lambda found: _without_secrets(found[0], found[0]), _without_secrets(text, url))


def user_in(url: str) -> str:
    """`name:password@`, `token@` or nothing."""
    return _part(_USER, url)


def links(url: str) -> list[str]:
    """Of an fsspec chain, or the URL alone."""
    return _CHAIN.split(url)


def _without_secrets(text: str, url: str) -> str:
    for secret in _secrets(url):
        text = text.replace(secret, "")
    return text


def _secrets(url: str) -> Iterator[str]:
    for link in links(url):
        yield (user := user_in(link))
        yield _part(_QUERY, link.replace(user, ""))


def _part(pattern: re.Pattern[str], url: str) -> str:
    match = pattern.search(url)
    return (match and match[1]) or ""
