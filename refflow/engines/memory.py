"""Has glibc keep the memory of freed arrays. Otherwise every page of the next one faults."""

import ctypes
import itertools
import os
import platform

import numpy as np

HUGE = 2**25
"""Bytes. By itself, glibc never keeps a block this large."""
_HUGE_RESULTS_OF_A_LOOP = 8
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_MOST_KEPT = 2**31 - 1
_LARGEST_KEPT = 2**30

_huge_results = itertools.count(1)

# Once glibc has seen a block this large freed, it keeps smaller ones for reuse.
np.empty(HUGE - 2**20, np.uint8)


def note_huge_result() -> None:
    """A program that makes several will make more. Settings in the environment are left alone."""
    if next(_huge_results) != _HUGE_RESULTS_OF_A_LOOP or platform.libc_ver()[0] != "glibc":
        return
    if not os.environ.keys() & {"MALLOC_TRIM_THRESHOLD_", "MALLOC_MMAP_THRESHOLD_"}:
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, _LARGEST_KEPT)
        ctypes.CDLL(None).mallopt(_M_TRIM_THRESHOLD, _MOST_KEPT)
