"""glibc keeps the holes that replies leave between long-lived samples, so a process would grow for hours."""

import ctypes


def give_back() -> None:
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(ctypes.c_size_t(0))
