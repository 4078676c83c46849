"""Spare each pass through a network the page faults of fresh memory."""

import ctypes
import platform

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_KEPT = 2**27
_LARGEST_BLOCK = 20 * 2**20  # holds a ResNet-50's feature maps; a larger upload goes back as soon as it is freed


def reuse_freed_memory() -> None:
    """glibc hands freed memory back to the system at once, which can halve a network's speed.

    It affects the whole process, so only a program's entry point calls it.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, _LARGEST_BLOCK)
        mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
