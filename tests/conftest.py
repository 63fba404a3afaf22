import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    if not os.environ.get("SVMCACHE_DATA"):
        pytest.skip("SVMCACHE_DATA does not name a folder of data sets")
    return Path(os.environ["SVMCACHE_DATA"])
