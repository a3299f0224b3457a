import os
import signal
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("seeded")
# A shell ignores Ctrl-C for a job in the background, and the tests that press it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(scope="session")
def data_folder():
    """The public data sets, which are not part of the repository."""
    if "RANVIER_DATA" not in os.environ:
        pytest.skip("set RANVIER_DATA to the folder of public data sets")
    return Path(os.environ["RANVIER_DATA"])
