"""Decides which storage errors are retried, and for how long."""

import copy
import logging
import os
from collections.abc import Callable
from typing import Self, TypeVar

import aiohttp
import botocore.exceptions
import tenacity

from dbert.console.credentials import without_credentials
from dbert.errors import Outage, UserError, one_line

logger = logging.getLogger(__name__)
T = TypeVar("T")

_ABSENT_OR_EXISTS = (FileNotFoundError, FileExistsError)
_PERMANENT_ERRORS = (NotADirectoryError, IsADirectoryError, NotImplementedError, UserError)
# At first these mean a wrong URL or key. Once the same kind of request has worked, they mean an outage.
_REFUSALS = (
    PermissionError,
    ValueError,
    aiohttp.ClientConnectorError,
    botocore.exceptions.EndpointConnectionError,
    botocore.exceptions.NoCredentialsError,
    botocore.exceptions.ParamValidationError,
    botocore.exceptions.PartialCredentialsError,
    botocore.exceptions.ProfileNotFound,
    botocore.exceptions.SSLError,
)


class Unsupported(UserError):
    """The store does not support the operation."""


class RetryPolicy:
    """Retries the requests for a URL and for all files under it. `trusts_all` starts it as after `trust_all`."""

    def __init__(self, trusts_all: bool = False, tries_once: bool = False) -> None:
        self._verbs_that_worked: set[str] = set()
        self._trusts_all, self._tries_once = trusts_all, tries_once
        self._fence: Callable[[], None] | None = None

    def fenced(self, fence: Callable[[], None]) -> Self:
        """Returns a copy that calls `fence` before each try to write or delete. A fence refuses by `UserError`."""
        policy = copy.copy(self)
        policy._fence = fence
        return policy

    def check_fence(self) -> None:
        if self._fence:
            self._fence()

    def trust_all(self) -> None:
        """Declares the URL and credentials right, so that from now on refusals, such as a 403, are retried too."""
        self._trusts_all = True

    def call(self, verb: str, url: str, action: Callable[[], T], is_local: bool = False) -> T:
        """Calls `action`, and retries transient errors until it succeeds or the time is up, which raises `Outage`.

        `FileNotFoundError` and `FileExistsError` pass through. Any other permanent error becomes a `UserError`.
        """
        seconds, shown = 0 if self._tries_once else _retry_seconds(), without_credentials(url, url)

        def attempt() -> T:
            if verb in ("write", "delete"):
                self.check_fence()
            return _unmasking_http_errors(action)

        def is_transient(error: BaseException) -> bool:
            if not isinstance(error, Exception) or isinstance(error, _ABSENT_OR_EXISTS + _PERMANENT_ERRORS):
                return False
            return not _is_refusal(error) or self._trusts_all or verb in self._verbs_that_worked

        def problem(error: BaseException) -> str:
            return without_credentials(f"cannot {verb} {url}: {one_line(error)}", url)

        def warn(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome and (error := state.outcome.exception()):
                logger.warning("%s; trying again for %g s", problem(error), seconds)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(is_transient),
            stop=tenacity.stop_after_delay(seconds),
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=20),
            before_sleep=warn,
            reraise=True,
        )
        try:
            result = retrying(attempt)
        except UserError:
            raise
        except _ABSENT_OR_EXISTS as answer:
            if shown == url:
                raise
            raise type(answer)(shown) from None
        except Exception as error:  # each fsspec backend raises its own client's exceptions
            cause = error if shown == url else None  # a traceback would print it, with the URL
            if is_transient(error):
                raise Outage(f"{problem(error)}; gave up after {seconds:g} s") from cause
            raise (Unsupported if isinstance(error, NotImplementedError) else UserError)(problem(error)) from cause
        if not is_local:  # on a disk, each folder has its own permissions, so one success proves nothing
            self._verbs_that_worked.add(verb)
        return result


def _retry_seconds() -> float:
    setting = os.environ.get("DBERT_RETRY_SECONDS", "300")
    try:
        return float(setting)
    except ValueError:
        raise UserError(f"DBERT_RETRY_SECONDS is {setting!r}, which is not a number of seconds") from None


def _is_refusal(error: BaseException) -> bool:
    is_forbidden = isinstance(error, aiohttp.ClientResponseError) and error.status in (401, 403)
    return is_forbidden or isinstance(error, _REFUSALS)


def _unmasking_http_errors(action: Callable[[], T]) -> T:
    """Calls `action`, and raises the real error where fsspec reports an unreachable HTTP file as "not found"."""
    try:
        return action()
    except FileNotFoundError as error:
        if isinstance(cause := error.__cause__, aiohttp.ClientError) and getattr(cause, "status", None) != 404:
            raise cause from None
        raise
