"""Predicting with many members of few architectures."""

from typing import Any

from ranvier.arrays import Array
from ranvier.nn.network import Network
from ranvier.pool import Pool


class StandIns:
    """Lends members the inference programs of others like them, since making one takes longer than copying weights.

    Any threads may call it at once. A copy in another process starts empty.
    """

    def __init__(self) -> None:
        self._pool = Pool(Network.holding)

    def __reduce__(self) -> tuple[Any, ...]:
        return StandIns, ()

    def __call__(self, network: Network, inputs: Any, n_threads: int = 1) -> Array:
        """What `network.predict` would give."""
        with self._pool.borrow(network.architecture) as stand_in:
            stand_in.storage[...] = network.storage
            return stand_in.predict(inputs, n_threads=n_threads)
