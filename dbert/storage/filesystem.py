"""Opens the fsspec file system behind a URL."""

import re
from functools import partial
from typing import Any

import aiohttp
import fsspec

from dbert.console.credentials import links, user_in, without_credentials
from dbert.errors import UserError, one_line
from dbert.storage.retry import RetryPolicy
from dbert.storage.s3 import S3_SCHEMES, s3_options


def open_filesystem(url: str, retry: RetryPolicy) -> tuple[fsspec.AbstractFileSystem, str]:
    """Returns the URL's file system and its path there. No error that this raises shows the URL's credentials."""
    shown = without_credentials(url, url)
    # A cached listing would hide what other processes have written since. Archives do not take the option.
    options: dict[str, Any] = {} if "::" in url else {"use_listings_cache": False}
    if url.startswith(("http:", "https:")):  # time out on silence, never on a long download
        options = {"client_kwargs": {"timeout": aiohttp.ClientTimeout(sock_connect=30, sock_read=300)}}
    for link in links(url):
        scheme, _, path = link.partition("://")
        # Libraries would take a piece of the password for a bucket or a port, and quote it.
        if scheme in S3_SCHEMES and user_in(link):
            raise UserError(f"{shown} has keys in its URL; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY instead")
        if re.search(r"[/?#\[\]\\]", user_in(link)):
            raise UserError(f"{shown} has a password with one of / ? # [ ] \\ in it; percent-encode the password")
        if scheme in S3_SCHEMES and path:
            options[scheme] = retry.call("reach", url, partial(s3_options, path))
    try:
        return fsspec.url_to_fs(url, **options)
    except FileNotFoundError:
        raise FileNotFoundError(shown) from None
    except Exception as error:  # archives and some backends connect here, and each has its own exceptions
        problem = without_credentials(one_line(error), url)
        raise UserError(f"{shown} is not a URL that can be opened: {problem}") from None
