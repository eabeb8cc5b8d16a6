"""Trying a request again, for downloads and for the Hub."""

import email.utils
import time
from collections.abc import Callable
from typing import TypeVar

from tenacity import RetryCallState, Retrying, wait_exponential

from streams.console import say

Result = TypeVar("Result")
Patience = tuple[int, str]  # what a failure calls for: the attempts in all, and the server's Retry-After if it sent one
LONGEST_WAIT = 3600


def retried(action: Callable[[], Result], server: str, judge: Callable[[BaseException], Patience]) -> Result:
    def patience(state: RetryCallState) -> Patience:
        error = state.outcome.exception() if state.outcome else None
        return judge(error) if error else (1, "")

    def pause(state: RetryCallState) -> float:
        """tenacity knows no Retry-After, and urllib3, which does, changes the warning filters as it is imported."""
        _, asked = patience(state)
        if date := email.utils.parsedate_tz(asked):
            return min(max(0, email.utils.mktime_tz(date) - time.time()), LONGEST_WAIT)
        return min(int(asked), LONGEST_WAIT) if asked.isdecimal() else wait_exponential(max=120)(state)

    def announce(state: RetryCallState) -> None:
        say(f"{server} is busy or out of reach. Trying again in {state.upcoming_sleep:.0f} s.")

    def is_hopeless(state: RetryCallState) -> bool:
        return state.attempt_number >= patience(state)[0]

    return Retrying(stop=is_hopeless, wait=pause, before_sleep=announce, reraise=True)(action)
