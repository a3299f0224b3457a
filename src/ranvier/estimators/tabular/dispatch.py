"""Running an ensemble's jobs wherever joblib is set to, and off the main thread, where Ctrl-C cannot break in."""

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from threading import Lock, Thread
from typing import Any
from uuid import uuid4

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

#: Starts the jobs, and gives their results in order.
Dispatch = Callable[[list[Callable[[], Any]]], Iterable[Any]]


class BackgroundThread:
    """A function running on a thread of its own.

    Python raises KeyboardInterrupt between any two steps of the main thread, which can leave a lock held for ever.
    Waiting here touches no lock that the function needs.
    """

    def __init__(self, work: Callable[[], object]) -> None:
        self._errors: list[BaseException | None] = []
        self._running = Lock()
        self._running.acquire()
        Thread(target=self._run, args=(work,), name="ranvier-fit", daemon=True).start()

    def wait(self, is_pointless: Callable[[], bool] = bool) -> None:
        """Until the function ends, whose error is then raised here, or until there is no point."""
        while not self._errors and not is_pointless():
            self._running.acquire(timeout=0.02)
        if self._errors and (error := self._errors[0]):
            raise error

    def _run(self, work: Callable[[], object]) -> None:
        try:
            work()
            self._errors.append(None)
        except BaseException as error:
            self._errors.append(error)
        self._running.release()


@contextmanager
def dispatcher(n_jobs: int) -> Iterator[Dispatch]:
    """Enter this on the caller's thread, to which joblib's settings belong. Any thread may then dispatch."""
    with ExitStack() as stack:
        if type(backend := get_active_backend()[0]).__name__ == "DaskDistributedBackend":
            yield _on_dask(backend.client, backend.submit_kwargs, stack)
            return
        try:
            parallel = Parallel(n_jobs, prefer="threads", batch_size=1, return_as="generator")
        except ValueError:  # a back end such as "multiprocessing" hands over all results at once
            parallel = Parallel(n_jobs, prefer="threads", batch_size=1)
        yield lambda jobs: parallel(delayed(job)() for job in jobs)


def _on_dask(client: Any, options: dict[str, Any], stack: ExitStack) -> Dispatch:
    """joblib would wait for ever on a task that Dask has given up, such as one that runs workers out of memory."""
    import distributed

    with suppress(ValueError):
        stack.enter_context(distributed.worker_client())  # on a worker, frees the caller's place for the jobs
    futures: list[Any] = []

    def dispatch(jobs: list[Callable[[], Any]]) -> Iterator[Any]:
        with warnings.catch_warnings():
            # Dask's advice is to scatter the data, which would then be lost with its worker.
            warnings.filterwarnings("ignore", "Sending large graph")
            own = [
                client.submit(job, key=f"ranvier-member-{uuid4().hex}", **{"priority": -at} | options)
                for at, job in enumerate(jobs)
            ]
        futures.extend(own)
        return (future.result() for future in own)

    stack.callback(lambda: futures and client.cancel(futures))
    return dispatch
