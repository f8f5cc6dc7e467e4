"""Keeping a long-running process small."""

import ctypes

_M_ARENA_MAX = -8


def use_one_arena() -> None:
    """Call it before any thread starts.

    glibc gives threads heaps of their own, up to eight for each core, and each keeps the largest size that it
    has had. Python's threads take turns anyway, so they gain nothing by that.
    """
    if set_option := getattr(ctypes.CDLL(None), "mallopt", None):
        set_option(_M_ARENA_MAX, 1)
