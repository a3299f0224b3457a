"""Predicting with many members of few architectures."""

from collections import defaultdict
from typing import Any

from ranvier.arrays import Array
from ranvier.nn.architecture import Architecture
from ranvier.nn.network import Network


class StandIns:
    """Lends members the inference programs of others like them, since making one takes longer than copying weights.

    Any threads may call it at once. A copy in another process starts empty.
    """

    def __init__(self) -> None:
        self._idle: defaultdict[Architecture, list[Network]] = defaultdict(list)

    def __reduce__(self) -> tuple[Any, ...]:
        return StandIns, ()

    def __call__(self, network: Network, inputs: Any, n_threads: int = 1) -> Array:
        """What `network.predict` would give."""
        idle = self._idle[network.architecture]
        try:
            stand_in = idle.pop()
        except IndexError:
            stand_in = Network.holding(network.architecture)
        stand_in.storage[...] = network.storage
        outputs = stand_in.predict(inputs, n_threads=n_threads)
        idle.append(stand_in)
        return outputs
