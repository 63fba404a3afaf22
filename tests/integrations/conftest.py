"""Tests against other people's packages. `.ci/integrations` installs those; elsewhere they skip."""

import os
from functools import partial
from importlib import import_module

import pytest

# Before mlflow is imported, which would otherwise report its use over the network.
os.environ["MLFLOW_DISABLE_TELEMETRY"] = "true"
os.environ["MLFLOW_ALLOW_FILE_STORE"] = "true"  # mlflow-skinny has no database


@pytest.fixture
def need():
    """Import a package, or skip the test. Under `.ci/integrations` nothing is skipped."""
    if os.environ.get("SVMCACHE_INTEGRATIONS"):
        return import_module
    # skl2onnx can trail a new scikit-learn, and then fails to import.
    return partial(pytest.importorskip, exc_type=ImportError)
