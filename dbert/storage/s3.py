"""Fits s3fs to the store behind the endpoint. Whatever the user has set, for fsspec or for AWS, comes first."""

import ipaddress
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from typing import Any
from urllib.parse import urlsplit

import fsspec
from botocore.exceptions import BotoCoreError, ClientError
from botocore.parsers import ResponseParserError
from fsspec.config import apply_config

S3_SCHEMES = ("s3", "s3a")
_S3FS_PARTS_AT_ONCE = 10  # s3fs's default `max_concurrency`
_SPARE_CONNECTIONS = 32
# botocore's own entry, with another default. By default it sends a checksum in a trailer, which many stores refuse.
_CHECKSUMS = "request_checksum_calculation"
_NO_TRAILERS = {_CHECKSUMS: (_CHECKSUMS, "AWS_REQUEST_CHECKSUM_CALCULATION", "when_required", None)}
_PATH_STYLE_REFUSALS = ("SecondLevelDomainForbidden", "PathStyleDomainForbidden")  # Alibaba OSS, Tencent COS

_is_virtual_hosted: dict[tuple[str, str], bool] = {}  # by endpoint and bucket


def s3_options(path: str) -> dict[str, Any]:
    """Returns s3fs's options for `bucket/key`. The first call for a bucket may ask the store how it is addressed."""
    options = _options(session_vars=_NO_TRAILERS)
    client = fsspec.filesystem("s3", **options).s3.meta
    host = urlsplit(client.endpoint_url).hostname
    if host.endswith((".amazonaws.com", ".amazonaws.com.cn")):  # where a bucket with Object Lock needs the checksums
        return _options()
    if _is_ip_address(host) or "addressing_style" in (client.config.s3 or {}):
        return options
    bucket, _, key = path.partition("/")
    if (client.endpoint_url, bucket) not in _is_virtual_hosted:
        _is_virtual_hosted[client.endpoint_url, bucket] = _needs_virtual_host(options, bucket, key)
    return _virtual_hosted(options) if _is_virtual_hosted[client.endpoint_url, bucket] else options


@contextmanager
def plain_write_errors() -> Iterator[None]:
    """Raises a 412 as `FileExistsError` and a 501 as `NotImplementedError`. s3fs's `OSError` would be retried."""
    try:
        yield
    except OSError as error:
        status, code = _status_and_code(error)
        if status == HTTPStatus.PRECONDITION_FAILED:  # s3fs recognises this only in AWS's wording
            raise FileExistsError(error.strerror) from error
        if status == HTTPStatus.NOT_IMPLEMENTED or code == "NotImplemented":
            raise NotImplementedError(error.strerror) from error
        raise


def _options(**more: Any) -> dict[str, Any]:
    """Returns options with a larger connection pool, or an upload's parts would take all ten from the loader."""
    user = apply_config(fsspec.get_filesystem_class("s3"), {})  # fsspec would replace the user's `config_kwargs`
    connections = user.get("max_concurrency", _S3FS_PARTS_AT_ONCE) + _SPARE_CONNECTIONS
    config = {"max_pool_connections": connections} | (user.get("config_kwargs") or {})
    return more | {"use_listings_cache": False, "config_kwargs": config}


def _virtual_hosted(options: dict[str, Any], **more_config: Any) -> dict[str, Any]:
    config = options["config_kwargs"]
    s3 = (config.get("s3") or {}) | {"addressing_style": "virtual"}
    return options | {"config_kwargs": config | more_config | {"s3": s3}}


def _needs_virtual_host(options: dict[str, Any], bucket: str, key: str) -> bool:
    """Tells if the store proves to need `bucket.host/key`. A path-style store would call any such file absent."""

    def lists_bucket(options: dict[str, Any]) -> bool:
        listing = fsspec.filesystem("s3", **options).call_s3("list_objects_v2", Bucket=bucket, Prefix=key, MaxKeys=1)
        return listing.get("Name") == bucket

    try:
        lists_bucket(options)
        return False
    except OSError as error:
        status, code = _status_and_code(error)
        if code in _PATH_STYLE_REFUSALS:
            return True
        if not 300 <= status < 500 or status == HTTPStatus.TOO_MANY_REQUESTS:
            raise
    try:
        return lists_bucket(_virtual_hosted(options, retries={"total_max_attempts": 1}))
    except (OSError, BotoCoreError, ResponseParserError):  # most stores that go by paths have no such host
        return False


def _status_and_code(error: OSError) -> tuple[int, str]:
    """Returns the HTTP status and S3's error code behind an error of s3fs."""
    response = error.__cause__.response if isinstance(error.__cause__, ClientError) else {}
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode", 0), response.get("Error", {}).get("Code", "")


def _is_ip_address(host: str) -> bool:
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return False
    return True
