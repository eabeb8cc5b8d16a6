"""Calling the Hub: passing failures are retried, and lasting ones explained."""

import re
from collections.abc import Callable
from json import JSONDecodeError
from traceback import walk_tb

from huggingface_hub import errors, get_token
from huggingface_hub.utils import hf_raise_for_status, httpx, parse_ratelimit_headers

from streams.errors import StreamsError
from streams.retrying import Patience, Result, retried

ATTEMPTS = 10
ATTEMPTS_UNREACHABLE = 3  # someone with no network should not wait minutes to hear so

_FAILURES = (httpx.HTTPError, OSError, ValueError, RuntimeError, errors.RevisionResolutionError)
_INTERRUPTIONS = (httpx.TransportError, ConnectionError, TimeoutError, JSONDecodeError)
_PASSING = (408, 429, 500, 502, 503, 504)
# Xet's client and a proxy give their refusals as network errors, with the status only in the text.
_STATUS_IN_TEXT = re.compile(r"(?:^|HTTP status client error \()(4\d\d) [A-Z]")


def persist(repo_id: str, action: Callable[[], Result]) -> Result:
    """Run `action` until it gets through. It must be safe to repeat, even if only its last reply was lost."""
    try:
        return retried(action, "The Hub", _patience)
    except _FAILURES as error:
        cause = _cause(error)
        if isinstance(cause, OSError) and cause.filename:  # the disk's fault, not the Hub's
            raise
        message, token = _explain(cause, repo_id), get_token()
        raise StreamsError(message.replace(token, "***") if token else message) from None


def _cause(error: BaseException) -> BaseException:
    """The client wraps what happened on the wire in errors of many kinds."""
    if isinstance(error, JSONDecodeError) and (response := _unparsed_reply(error)):
        try:
            hf_raise_for_status(response)
        except errors.HfHubHTTPError as refusal:
            return refusal
    return error if isinstance(error, httpx.HTTPError) or not error.__cause__ else _cause(error.__cause__)


def _unparsed_reply(error: JSONDecodeError) -> "httpx.Response | None":
    """The client parses one reply before looking at its status, so an error page arrives as bad JSON."""
    values = (value for frame, _ in walk_tb(error.__traceback__) for value in frame.f_locals.values())
    return next((value for value in values if isinstance(value, httpx.Response) and value.is_error), None)


def _status(cause: BaseException) -> int | None:
    if isinstance(cause, httpx.HTTPStatusError | errors.HfHubHTTPError):
        return cause.response.status_code
    return int(match[1]) if (match := _STATUS_IN_TEXT.search(str(cause))) else None


def _patience(error: BaseException) -> Patience:
    cause = _cause(error)
    interrupted = isinstance(cause, _INTERRUPTIONS) and not isinstance(cause, errors.OfflineModeIsEnabled)
    if not (status in _PASSING if (status := _status(cause)) else interrupted):
        return 1, ""
    if not isinstance(cause, httpx.HTTPStatusError | errors.HfHubHTTPError):
        return ATTEMPTS_UNREACHABLE if isinstance(cause, httpx.ConnectError) else ATTEMPTS, ""
    limit = parse_ratelimit_headers(cause.response.headers)  # the Hub's own way to say when
    if limit and not limit.remaining:
        return ATTEMPTS, str(limit.reset_in_seconds + 1)
    return ATTEMPTS, cause.response.headers.get("Retry-After", "")


def _explain(cause: BaseException, repo_id: str) -> str:
    match cause:
        case errors.OfflineModeIsEnabled():
            return f"HF_HUB_OFFLINE is set, and this needs {repo_id} from the Hub. Unset it."
        case errors.GatedRepoError():
            return f"{repo_id} is gated. Ask for access on its Hub page, and log in with `hf auth login`."
        case errors.RevisionNotFoundError():
            return f"{repo_id} has no such revision. Give one of its branches, tags or commits."
        case errors.RepositoryNotFoundError():
            return f"{repo_id} does not exist, or is private. Check the name, or log in with `hf auth login`."
        case errors.HfHubHTTPError() if cause.response.status_code == 412:
            return f"Someone else changed {repo_id} meanwhile. Look at it, then run the command again."
        case errors.HfHubHTTPError():
            status, remedy = cause.response.status_code, "Run the command again later; it resumes."
            if status in (401, 403):
                remedy = "Log in with `hf auth login`, using a token that has the right to do this."
            reason = " ".join((cause.server_message or cause.response.reason_phrase).split())
            return f"The Hub answered {status} for {repo_id}: {reason.rstrip('.')}.\n{remedy}"
    if code := _status(cause):
        return f"The Hub, or a proxy before it, answered {code} for {repo_id}. Check your token and proxy settings."
    if isinstance(cause, _INTERRUPTIONS):
        return f"Cannot reach the Hub ({type(cause).__name__}). Check the network, then run the command again."
    return f"The Hub client failed on {repo_id}: {' '.join(str(cause).split())}\nRun the command again; it resumes."
