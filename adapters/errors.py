"""The error that a user can cause and mend."""

from streams import StreamsError


class AdaptersError(StreamsError):
    """An unsuitable model, option or result. The message names the cause and the remedy."""


def first_line(error: BaseException) -> str:
    """What another library's error says, short enough to quote."""
    return f"{type(error).__name__}: {(str(error).strip().splitlines() or [''])[0][:200]}"
