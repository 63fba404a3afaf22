import os
import signal
import sys
from fnmatch import fnmatchcase
from inspect import signature
from pathlib import Path

import pytest
import sklearn
from hypothesis import settings
from packaging.version import Version
from sklearn.utils import estimator_checks

settings.register_profile("quick", derandomize=True, deadline=None, database=None, max_examples=40)
settings.load_profile("quick")

# A shell starts its background jobs deaf to Ctrl-C, which several tests send.
signal.signal(signal.SIGINT, signal.default_int_handler)

WINDOWS = sys.platform == "win32"
SKLEARN = Version(sklearn.__version__).release[:2]

# Patterns of the names of tests that cannot run here, and why.
SKIPS = {}
if SKLEARN < (1, 9):
    SKIPS["test_callbacks_hear_of_every_fit"] = "scikit-learn has no callbacks"
    SKIPS["test_training_scores_use_transform_*"] = "TargetEncoder takes no splitter as cv"
    # For scikit-learn's own tests, in a new process: they expect its older message, an accident.
    os.environ["PYTEST_ADDOPTS"] = "-k 'not (mask_all_samples and NuSVC)'"
if WINDOWS:
    SKIPS |= {
        "test_a_signal_removes_unfinished_files_and_then_kills*": "no process dies of a signal",
        "test_ctrl_c[[]*": "there is no SIGALRM",
        "test_memory_stays_flat": "there is no SIGALRM",
        "test_fit_after_fork_and_in_threads": "there is no fork",
        "test_closed_streams*": "there is no sh",
        "test_saving_to_a_redirected_descriptor*": "there is no /dev",
        "test_a_pipe_is_written_and_not_replaced": "there is no mkfifo",
        "test_links_and_permissions_are_kept": "files have no mode, and links need a privilege",
        "test_a_writable_file_in_a_read_only_folder": "folders have no mode",
        "test_a_new_file_has_ordinary_permissions_and_any_legal_name": "the path passes MAX_PATH",
        "test_timing_table": "the benchmark reads the size of memory from sysconf",
    }


def pytest_collection_modifyitems(items):
    for pattern, reason in SKIPS.items():
        for item in items:
            if fnmatchcase(item.name, pattern):
                item.add_marker(pytest.mark.skip(reason=reason))


def with_xfail_strict(parametrize_with_checks):
    """Add the argument that came with scikit-learn 1.8."""

    def parametrize(estimators, *, xfail_strict=True, **options):
        mark = parametrize_with_checks(estimators, **options)
        names, cases = mark.args
        cases = [
            pytest.param(*case.values, marks=case.marks[0](strict=xfail_strict))
            if hasattr(case, "marks")
            else case
            for case in cases
        ]
        return pytest.mark.parametrize(names, cases, **mark.kwargs)

    return parametrize


if "xfail_strict" not in signature(estimator_checks.parametrize_with_checks).parameters:
    estimator_checks.parametrize_with_checks = with_xfail_strict(
        estimator_checks.parametrize_with_checks
    )

if WINDOWS:
    # There os.kill ends a process whatever the signal, and the tests also send Ctrl-C with it.
    signal.SIGKILL = signal.SIGTERM

    def kill(pid, number, end=os.kill):
        if (pid, number) == (os.getpid(), signal.SIGINT):
            signal.raise_signal(number)
        else:
            end(pid, number)

    os.kill = kill


@pytest.fixture(scope="session")
def public_data():
    """The folder of public data sets, which are not part of the project."""
    if not os.environ.get("SVMCACHE_DATA"):
        pytest.skip("SVMCACHE_DATA does not name a folder of data sets")
    return Path(os.environ["SVMCACHE_DATA"])
