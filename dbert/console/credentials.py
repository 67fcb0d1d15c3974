"""Keeps the secret parts of URLs out of messages and stored files: all before the host, and the query."""

import re
from collections.abc import Iterator

_URL_IN_TEXT = re.compile(r"""\b\w+://\S*[^\s'"`:;,)]""")
_CHAIN = re.compile(r"::(?=\w+://)")  # zip://a.txt::https://host/all.zip
# A password may hold anything, even a slash. But in `http://host:80/a@b`, the colon is a port's.
_USER = re.compile(r"https?://[^/@]*:\d+/|://([^/:]*:.*@|[^/?]*@)")
_QUERY = re.compile(r"://.*?(\?.+|#\w+=.*)")


def without_credentials(text: str, url: str = "") -> str:
    """Strips the secrets from each URL in the text: s3://key:secret@bucket/a?token=x becomes s3://bucket/a.

    The secrets of `url` are removed wherever they stand, since libraries also quote pieces of a URL.
    """
    return _URL_IN_TEXT.sub(lambda found: _without_secrets(found[0], found[0]), _without_secrets(text, url))


def user_in(url: str) -> str:
    """Returns the URL's `name:password@` or `token@`, or an empty string."""
    return _first_group(_USER, url)


def links(url: str) -> list[str]:
    """Splits an fsspec chain such as `zip://a::s3://b` into its URLs. Any other URL is a chain of one."""
    return _CHAIN.split(url)


def _without_secrets(text: str, url: str) -> str:
    for secret in _secrets(url):
        text = text.replace(secret, "")
    return text


def _secrets(url: str) -> Iterator[str]:
    for link in links(url):
        yield (user := user_in(link))
        yield _first_group(_QUERY, link.replace(user, ""))


def _first_group(pattern: re.Pattern[str], url: str) -> str:
    match = pattern.search(url)
    return (match and match[1]) or ""
