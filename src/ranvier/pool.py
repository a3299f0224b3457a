"""Reusing things that take long to make, and that only one thread at a time can use."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)
Thing = TypeVar("Thing")


class Pool(Generic[Key, Thing]):
    """Makes a thing for a key only when all the earlier ones are in use. It takes no lock, so a fork is safe."""

    def __init__(self, make: Callable[[Key], Thing]) -> None:
        self._make = make
        self._idle: defaultdict[Key, list[Thing]] = defaultdict(list)

    @contextmanager
    def borrow(self, key: Key) -> Iterator[Thing]:
        """After an exception the thing is dropped, since its state is unknown."""
        idle = self._idle[key]
        try:
            thing = idle.pop()
        except IndexError:
            thing = self._make(key)
        yield thing
        idle.append(thing)
