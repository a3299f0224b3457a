"""Keeps SciPy's and NumPy's linear algebra on one thread.

The number of cores then changes no sum, and no BLAS thread spins on a core that training needs.
"""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from threading import Lock

import scipy.linalg  # noqa: F401  (its library must be loaded to be found)
from threadpoolctl import ThreadpoolController

_LIBRARIES = ThreadpoolController()
_lock, _limit, _holders = Lock(), ExitStack(), set[object]()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


@contextmanager
def one_thread() -> Iterator[None]:
    """The limit is the whole process's, so the first thread to enter sets it and the last to leave lifts it."""
    holder = object()
    try:
        with _lock:
            if not _holders:
                _limit.enter_context(_LIBRARIES.limit(limits=1, user_api="blas"))
            _holders.add(holder)
        yield
    finally:
        with _lock:
            _holders.discard(holder)
            if not _holders:
                _limit.close()
