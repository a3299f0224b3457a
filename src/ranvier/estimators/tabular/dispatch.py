"""Running an ensemble's jobs wherever joblib is set to: on threads, in processes or on a cluster."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from joblib import Parallel, delayed
from joblib.parallel import get_active_backend

from ranvier.estimators.tabular.member import Job, Member


@contextmanager
def running(jobs: list[Job], n_jobs: int) -> Iterator[Iterator[Member | None]]:
    """Start the jobs, and give their results in order."""
    backend = get_active_backend()[0]
    if type(backend).__name__ != "DaskDistributedBackend":
        parallel = Parallel(n_jobs, prefer="threads", batch_size=1, return_as="generator")
        yield parallel(delayed(job)() for job in jobs)
        return
    # joblib would wait for ever on a task that Dask has given up, such as one that runs workers out of memory.
    futures = [_submit(backend, job) for job in jobs]
    try:
        with backend.retrieval_context():  # on a worker, this frees the caller's place for the jobs
            yield (future.result() for future in futures)
    finally:
        backend.client.cancel(futures)


def _submit(backend: Any, job: Job) -> Any:
    options = {"key": f"ranvier-member-{uuid4().hex}", "priority": -job.index} | backend.submit_kwargs
    with warnings.catch_warnings():
        # Dask's advice is to scatter the data, which would then be lost with its worker.
        warnings.filterwarnings("ignore", "Sending large graph")
        return backend.client.submit(job, **options)
