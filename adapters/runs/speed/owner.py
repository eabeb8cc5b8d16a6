"""Whose process this is. A command or a sweep's worker may change it for good, and a function call may not."""

_is_ours = False


def claim_process() -> None:
    """Runs may now tune the allocator, reset the compiler and keep decoded images for later runs."""
    global _is_ours
    _is_ours = True


def process_is_ours() -> bool:
    return _is_ours
