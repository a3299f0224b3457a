"""Keeps SciPy's and NumPy's linear algebra on one thread, so that the number of cores changes no sum."""

from contextlib import AbstractContextManager

import scipy.linalg  # noqa: F401  (its library must be loaded to be found)
from threadpoolctl import ThreadpoolController

_LIBRARIES = ThreadpoolController()


def one_thread() -> AbstractContextManager[object]:
    limit: AbstractContextManager[object] = _LIBRARIES.limit(limits=1, user_api="blas")
    return limit
