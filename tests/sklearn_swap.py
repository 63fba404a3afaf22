"""A pytest plugin that runs scikit-learn's own SVM tests on our classes."""

import pytest

import svmcache

svmcache.patch_sklearn()

EXPECTED_FAILURES = {
    "test_tweak_params": "private API: assigns to _dual_coef_",
    "test_svc_raises_error_internal_representation": "private API: writes to _n_support",
    "test_probability_raises_futurewarning": "probability is not deprecated here",
    "test_svc_nusvc_probA_probB_deprecated": "probability is not deprecated here",
    "test_svr_errors": "expects fit to accept a 1 x 1 kernel matrix for two rows",
    "test_linear_svm_convergence_warnings": "expects LIBLINEAR's name in the warning",
}


# `dual` has no effect here, so these are no errors.
ACCEPTED = {"test_linearsvc_parameters": [("l2", "hinge", False), ("l1", "squared_hinge", True)]}


def pytest_collection_modifyitems(items):
    for item in items:
        for case in ACCEPTED.get(item.originalname, ()):
            if case == tuple(map(item.callspec.params.get, ("penalty", "loss", "dual"))):
                item.add_marker(pytest.mark.xfail(reason="any value of dual is accepted"))
        if item.name == "test_custom_kernel_not_array_input[SVR]":
            reason = (
                "compares three kinds of kernel to the last bit, which depends on the processor"
            )
            item.add_marker(pytest.mark.xfail(reason=reason, strict=False))
        if item.originalname in EXPECTED_FAILURES:
            item.add_marker(pytest.mark.xfail(reason=EXPECTED_FAILURES[item.originalname]))
