"""Which storage errors are waited out, and for how long."""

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

_ANSWERS = (FileNotFoundError, FileExistsError)
_BEYOND_WAITING = (NotADirectoryError, IsADirectoryError, NotImplementedError, UserError)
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
    """The store does not have what was asked of it."""


class RetryPolicy:
    """Shared by a URL and all that lies under it."""

    def __init__(self, trusts_all: bool = False, tries_once: bool = False) -> None:
        self._proven: set[str] = set()
        self._trusts_all, self._tries_once = trusts_all, tries_once
        self._fence: Callable[[], None] | None = None

    def fenced(self, fence: Callable[[], None]) -> Self:
        """Returns a copy that calls `fence` before each try to write or delete. It refuses with a `UserError`."""
        policy = copy.copy(self)
        policy._fence = fence
        return policy

    def check_fence(self) -> None:
        if self._fence:
            self._fence()

    def trust_all(self) -> None:
        """The URL and its keys are known to be right, so from now on a refusal is waited out too."""
        self._trusts_all = True

    def persist(self, verb: str, url: str, action: Callable[[], T], is_local: bool = False) -> T:
        """Retries until there is a result or an answer: the file is absent, or it exists."""
        seconds, shown = 0 if self._tries_once else _retry_seconds(), without_credentials(url, url)

        def attempt() -> T:
            if verb in ("write", "delete"):
                self.check_fence()
            return _unmasked(action)

        def may_pass(error: BaseException) -> bool:
            if not isinstance(error, Exception) or isinstance(error, _ANSWERS + _BEYOND_WAITING):
                return False
            return not _is_refusal(error) or self._trusts_all or verb in self._proven

        def problem(error: BaseException) -> str:
            return without_credentials(f"cannot {verb} {url}: {one_line(error)}", url)

        def warn(state: tenacity.RetryCallState) -> None:
            if state.attempt_number == 1 and state.outcome and (error := state.outcome.exception()):
                logger.warning("%s; trying again for %g s", problem(error), seconds)

        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception(may_pass),
            stop=tenacity.stop_after_delay(seconds),
            wait=tenacity.wait_random_exponential(multiplier=0.5, max=20),
            before_sleep=warn,
            reraise=True,
        )
        try:
            result = retrying(attempt)
        except UserError:
            raise
        except _ANSWERS as answer:
            if shown == url:
                raise
            raise type(answer)(shown) from None
        except Exception as error:  # each fsspec backend raises its own client's exceptions
            cause = error if shown == url else None  # a traceback would print it, with the URL
            if may_pass(error):
                raise Outage(f"{problem(error)}; gave up after {seconds:g} s") from cause
            raise (Unsupported if isinstance(error, NotImplementedError) else UserError)(problem(error)) from cause
        if not is_local:  # a disk that refuses one folder says nothing by having allowed another
            self._proven.add(verb)
        return result


def _retry_seconds() -> float:
    setting = os.environ.get("DBERT_RETRY_SECONDS", "300")
    try:
        return float(setting)
    except ValueError:
        raise UserError(f"DBERT_RETRY_SECONDS is {setting!r}, which is not a number of seconds") from None


def _is_refusal(error: BaseException) -> bool:
    return isinstance(error, _REFUSALS) or (
        isinstance(error, aiohttp.ClientResponseError) and error.status in (401, 403)
    )


def _unmasked(action: Callable[[], T]) -> T:
    """fsspec reports any failure to reach an HTTP file as "not found"."""
    try:
        return action()
    except FileNotFoundError as error:
        if isinstance(cause := error.__cause__, aiohttp.ClientError) and getattr(cause, "status", None) != 404:
            raise cause from None
        raise
