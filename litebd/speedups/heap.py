"""Spare each pass through a network the page faults of fresh memory."""

_JUST_UNDER_GLIBCS_LIMIT = 31 * 2**20


def reuse_freed_memory() -> None:
    """glibc hands a freed block back to the system unless it has seen a larger one freed, so show it one.

    It affects the whole process, so only a program's entry point calls it.
    """
    bytes(_JUST_UNDER_GLIBCS_LIMIT)
