"""A pytest plugin that runs scikit-learn's own SVM tests on our five classes."""

import pytest

import svmcache

svmcache.patch_sklearn()

EXPECTED_FAILURES = {
    "test_tweak_params": "private API: assigns to _dual_coef_",
    "test_svc_raises_error_internal_representation": "private API: writes to _n_support",
    "test_probability_raises_futurewarning": "probability is not deprecated here",
    "test_svc_nusvc_probA_probB_deprecated": "probability is not deprecated here",
    "test_svr_errors": "expects fit to accept a 1 x 1 kernel matrix for two rows",
}


def pytest_collection_modifyitems(items):
    for item in items:
        if item.originalname in EXPECTED_FAILURES:
            item.add_marker(pytest.mark.xfail(reason=EXPECTED_FAILURES[item.originalname]))
