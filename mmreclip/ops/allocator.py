"""Making glibc's allocator reuse the memory of large CPU tensors.

By default it maps each allocation of over 32 MB anew and returns freed memory at once, so a forward
pass spends up to a quarter of its time on page faults.
"""

import ctypes
import platform
from functools import cache

M_TRIM_THRESHOLD, M_MMAP_THRESHOLD = -1, -3  # from malloc.h
MAX_HEAP_ALLOCATION = 2**28  # bytes. A larger one is still mapped, and returned when it is freed
MAX_RETAINED = 2**30  # free bytes at the top of the heap


@cache
def _load_glibc() -> ctypes.CDLL | None:
    return ctypes.CDLL(None) if platform.libc_ver()[0] == 'glibc' else None


def retain_freed_memory() -> None:
    """Raise both of malloc's thresholds for the process. An older glibc may refuse the first."""
    if (glibc := _load_glibc()) and glibc.mallopt(M_MMAP_THRESHOLD, MAX_HEAP_ALLOCATION):
        glibc.mallopt(M_TRIM_THRESHOLD, MAX_RETAINED)


def release_freed_memory() -> None:
    """Return the heap's free pages to the operating system."""
    if glibc := _load_glibc():
        glibc.malloc_trim(0)
