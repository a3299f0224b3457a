from threadpoolctl import threadpool_info, threadpool_limits

from ranvier.training.blas import one_thread


def blas_threads():
    return {library["num_threads"] for library in threadpool_info() if library["user_api"] == "blas"}


def test_fits_that_overlap_keep_one_thread_and_leave_the_users_setting():
    with threadpool_limits(2, "blas"):
        before, first, second = blas_threads(), one_thread(), one_thread()
        first.__enter__()
        second.__enter__()
        first.__exit__(None, None, None)
        during = blas_threads()
        second.__exit__(None, None, None)
        assert during <= {1}
        assert blas_threads() == before
